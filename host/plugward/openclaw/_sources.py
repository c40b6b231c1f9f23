"""What the readers of OpenClaw's files hand over: sessions, and the lines of their transcripts."""

import io
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import IO

from anyio import to_thread

from plugward._files import Line, LineReader, open_lines
from plugward.openclaw._json import Object
from plugward.sdk import MissingExtraError, UsageError

Lines = AsyncIterator[Line]


@dataclass(kw_only=True)
class Transcript:
    name: str
    session_id: str
    open: Callable[[], AbstractAsyncContextManager[Lines]]
    size: int
    """For progress: in bytes, or `line_size` for each line."""
    line_size: int | None = None
    modified: datetime | None = None
    trusted: bool = True
    """Whether its owner flags count. They do not in an earlier transcript that the database marks
    as external, spawned or of unknown origin."""


@dataclass(kw_only=True)
class Found:
    key: str
    entry: Object
    transcripts: list[Transcript] = field(default_factory=list)
    """Oldest first."""
    external: bool = False
    """Whether the source says so apart from the entry."""


def unreadable(name: object, problem: object) -> UsageError:
    if isinstance(problem, OSError):
        problem = problem.strerror or problem
    return UsageError(f"cannot read {name}: {problem}", code="unreadable_file")


def unknown_format(name: object, problem: str) -> UsageError:
    return UsageError(f"{name} {problem}", code="unknown_format")


def zstd() -> ModuleType:
    try:
        import zstandard
    except ImportError:
        raise MissingExtraError.of("openclaw", "reading compressed transcripts") from None
    return zstandard


def inside(folder: Path, name: str) -> Path | None:
    """The file `name`, if there is one and no path or link leads out of `folder` on the way."""
    try:
        path = (folder / name).resolve()
        return path if path.is_relative_to(folder.resolve()) and path.is_file() else None
    except (OSError, ValueError, RuntimeError):
        return None


def file_transcript(path: Path, session_id: str) -> Transcript:
    try:
        status = path.stat()
    except OSError as error:
        raise unreadable(path, error) from None
    return Transcript(
        name=str(path),
        session_id=session_id,
        open=partial(_file_lines, path),
        size=status.st_size,
        modified=datetime.fromtimestamp(max(status.st_mtime, 0), UTC),
    )


@asynccontextmanager
async def _file_lines(path: Path) -> AsyncIterator[Lines]:
    try:
        if path.suffix == ".zst":
            with await to_thread.run_sync(lambda: path.open("rb")) as file:
                yield LineReader(_Inflating(file, str(path)))
        else:
            async with open_lines(path) as lines:
                yield lines
    except OSError as error:
        raise unreadable(path, error) from None


def blob_lines(blob: bytes, name: str, *, compressed: bool) -> Lines:
    file = io.BytesIO(blob)
    return LineReader(_Inflating(file, name) if compressed else _Plain(file))


class _Plain:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    async def read(self, size: int) -> bytes:
        return await to_thread.run_sync(self._file.read, size)


class _Inflating(_Plain):
    def __init__(self, file: IO[bytes], name: str) -> None:
        super().__init__(zstd().ZstdDecompressor().stream_reader(file, read_across_frames=True))
        self._name = name

    async def read(self, size: int) -> bytes:
        try:
            return await super().read(size)
        except zstd().ZstdError as error:
            raise unreadable(self._name, error) from None
