"""What plugin code is handed beside its input."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, overload

from msgspec import Struct

from plugward.sdk._calls import ToolCall
from plugward.sdk._state import KeyedState, KeyedValue, SessionExtension

T = TypeVar("T")

CleanupReason: TypeAlias = Literal["disable", "reset", "delete", "restart"]


class PolicyContext(Protocol):
    """A read-only view of the plugin's own state, for one session at one moment."""

    @property
    def now(self) -> datetime:
        """UTC, and fixed for one evaluation."""

    @property
    def session_key(self) -> str: ...

    @property
    def session_id(self) -> str:
        """It changes at each reset. An after-hook gets the one from the time of the check."""

    @property
    def root_session_key(self) -> str:
        """The top of the session's line of parents, or else its own key."""

    @property
    def decision_id(self) -> str:
        """The same in a call's policies and after-hooks. Empty where there is no decision."""

    @overload
    def get(self, handle: SessionExtension[T], /) -> T: ...
    @overload
    def get(self, namespace: str, /) -> Any: ...
    @overload
    def get(self, key: KeyedValue[T], /) -> T | None: ...
    @overload
    def get(self, handle: KeyedState[T], key: str, /) -> T | None: ...

    async def fetch(self, handle: KeyedState[T], key: str) -> T | None:
        """Read keyed state. A decision commits only if the value is still the same."""

    async def owner_said(self) -> list[str]:
        """The texts of the owner's messages since the last reset, oldest first, from one record.

        A child session hears what was said in its root too. It needs the `transcripts` grant.
        """


class ToolContext(PolicyContext, Protocol):
    """The context of a plugin's tool. It sees the state that the allowing decision committed."""

    @property
    def call(self) -> ToolCall: ...


class ActionContext(PolicyContext, Protocol):
    """The context of a session action."""

    @property
    def by(self) -> str | None:
        """Who asked for the action, if the caller said."""


class CleanupContext(Struct, frozen=True):
    """Why state was cleaned up. `session_key` is `None` when every session was."""

    reason: CleanupReason
    session_key: str | None = None


class Subject(Struct, frozen=True):
    """Whom to forget. With many sessions, an eraser is called several times."""

    principal: str | None
    """Set in the first call, if the subject is a principal."""
    session_keys: tuple[str, ...]
    """About 100 at most of the subject's sessions, which may have been deleted long ago."""
    attrs: dict[str, str] = {}
    """Set in the first call, if the subject is the callers who have all of these attributes."""


class CommandContext(Protocol):
    """The terminal, for a plugin's command. All text is shown as it is, never as markup."""

    @property
    def json(self) -> bool:
        """Whether `--json` was given. Then only the command's return value is printed."""

    @property
    def interactive(self) -> bool:
        """Whether a person can answer a prompt."""

    def print(self, line: str = "") -> None:
        """Write one line to standard output. Silent under `--json`."""

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Write a table to standard output. Silent under `--json`."""

    def warn(self, line: str) -> None:
        """Write one line to standard error."""

    def fail(self) -> None:
        """Exit with status 1 once the command has returned and its result is printed."""

    def progress(
        self, label: str, total: int | None = None
    ) -> AbstractContextManager[Callable[[int], None]]:
        """Show progress on standard error. Call the yielded function with each step's size."""

    async def ask_secret(self, prompt: str) -> str:
        """Read a line without echo. Raises `UsageError` if nobody can answer."""

    async def confirm(self, prompt: str) -> bool:
        """Ask yes or no. The answer is no if nobody can answer."""
