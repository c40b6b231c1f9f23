"""Streaming text files, however they were saved, without blocking the event loop."""

from plugward._files._lines import Line, LineReader, open_binary, open_lines

__all__ = ["Line", "LineReader", "open_binary", "open_lines"]
