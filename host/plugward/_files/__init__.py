"""Streaming text files, however they were saved, without blocking the event loop."""

from plugward._files._lines import Line, LineReader, open_binary, open_lines
from plugward._files._spans import span_of

__all__ = ["Line", "LineReader", "open_binary", "open_lines", "span_of"]
