"""The workspace's files and locks. All disk work runs in threads."""

import codecs
import io
import os
import sqlite3
import stat
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

import anyio
from anyio import to_thread

from plugward.plugins.memory._agents import slug
from plugward.plugins.memory._index import is_damage
from plugward.plugins.memory._lock import FileLock
from plugward.sdk import PlugwardError
from plugward.sdk.text import decode, sniff_encoding


class _Closable(Protocol):
    def close(self) -> None: ...


T = TypeVar("T")
C = TypeVar("C", bound=_Closable)

_PRIVATE = ".plugward-memory"
_LARGEST_FILE = 64 * 2**20
_LOCK_POLL = 0.02


class WorkspaceError(PlugwardError):
    code = "workspace_unusable"


class Workspace:
    """One run's way to the disk."""

    def __init__(self, folder: Path, agent: str) -> None:
        self.folder = folder
        self.index = folder / _PRIVATE / f"{slug(agent)}.index"
        self._run_lock = folder / _PRIVATE / f"{slug(agent)}.lock"
        self._files_lock = folder / _PRIVATE / "files.shared.lock"
        self._one_at_a_time = threading.Lock()

    async def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Run disk work in a thread, and explain how it failed."""

        def work() -> T:
            # asyncio's own cancellation leaves the thread running, and closing must wait for it.
            with self._one_at_a_time:
                return function(*arguments)

        try:
            return await to_thread.run_sync(work)
        except (OSError, sqlite3.Error) as error:
            damaged = isinstance(error, sqlite3.Error) and is_damage(error)
            raise WorkspaceError(
                f"the workspace {self.folder} cannot be used: {error}",
                code="index_damaged" if damaged else None,
            ) from error

    @asynccontextmanager
    async def opened(self, create: Callable[[], C]) -> AsyncIterator[C]:
        resource = await self.call(create)
        try:
            yield resource
        finally:
            with anyio.CancelScope(shield=True):
                await self.call(resource.close)

    async def prepare(self) -> None:
        await self.call(self._prepare)

    async def knows_agent(self) -> bool:
        """Whether a run or a search of this agent's has ever begun here."""
        return await self.call(lambda: self._run_lock.exists() or self.index.exists())

    @asynccontextmanager
    async def exclusive(self) -> AsyncIterator[None]:
        """Wait until no other run on this machine is changing the agent's memory."""
        async with self._lock(self._run_lock):
            yield

    async def read(self, name: str) -> list[str] | None:
        """The lines of a Markdown file. It raises for any file that `edit` would refuse."""
        return await self.call(lambda: (text := _load(self._locate(name))) and text.lines)

    async def edit(self, name: str, change: Callable[[list[str]], tuple[list[str], T]]) -> T:
        """Replace the file's lines atomically. Lines that `change` adds need no line end."""
        async with self._lock(self._files_lock):
            return await self.call(lambda: _edit(self._locate(name), change))

    def _prepare(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        if self.index.parent.is_symlink():
            raise WorkspaceError(f"{self.index.parent} is a symlink, which is never followed")
        self.index.parent.mkdir(mode=0o700, exist_ok=True)

    def _locate(self, name: str) -> Path:
        spellings = self.folder / name, self.folder / name.lower()
        return next(filter(os.path.lexists, spellings), spellings[0])

    @asynccontextmanager
    async def _lock(self, path: Path) -> AsyncIterator[None]:
        await self.prepare()
        async with self.opened(lambda: FileLock(path)) as lock:
            while not await self.call(lock.try_once):  # noqa: ASYNC110
                await anyio.sleep(_LOCK_POLL)
            yield


class _Text(NamedTuple):
    """A file as a person saved it. Its lines keep their ends."""

    lines: list[str]
    bom: bytes = b""
    codec: str = "utf-8"
    mode: int = 0o600

    def encode(self, lines: list[str]) -> bytes:
        first = self.lines[0] if self.lines else ""
        end = first[len(first.rstrip("\r\n")) :] or "\n"
        text = "".join(line if line.endswith(("\r", "\n")) else line + end for line in lines)
        return self.bom + text.encode(self.codec)


_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


def _load(path: Path) -> _Text | None:
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        kind = "a symlink, which is never followed" if path.is_symlink() else "not a file"
        raise WorkspaceError(f"{path} is {kind}")
    if status.st_size > _LARGEST_FILE:
        message = f"{path} is over the limit of 64 MiB; move its older part to another file"
        raise WorkspaceError(message, code="over_limit")
    data = path.read_bytes()
    decode(data, str(path))  # for its error, which names the line
    bom = next(filter(data.startswith, _BOMS), b"")
    codec = _BOMS.get(bom) or sniff_encoding(data[:4])
    lines = io.StringIO(data[len(bom) :].decode(codec), newline="").readlines()
    return _Text(lines, bom, codec, stat.S_IMODE(status.st_mode))


def _edit(path: Path, change: Callable[[list[str]], tuple[list[str], T]]) -> T:
    draft = path.with_name(f".{path.name}.plugward")
    draft.unlink(missing_ok=True)  # left by a kill
    text = _load(path) or _Text([])
    lines, result = change(text.lines)
    if lines != text.lines:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(text.encode(lines))
            file.flush()
            os.fsync(file.fileno())
        draft.chmod(text.mode)
        draft.replace(path)
        _flush_folder(path.parent)
    return result


def _flush_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
