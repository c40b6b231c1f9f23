"""What the host and a child say to each other. Whatever a child sends is a stranger's input."""

import json
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct

from plugward.host._plugins.isolation.confinement import Rules
from plugward.host._registry import GuardKind
from plugward.host._state.context import MAX_READS, Ids
from plugward.sdk import CleanupContext, JobContext, Subject, ToolCall
from plugward.sdk._data import plain

MAX_MESSAGE = 32 * 2**20
MAX_ANSWER = 4 * 2**20
"""For one that holds neither params nor a result."""
MAX_REQUEST = 2**20
MAX_REQUESTS = 32
"""That a child may have open at once. It may have as many transactions besides."""
MAX_EFFECTS = 1024
MAX_ROWS = 32
"""In one answer to a scan. The child puts longer pages together."""
MAX_TEXT = 16_384

NOTHING = Raw()

Name = Annotated[str, Meta(max_length=1024)]
Text = Annotated[str, Meta(max_length=MAX_TEXT)]


class _Body(Struct, tag=True, array_like=True):
    """Its class's name goes first, to tell it from the others."""


class Failure(Struct):
    """An exception. Its `kind` and `code` may reach a model, so they can hold no sentence."""

    kind: Annotated[str, Meta(pattern=r"^\w{1,64}\Z")]
    code: Annotated[str, Meta(pattern=r"^[\w.-]{1,64}\Z")] | None
    message: Text
    traceback: Text = ""
    base: Name = ""
    """The nearest of the SDK's error classes, if it descends from one."""


# State


class Stored(Struct, array_like=True):
    """A value as the store has it. The child migrates it."""

    version: int
    json: Raw


class Written(Struct, omit_defaults=True):
    """A value of the current version, with its projection or the reason why it has none."""

    json: Raw
    slot: Raw = NOTHING
    slot_failure: Failure | None = None


class Which(Struct, array_like=True):
    """Some state of the plugin's own. There is no field in which to name another plugin."""

    keyed: bool
    namespace: Name
    session_key: Name | None = None


class Moment(Struct, array_like=True):
    """What a context holds from the start."""

    now: datetime
    ids: Ids
    state: dict[str, Stored | None]
    """Of each session extension that the host has accepted."""


class Loose(Struct, array_like=True):
    """Any value, as the `json` module writes it. A result may hold half an emoji."""

    text: str

    @classmethod
    def of(cls, value: object) -> "Loose":
        return cls(json.dumps(plain(value)))

    def value(self) -> Any:
        return json.loads(self.text, parse_constant=lambda _: None)


class OutcomeOf(Struct):
    ran: bool
    cancelled: bool
    failed: bool
    memo: Any
    shown: tuple[Loose, Loose, Loose | None] | None
    """`result`, `error` and `returned`, if the plugin has the grant `results`."""


# From the host to the child


class Confine(_Body):
    rules: Rules


class Source(Struct):
    """Where the child finds the plugin: in this text, or in a module of a package."""

    id: str | None
    origin: str
    text: str | None = None
    module: str = ""
    attribute: str = ""
    file: str | None = None
    """Of the top-level module or package, which the child could not search for."""
    folders: list[str] | None = None


class Load(_Body):
    source: Source
    settings: str
    """As the `json` module writes them, since TOML has `inf`."""
    folder: str


class Judge(_Body):
    kind: GuardKind
    id: str
    call: ToolCall
    moment: Moment
    outcome: OutcomeOf | None
    keys: list[tuple[str, str, Stored | None]]
    """The namespace, key and value of each that was foreseen."""


class Foresee(_Body):
    """Say what a guard's `reads` names, as a `Fetch`."""

    kind: GuardKind
    id: str
    call: ToolCall


class Filter(_Body):
    id: str
    call: ToolCall
    moment: Moment


class ReadParams(_Body):
    tool: str
    params: dict[str, Any]


class RunTool(_Body):
    call: ToolCall
    name: str
    moment: Moment


class RunAction(_Body):
    name: str
    params: Any
    moment: Moment
    by: str | None


class RunJob(_Body):
    name: str
    payload: Any
    context: JobContext


class RunService(_Body):
    id: str


class Hear(_Body):
    handler: int
    event: dict[str, Any]


class CleanUp(_Body):
    namespace: str
    context: CleanupContext


class Erase(_Body):
    eraser: int
    subject: Subject


class Conform(_Body):
    """Hold a value against its type, migrate it if it is old, and project it."""

    which: Which
    value: Stored | None
    is_new: bool


class Lapsed(_Body):
    namespace: str
    value: Stored
    now: datetime


class Work(_Body):
    """One attempt at the transaction that the child has asked for."""

    number: int


Order = (
    Confine
    | Load
    | Judge
    | Foresee
    | Filter
    | ReadParams
    | RunTool
    | RunAction
    | RunJob
    | RunService
    | Hear
    | CleanUp
    | Erase
    | Conform
    | Lapsed
    | Work
)


# From the child to the host


class Write(_Body):
    """An effect on state, or a request to write it. No `value` unsets it."""

    which: Which
    key: Name | None
    value: Written | None


class Enqueue(_Body):
    """An effect that queues a job, or a request to."""

    name: Name
    payload: Raw
    at: datetime | None
    key: Name | None
    session_key: Name | None = None


class Asking(Struct):
    """The arguments of an `Ask`."""

    title: Text
    description: Text
    expires_in: float
    approvers: list[Name]
    quorum: int
    not_requester: bool
    allow_edit: bool
    allow_remember: bool


class Ruled(Struct, omit_defaults=True):
    """A guard's verdict."""

    verdict: Literal["none", "allow", "deny", "ask", "rewrite", "replace"] = "none"
    effects: Annotated[list[Write | Enqueue], Meta(max_length=MAX_EFFECTS)] = []
    reason: Text = ""
    ask: Asking | None = None
    memo: Raw = NOTHING
    params: Raw = NOTHING
    result: Loose | None = None
    edited: bool = False
    """Whether it changed `call.params` in place, to no effect."""


class Get(_Body):
    which: Which
    key: Name


class Scan(_Body):
    which: Which
    prefix: Name
    after: Name | None
    limit: Annotated[int, Meta(le=MAX_ROWS)]


class Fetch(_Body):
    """Read keys through the context of a guard, a tool or an action."""

    keys: Annotated[list[tuple[Which, Name]], Meta(max_length=MAX_READS)]


class OwnerSaid(_Body):
    pass


class Transact(_Body):
    number: int


class InTransaction(_Body):
    """For the transaction whose `Work` is the request's call."""

    wish: Get | Write | Scan


class CancelJob(_Body):
    name: Name
    key: Name


class Inject(_Body):
    session_key: Name
    text: str
    options: dict[Literal["idempotency_key", "expires_in", "placement", "metadata"], Any]


class GetApproval(_Body):
    id: Name


class GetSession(_Body):
    key: Name


class ListSessions(_Body):
    prefix: Name
    after: Name | None
    limit: int


class ListMessages(_Body):
    key: Name
    after: int
    limit: int


Wish = (
    Get
    | Write
    | Scan
    | Fetch
    | OwnerSaid
    | Transact
    | InTransaction
    | Enqueue
    | CancelJob
    | Inject
    | GetApproval
    | GetSession
    | ListSessions
    | ListMessages
)


# The envelopes. Each side numbers what it asks.


class Call(_Body):
    id: int
    order: Order
    now: datetime | None = None
    """The host's clock, if the embedder has set one."""


class Cancel(_Body):
    id: int


class Request(_Body):
    id: int
    call: int
    """The call in whose course it is made. It counts only while that is in flight."""
    wish: Raw


class Answer(_Body):
    id: int
    value: Raw
    failure: Failure | None = None
