"""Paths: where they lead on this disk, and which patterns they match."""

import glob
import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import islice

from plugward.plugins.coding._acts import DOWNLOADED, UNKNOWN

MAX_MATCHES = 2_000


def absolute(path: str, cwd: str) -> str:
    """`..` stays in, since where it leads depends on the links before it."""
    if path[:1] in (UNKNOWN, DOWNLOADED):
        return path
    if path.startswith("~"):
        path = os.path.expanduser(re.sub(r"^~\+(?=/|$)", lambda _: cwd, path))
        if path.startswith("~"):
            return UNKNOWN + "".join(path.partition("/")[1:])
    return os.path.join(cwd, path)


def real(path: str, *, last_link: bool = True) -> str:
    """With links followed. To remove or rename a link leaves what it points to alone."""
    folder, name = os.path.split(path)
    if last_link or name in ("", ".", ".."):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(folder), name)


def is_glob(path: str) -> bool:
    return any(sign in path for sign in "*?[")


def matches_on_disk(pattern: str) -> list[str]:
    if not is_glob(pattern):
        return []
    # Brackets in the name of a folder that exists, such as `app/[id]`, stand for themselves.
    folder = os.path.dirname(pattern)
    while os.path.isabs(folder) and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    exact = glob.escape(folder) + pattern[len(folder) :].replace("[^", "[!")
    return list(islice(glob.iglob(exact), MAX_MATCHES))


def is_within(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


def is_in_dev(path: str) -> bool:
    """Such a path keeps nothing that is written to it. `/dev/shm` holds ordinary files."""
    path = os.path.normpath(path)
    return is_within(path, "/dev") and not is_within(path, "/dev/shm")


class Patterns:
    """As in `.gitignore`: the last match counts, and `!` makes an exception.

    A pattern matches at any depth unless it starts with `/` or `~`. One that ends in `/` also
    matches all that is in the folder. Case is ignored, as it is on many disks.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = [
            (
                not each.startswith("!"),
                os.path.isabs(spelling),
                each.endswith("/"),
                _parts(spelling),
            )
            for each in patterns
            for spelling in _spellings(os.path.expanduser(each.removeprefix("!")))
        ]

    def match(self, path: str) -> bool:
        parts = _parts(path)
        for counts, is_rooted, has_contents, pattern in reversed(self._patterns):
            last = len(parts) - len(pattern)
            starts = range(0 if has_contents else max(last, 0), last + 1)
            if any(_fits(parts[at:], pattern) for at in starts if at == 0 or not is_rooted):
                return counts
        return False


def _spellings(pattern: str) -> set[str]:
    return {pattern, os.path.realpath(pattern)} if os.path.isabs(pattern) else {pattern}


def _parts(path: str) -> list[str]:
    return [part for part in path.lower().replace(os.sep, "/").split("/") if part]


def _fits(parts: list[str], pattern: list[str]) -> bool:
    pairs = zip(parts, pattern, strict=False)
    return all(part == want or (is_glob(want) and fnmatchcase(part, want)) for part, want in pairs)
