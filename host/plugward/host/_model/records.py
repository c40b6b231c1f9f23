"""The entries of the decision log. Their field names are part of the stored format."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from plugward.host._model import layout
from plugward.sdk import CallKind
from plugward.stores import LogEntry

DecisionOutcome = Literal["allow", "deny", "pending"]
RunStatus = Literal["ok", "error", "not_run", "cancelled"]


class Change(Struct, frozen=True, omit_defaults=True):
    """An effect. `key` is set for keyed state."""

    namespace: str
    value: Any
    key: str | None = None
    unset: bool = False
    job: bool = False
    """Whether it queues a job. `namespace` is then the job's name, and `value` its payload."""
    partial: bool = False
    """Whether the record has less than was written, because it was redacted or cut."""
    replaces: int | None = None
    """Outside a check: a checksum of the value before, by which a replay knows its own state."""


class Step(Struct, omit_defaults=True):
    """What one hook or policy said, and how long it took."""

    kind: Literal["hook", "policy", "after"]
    plugin_id: str
    plugin_version: str
    id: str
    verdict: Literal["none", "allow", "deny", "ask", "rewrite", "replace", "fault"] = "none"
    micros: int = 0
    shadow: bool = False
    reason: str | None = None
    code: str | None = None
    traceback: str | None = None
    effects: tuple[Change, ...] = ()
    """What the step proposed. They were committed only if the call was allowed."""
    memo: Any = None

    @property
    def objected(self) -> bool:
        """Whether it stopped the call or, as a shadow, would have."""
        return self.verdict in ("deny", "ask", "fault")


class Report(Struct, kw_only=True, omit_defaults=True, tag="report", tag_field="entry"):
    """What came of an allowed call. The tool's result itself is never recorded."""

    at: datetime
    status: RunStatus
    error: str | None = None
    steps: list[Step] = []
    withheld: bool = False
    dropped: str | None = None
    """Why effects of the after-hooks were not committed, if any were not."""
    usage: dict[str, int] | None = None
    """Of a model call."""
    wrote: str | None = None
    """The uid of the root session, if the after-hooks changed it."""


class Act(Struct, kw_only=True, omit_defaults=True, tag="act", tag_field="entry"):
    """A change that an operator made to a session's state, by an action or a patch."""

    at: datetime
    session_key: str
    session_id: str
    session_uid: str
    root_session_id: str | None = None
    root_uid: str | None = None
    plugin_id: str
    plugin_version: str
    action: str | None = None
    """`None` for a patch."""
    change: Change
    wrote: str | None = None
    """The uid of the root session, if that is what it changed."""


class DecisionRecord(Struct, kw_only=True, omit_defaults=True, tag="decision", tag_field="entry"):
    """A decision, with all that is needed to explain it."""

    id: str
    at: datetime
    outcome: DecisionOutcome
    session_key: str
    tool: str
    params: dict[str, Any]
    fingerprint: str
    """Of the configuration that decided."""
    session_id: str | None = None
    """Unset if the call was never judged."""
    session_uid: str | None = None
    """Lasts from the session's creation to its deletion."""
    parent: str | None = None
    root_session_key: str | None = None
    root_session_id: str | None = None
    root_uid: str | None = None
    call_id: str | None = None
    principal: str | None = None
    attrs: dict[str, Any] = {}
    kind: CallKind = "tool"
    original_params: dict[str, Any] | None = None
    """Set if a hook rewrote the call, or an approver edited it."""
    code: str | None = None
    reason: str | None = None
    plugin_id: str | None = None
    policy_id: str | None = None
    fault: bool = False
    """Whether the call was denied because something failed, rather than on purpose."""
    steps: list[Step] = []
    approval_id: str | None = None
    approver: str | None = None
    """Under a quorum, all who agreed."""
    editor: str | None = None
    """The approver whose edit `params` is."""
    grant_id: str | None = None
    is_answer: bool = False
    """Whether this is a person's refusal, logged as it was given, and no check of the agent's."""
    defaulted: tuple[str, ...] = ()
    """The params that the tool's defaults filled in."""
    redacted: bool = False
    """Whether secrets were taken out of the params or the attrs."""
    cut: bool = False
    """Whether the params were too large to keep whole."""
    state_at: datetime | None = None
    """When the root session was last written, unless that was by this decision."""
    edited: str | None = None
    """What had written, outside a check, the state that this decision stood on."""
    heard: tuple[int, int] | None = None
    """If a guard read the owner's words: how many messages the session and its root had."""
    dropped: str | None = None
    """Why effects of shadow plugins were not committed, if the call was judged without them."""
    report: Report | None = None
    """Filled in on reading."""
    approval_status: str | None = None
    """Filled in on reading, for a pending decision: how its approval stands now."""
    position: int = 0
    """Filled in on reading: the cursor for paging."""


Logged = DecisionRecord | Report | Act
_ENTRY: Any = Logged


def decode_entry(entry: LogEntry) -> Logged:
    decoded: Logged = layout.decode(f"decision {entry.id}", entry.body, _ENTRY)
    if isinstance(decoded, DecisionRecord):
        decoded.position = entry.position
    return decoded


class Outline(Struct, gc=False):
    """Whose an entry is and when it was made, which is far quicker to read than all of it."""

    entry: str
    at: datetime
    session_key: str = ""
    session_uid: str | None = None
    parent: str | None = None
    principal: str | None = None
    attrs: dict[str, Any] | None = None
    position: int = 0

    @property
    def is_decision(self) -> bool:
        return self.entry == "decision"


def outline_of(entry: LogEntry) -> Outline:
    outline = layout.decode(f"decision {entry.id}", entry.body, Outline)
    outline.position = entry.position
    return outline
