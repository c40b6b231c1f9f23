"""What an import or an export has done."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Literal

from msgspec import Struct

Advance = Callable[[int], None]
Progress = Callable[[str, int | None], AbstractContextManager[Advance]]
"""Called with a label and the total, if that is known, like `CommandContext.progress`."""


def unshown(label: str, total: int | None) -> AbstractContextManager[Advance]:
    return nullcontext(lambda steps: None)


class Notice(Struct, kw_only=True):
    """Something that was left out or left alone. Repeats within one source are counted."""

    code: str
    source: str
    """A file or a session key."""
    message: str
    line: int | None = None
    """Where it first happened."""
    count: int = 1


class ImportedSession(Struct, kw_only=True):
    key: str
    outcome: Literal["created", "updated", "unchanged", "skipped"]
    messages: int = 0
    """How many were added."""


class ImportReport(Struct, kw_only=True):
    """Each event counts under one of `messages`, `other_events`, `known` and `skipped_lines`."""

    dry_run: bool
    sessions: list[ImportedSession] = []
    messages: int = 0
    other_events: int = 0
    """Headers, compactions and the like, which are kept for an export."""
    known: int = 0
    """Events that were there already."""
    skipped_lines: int = 0
    notices: list[Notice] = []
    more_notices: int = 0
    """How many did not fit among the first 1,000."""
    refused: list[Notice] = []
    """The files that could not be read, or not to their end. The rest was imported."""


class ExportReport(Struct, kw_only=True):
    sessions: int = 0
    messages: int = 0
    files_written: int = 0
    files_unchanged: int = 0
    notices: list[Notice] = []
