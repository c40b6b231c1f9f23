"""What a call would do, in the terms that the settings speak of."""

import re
from typing import Literal

from msgspec import Struct

# Text that cannot be known before the line runs is one of these characters. They travel through
# variables, pipes and nested scripts like any other, and are noticed where they end up.
UNKNOWN = "\ue000"
DOWNLOADED = "\ue001"
NAME = "\ue002"
"""Unknown, but no path to somewhere else: a date, a number, or a file's name."""

_GAP = re.compile(f"[{UNKNOWN}{DOWNLOADED}{NAME}]+")

Verb = Literal[
    "read",
    "mention",  # an argument that may be a path, for a program that we do not know
    "write",
    "replace",  # a write that does not follow a link at the path's end
    "meddle",  # a write that code in another language seems to make
    "delete",
    "clean",  # a delete that spares what git tracks or ignores
    "fetch",
    "send",
    "run",
    "run_download",
    "force_push",
    "operate",  # a command that changes Plugward itself
    "unclear",
]


class Act(Struct, frozen=True):
    verb: Verb
    part: str
    """The piece of the line that does it, or the tool's name."""
    target: str = ""
    """An absolute path, which may be a glob; a host; or what is unclear."""
    deep: bool = False
    """It also reaches all that is below the path."""
    words: tuple[str, ...] = ()
    """For `run`: the program and its arguments."""


def is_known(text: str) -> bool:
    return _GAP.search(text) is None


def is_anchored(path: str) -> bool:
    """Whether we know the folder that it lies in, if not every name below that."""
    return path[:1] not in (UNKNOWN, DOWNLOADED) and not re.search(rf"{_GAP.pattern}.*/\.\.", path)


def shown(text: str) -> str:
    return _GAP.sub("…", text)
