from collections.abc import Callable
from typing import TypeVar

from plugward.plugins.coding._command import Command

Reader = Callable[[Command], str | None]
"""Notes what a command would do. It returns what would be printed, if it can tell."""

ReaderT = TypeVar("ReaderT", bound=Reader)

PROGRAMS: dict[str, Reader] = {}


def program(names: str) -> Callable[[ReaderT], ReaderT]:
    def register(reader: ReaderT) -> ReaderT:
        PROGRAMS.update(dict.fromkeys(names.split(), reader))
        return reader

    return register
