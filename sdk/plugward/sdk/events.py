"""Things that happened in this host. Subscribe with `api.on`."""

from msgspec import Struct

from plugward.sdk._transcripts import Message

__all__ = [
    "ApprovalRequested",
    "ApprovalResolved",
    "Event",
    "GuardFaulted",
    "HostStarted",
    "HostStopping",
    "MessageAppended",
    "SessionCreated",
    "SessionDeleted",
    "SessionReset",
]


class Event(Struct, frozen=True):
    """The base of all events. Each is sent after its commit, by the host that made it."""


class HostStarted(Event, frozen=True):
    """This registration of the plugin is live: the host started, or reloaded."""

    reloaded: bool = False


class HostStopping(Event, frozen=True):
    """This registration of the plugin is ending. State can still be written."""

    reloaded: bool = False


class SessionCreated(Event, frozen=True):
    session_key: str
    session_id: str


class SessionReset(Event, frozen=True):
    session_key: str
    session_id: str
    previous_session_id: str


class SessionDeleted(Event, frozen=True):
    session_key: str
    session_id: str


class MessageAppended(Event, frozen=True):
    """Subscribing needs the `transcripts` grant."""

    session_key: str
    message: Message


class ApprovalRequested(Event, frozen=True):
    approval_id: str
    session_key: str
    tool: str


class ApprovalResolved(Event, frozen=True):
    approval_id: str
    session_key: str
    tool: str
    allowed: bool
    by: str


class GuardFaulted(Event, frozen=True):
    """A hook or policy failed, so that a call was denied, or an after-hook did."""

    decision_id: str
    session_key: str
    tool: str
    plugin_id: str
    guard_id: str
    code: str
