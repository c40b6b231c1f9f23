import codecs
import io
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

import aiofiles
import anyio

from plugward._concurrency import on_asyncio
from plugward.sdk import UsageError
from plugward.sdk.text import sniff_encoding

MAX_LINE = 32 * 2**20
"""In characters. A longer line is reported and skipped, without being held in memory."""

_CHUNK = 2**16


class Line(NamedTuple):
    number: int
    text: str
    problem: str | None = None
    """Why the line cannot be read, in which case `text` is empty."""


@asynccontextmanager
async def open_binary(path: Path, mode: Literal["rb", "wb"] = "rb") -> AsyncIterator[Any]:
    """Open a file, or standard input for `-`. aiofiles is asyncio-only, so trio gets anyio's."""
    stdin = str(path) == "-" and mode == "rb"
    options: dict[str, Any] = {"closefd": not stdin, "buffering": 0 if mode == "rb" else -1}
    try:
        opener: Any = aiofiles.open if on_asyncio() else anyio.open_file
        file = await opener(0 if stdin else path, mode, **options)
    except OSError as error:
        raise UsageError(f"cannot open {path}: {error.strerror}", code="unreadable_file") from None
    try:
        yield file
    finally:
        with anyio.CancelScope(shield=True):
            await (file.close() if on_asyncio() else file.aclose())


@asynccontextmanager
async def open_lines(path: Path) -> AsyncIterator["LineReader"]:
    async with open_binary(path) as file:
        yield LineReader(file)


class LineReader(AsyncIterator[Line]):
    """The lines that are not blank, in UTF-8, UTF-16 or UTF-32, with any line ends."""

    def __init__(self, file: Any) -> None:
        self.bytes_read = 0
        self._file = file
        self._decoder: io.IncrementalNewlineDecoder | None = None
        self._ready: deque[Line] = deque()
        self._parts: list[str] = []
        self._length = self._number = 0
        self._ended = False

    async def __anext__(self) -> Line:
        while not self._ready:
            if self._ended:
                raise StopAsyncIteration
            await self._read()
        return self._ready.popleft()

    async def _read(self) -> None:
        chunk: bytes = await self._file.read(_CHUNK)
        self.bytes_read += len(chunk)
        self._ended = not chunk
        if self._decoder is None:
            encoding = sniff_encoding(chunk[:4])
            # Either way a bad byte becomes a lone surrogate, which spoils its own line only.
            errors = "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"
            decoder = codecs.getincrementaldecoder(encoding)(errors)
            self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        try:
            text = self._decoder.decode(chunk, final=self._ended)
        except UnicodeDecodeError:
            text, self._ended = "\udcff", True
        *whole, rest = (text + "\n" * self._ended).split("\n")
        for part in whole:
            self._add(part)
            self._finish_line()
        self._add(rest)

    def _add(self, part: str) -> None:
        self._length += len(part)
        if self._length <= MAX_LINE:
            self._parts.append(part)

    def _finish_line(self) -> None:
        self._number += 1
        # Files that were joined with `cat` carry a byte order mark in mid-file.
        text = "".join(self._parts).lstrip("\ufeff").strip()
        problem = None
        if self._length > MAX_LINE:
            problem = f"the line is over the limit of {MAX_LINE:,} characters"
        elif not text.isascii() and text.encode(errors="ignore").decode() != text:
            problem = "the line is not valid text; save the file as UTF-8"
        if problem or text:
            self._ready.append(Line(self._number, "" if problem else text, problem))
        self._parts, self._length = [], 0
