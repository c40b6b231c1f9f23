"""What a path is to us: the project, a secret, a part of the guard, or somewhere else."""

import glob
import os
import re
from collections.abc import Iterable, Iterator

from plugward.plugins.coding import _settings as lists
from plugward.plugins.coding._paths import Patterns, absolute, is_within, real
from plugward.plugins.coding._settings import Settings


class Places:
    def __init__(self, settings: Settings, projects: list[str], own: Iterable[str]) -> None:
        self.home = real(os.path.expanduser("~"))
        self._projects = [real(project) for project in projects]
        self._temporary = [real(f) for f in (temporary_folder(), "/tmp", "/var/tmp", "/dev/shm")]
        self._devices = Patterns(lists.DEVICES)
        self._writable = Patterns(
            self._rooted(each).rstrip("/") + "/" for each in settings.writable
        )
        self._secrets = Patterns([*lists.SECRETS, *settings.secrets])
        state = os.path.join(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "plugward/")
        exact = [glob.escape(path) + end for path in own for end in ("", "-*")]
        in_use = [*lists.INSTALLATION, state, *exact, *settings.protect]
        self._in_use = Patterns(in_use)
        self._guarded = Patterns([*lists.OWN_FILES, *lists.HOOK_SETTINGS, *in_use])
        names = [*lists.OWN_FILES, *lists.HOOK_SETTINGS, state, *own, *settings.protect]
        self._guarded_files = [absolute(name, top) for top in self._projects for name in names]

    def _rooted(self, pattern: str) -> str:
        return os.path.normpath(absolute(pattern, glob.escape(self._projects[0])))

    def is_device(self, path: str) -> bool:
        return self._devices.match(os.path.normpath(path))

    def is_secret(self, path: str) -> bool:
        words = re.split(r"[._-]", os.path.basename(path).lower())
        return self._secrets.match(path) and not lists.EXAMPLES.intersection(words)

    def is_guarded(self, path: str) -> bool:
        """A copy of the project in the temporary folder guards nothing."""
        is_a_copy = self._is_temporary(path) and not self._is_in_project(path)
        return (self._in_use if is_a_copy else self._guarded).match(path)

    def guarded_below(self, folder: str) -> Iterator[str]:
        below = (real(path) for path in self._guarded_files if os.path.lexists(path))
        return (path for path in below if is_within(path, folder) and self.is_guarded(path))

    def is_spared_by_git(self, path: str) -> bool:
        """Whether it is plainly tracked or ignored. Running git to be sure would be slow."""
        for top in self._projects:
            name = os.fsencode(os.path.relpath(path, top))
            # In the index, a name follows its length and ends in a zero.
            if bytes([len(name) % 256]) + name + b"\0" in _bytes_of(top, ".git", "index"):
                return True
            lines = os.fsdecode(_bytes_of(top, ".gitignore")).splitlines()
            rules = (line.strip() for line in lines if line.strip("! \t/"))
            if Patterns(rules).match(os.fsdecode(name)):
                return True
        return False

    def holds_home(self, folder: str) -> bool:
        return is_within(self.home, folder)

    def is_writable(self, path: str) -> bool:
        return self._is_in_project(path) or self._writable.match(path) or self._is_temporary(path)

    def shortened(self, word: str) -> str:
        """From the project's top, if it is a whole path that leads there."""
        inside = (top for top in self._projects if word.startswith(top + os.sep))
        return next((os.path.relpath(word, top) for top in inside), word)

    def _is_in_project(self, path: str) -> bool:
        return any(is_within(path, top) for top in self._projects)

    def _is_temporary(self, path: str) -> bool:
        # A home that lies in the temporary folder is still a home.
        in_home = is_within(path, self.home)
        return any(
            is_within(path, top) and path != top and not (in_home and self.holds_home(top))
            for top in self._temporary
        )


def _bytes_of(*parts: str) -> bytes:
    try:
        with open(os.path.join(*parts), "rb") as file:
            return file.read()
    except OSError:
        return b""


def temporary_folder() -> str:
    return os.environ.get("TMPDIR") or os.environ.get("TEMP") or "/tmp"
