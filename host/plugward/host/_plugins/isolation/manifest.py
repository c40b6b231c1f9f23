"""What a plugin has declared, as data. The child writes it, and the host declares it again."""

from typing import Annotated, Any, TypeAlias, TypeVar

from msgspec import Meta, Struct

from plugward.host._plugins.isolation.messages import Failure, Name, Text
from plugward.host._registry import GuardKind

T = TypeVar("T")

MAX_DECLARATIONS = 256

Few: TypeAlias = Annotated[list[T], Meta(max_length=MAX_DECLARATIONS)]
_Version = Annotated[int, Meta(le=2**31)]


class DeclaredExtension(Struct):
    namespace: Name
    description: Text
    slot_key: Name | None
    inherit: bool
    version: _Version
    has_cleanup: bool


class DeclaredKeys(Struct):
    namespace: Name
    version: _Version
    ttl: float | None
    lapses: bool
    scope: Name
    keyed_by: Name | None


class DeclaredGuard(Struct):
    kind: GuardKind
    id: Name
    description: Text
    tools: Few[Name] | None
    models: Few[Name]
    priority: int
    timeout: float | None
    replayable: bool
    synchronous: bool
    declares_reads: bool


class DeclaredOperation(Struct):
    name: Name
    description: Text
    schema: dict[str, Any]


class DeclaredJob(Struct):
    name: Name
    every: Name | None
    timeout: float
    attempts: int
    event: Name | None
    """The class of the events that it handles durably."""


class Manifest(Struct, kw_only=True):
    """All that a plugin declares. The plugin wrote it, so its descriptions are only claims."""

    id: Name
    version: Annotated[str, Meta(max_length=64)]
    requires: Few[Name] = []
    settings: dict[str, Any] | None = None
    """Their JSON schema."""
    extensions: Few[DeclaredExtension] = []
    rejected: Annotated[dict[Name, Text], Meta(max_length=MAX_DECLARATIONS)] = {}
    keyed: Few[DeclaredKeys] = []
    guards: Few[DeclaredGuard] = []
    filters: Few[Name] = []
    tools: Few[DeclaredOperation] = []
    actions: Few[DeclaredOperation] = []
    jobs: Few[DeclaredJob] = []
    services: Few[Name] = []
    events: Few[Name] = []
    """The class that each handler takes."""
    erasers: Annotated[int, Meta(ge=0, le=MAX_DECLARATIONS)] = 0
    warnings: Few[Text] = []
    cannot_cross: Few[Text] = []
    """What it uses of the SDK that works only inside the host's process."""
    failure: Failure | None = None
    """Why it did not load."""
    declares_guard: bool = False

    @property
    def grants(self) -> dict[str, str]:
        """Those that its declarations can make use of, each with what for."""
        hooks, after = ([g.id for g in self.guards if g.kind == k] for k in ("hook", "after"))
        hears = "MessageAppended" in (*self.events, *(job.event for job in self.jobs))
        uses = {
            "rewrite": hooks and f"if {', '.join(hooks)} is to change a call's params",
            "results": after and f"if {', '.join(after)} is to read or replace results",
            "transcripts": hears and "to hear of messages",
        }
        return {grant: use for grant, use in uses.items() if isinstance(use, str)}
