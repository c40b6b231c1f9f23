"""The default gateway: one unencrypted file for each token, which only its owner can read."""

import hashlib
import os
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import anyio.to_thread

from plugward.plugins.channels._gateway import Presence

T = TypeVar("T")


class LocalGateway:
    """Keeps tokens in `folder`, which is made at the first `put`. It serves one machine."""

    serves_nemoclaw = False

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        # A cancelled `put` runs on in its thread, and the `delete` that undoes it must come after.
        self._writing = threading.Lock()

    async def alive(self) -> bool:
        def usable() -> bool:
            nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
            return nearest.is_dir() and os.access(nearest, os.X_OK)

        return await _read(usable)

    async def probe(self, name: str) -> Presence:
        try:
            return "present" if await self.resolve(name) else "absent"
        except (OSError, UnicodeError):
            return "error"

    async def put(self, name: str, key: str, secret: str) -> None:
        def write() -> None:
            with self._writing:
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                descriptor = os.open(self._path(name), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                with os.fdopen(descriptor, "wb") as file:
                    file.write(secret.encode())
                    file.flush()
                    os.fsync(descriptor)
                self._sync()

        await anyio.to_thread.run_sync(write)

    async def delete(self, name: str) -> None:
        def unlink() -> None:
            with self._writing:
                try:
                    self._path(name).unlink()
                except FileNotFoundError:
                    return
                self._sync()

        await anyio.to_thread.run_sync(unlink)

    async def resolve(self, name: str) -> str | None:
        try:
            return (await _read(self._path(name).read_bytes)).decode()
        except FileNotFoundError:
            return None

    async def is_exposed(self, name: str) -> bool:
        """Whether the file has been opened to others since it was written."""
        try:
            mode = (await _read(self._path(name).stat)).st_mode
        except OSError:
            return False
        return os.name == "posix" and bool(mode & 0o077)

    def _path(self, name: str) -> Path:
        """Readable for people, and distinct for any two names, whatever characters they hold."""
        slug = re.sub("[^A-Za-z0-9-]", "_", name)[:120]
        return self.folder / f"{slug}.{hashlib.sha256(name.encode()).hexdigest()[:16]}"

    def _sync(self) -> None:
        if os.name == "posix":
            descriptor = os.open(self.folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def default_folder() -> Path:
    """Outside the project's folder, so that no token is committed with it."""
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not state.is_absolute():
        state = Path("~/.local/state").expanduser()
    return state / "plugward" / "credentials"


async def _read(read: Callable[[], T]) -> T:
    return await anyio.to_thread.run_sync(read, abandon_on_cancel=True)
