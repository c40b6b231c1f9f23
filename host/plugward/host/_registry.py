"""What the loaded plugins declared. A reload builds a new generation and never edits one."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from msgspec import Struct, structs
from msgspec.json import Decoder

from plugward.host._base.callback import Callback
from plugward.host._base.config import Grant, Mode
from plugward.host._base.variables import with_each_remark
from plugward.host._model.layout import owner_of
from plugward.host._model.records import Change
from plugward.host._model.schedules import Schedule
from plugward.host._runtime import Diagnostic
from plugward.host._state.declared import Extension, Keyed
from plugward.host._state.keeper import Keeper
from plugward.host._storage.reader import not_running
from plugward.sdk import CallKind, NotFoundError, ToolPatterns
from plugward.sdk.events import Event, GuardFaulted
from plugward.sdk.text import did_you_mean

GuardKind = Literal["hook", "policy", "after"]

_MAX_CACHED_CHAINS = 4096  # tool names come from a model, so there is no end to them


@dataclass(slots=True)
class Guard:
    """A hook, a policy or an after-hook."""

    plugin: "LoadedPlugin"
    kind: GuardKind
    id: str
    callback: Callback
    tools: ToolPatterns | None
    models: ToolPatterns | None
    info: "GuardInfo"
    priority: int = 0
    reads: Callback | None = None
    forecast: Callback | None = None
    """For an isolated guard, in place of `reads`: it asks the plugin's process for those keys."""
    replayable: bool = False
    warned: bool = False
    """Whether its author has been told that it edits `call.params` in vain."""

    def sees(self, name: str, kind: CallKind) -> bool:
        """One that names neither tools nor models sees every tool."""
        if patterns := self.tools if kind == "tool" else self.models:
            return patterns.matches(name)
        return kind == "tool" and self.models is None

    @property
    def name(self) -> str:
        return f"{self.plugin.id}/{self.id}"


class Operation(Struct, frozen=True):
    """A tool or a session action, as its callers see it."""

    plugin_id: str
    name: str
    description: str
    schema: dict[str, Any]
    """The JSON schema of its params."""


@dataclass(slots=True)
class Offered:
    info: Operation
    plugin: "LoadedPlugin"
    params_type: Any
    callback: Callback
    read: Callable[[Mapping[str, Any]], Awaitable[dict[str, Any]]] | None = None
    """An isolated plugin's own reading of the params, since only it has their type."""


@dataclass(kw_only=True, eq=False)
class JobKind:
    """A handler of durable jobs."""

    plugin: "LoadedPlugin"
    name: str
    callback: Callback
    takes_context: bool
    attempts: int
    decoder: Decoder[Any]
    schedule: Schedule | None = None
    events: tuple[str, ...] = ()
    """The names of the event classes that become its jobs."""

    @property
    def queue(self) -> str:
        return f"{self.plugin.id}/{self.name}"


class Command(Struct, frozen=True):
    """A plugin's contribution to the command line."""

    plugin_id: str
    name: str
    description: str
    function: Callable[..., Any]


class Isolation(Struct, frozen=True, kw_only=True):
    """What holds an isolated plugin in."""

    in_force: list[str]
    """In words, one for each mechanism."""
    missing: list[str]
    """Why each of the others could not be had. Unless this is empty, the operator waived them."""
    allowed: list[str]
    """In words, what the operator lets it do beyond the least."""


@dataclass(kw_only=True, eq=False)
class LoadedPlugin:
    id: str
    version: str
    origin: str
    bundled: bool
    trusted: bool
    shadow: bool
    grants: frozenset[str]
    owner: str = field(init=False)
    extensions: dict[str, Extension] = field(default_factory=dict)
    rejected: dict[str, str] = field(default_factory=dict)
    keyed: dict[str, Keyed] = field(default_factory=dict)
    guards: list[Guard] = field(default_factory=list)
    filters: dict[str, Callback] = field(default_factory=dict)
    tools: dict[str, Offered] = field(default_factory=dict)
    actions: dict[str, Offered] = field(default_factory=dict)
    commands: dict[str, Command] = field(default_factory=dict)
    services: dict[str, Callback] = field(default_factory=dict)
    jobs: dict[str, JobKind] = field(default_factory=dict)
    handlers: list[tuple[type[Event], Callback]] = field(default_factory=list)
    implementations: list[tuple[str, tuple[str, ...], Callback]] = field(default_factory=list)
    """Of the embedder's hooks: the hook's name, the arguments wanted, and the function."""
    erasers: list[Callback] = field(default_factory=list)
    facade: object = None
    isolation: Isolation | None = None

    def __post_init__(self) -> None:
        self.owner = owner_of(self.id, shadow=self.shadow)

    def may(self, grant: Grant) -> bool:
        """Code in this process could not be kept from rewriting, or from reading results."""
        return grant in self.grants or (self.isolation is None and grant != "transcripts")

    def state_of(self, change: Change) -> Extension | Keyed | None:
        return (self.extensions if change.key is None else self.keyed).get(change.namespace)


class GuardInfo(Struct, frozen=True):
    kind: GuardKind
    id: str
    description: str
    tools: tuple[str, ...] | None
    """`None` is every tool."""
    models: tuple[str, ...] = ()


class ExtensionInfo(Struct, frozen=True):
    namespace: str
    description: str
    slot_key: str | None


class PluginInfo(Struct, frozen=True, kw_only=True):
    """A loaded plugin, for display."""

    id: str
    version: str
    origin: str
    """`bundled`, `object`, the distribution that installed it, or its source file."""
    trusted: bool
    mode: Mode
    grants: list[str]
    extensions: list[ExtensionInfo]
    guards: list[GuardInfo]
    tools: list[str]
    actions: list[str]
    commands: list[str]
    services: list[str]
    jobs: list[str] = []
    isolation: Isolation | None = None
    can_rewrite: bool = False
    """Whether a hook of its can change a call's params."""
    can_read_results: bool = False
    """Whether an after-hook of its sees what tools return."""


def info_of(plugin: LoadedPlugin, shown: Callable[[str], str]) -> PluginInfo:
    """`shown` hides what descriptions and a guard's patterns may quote of the settings."""
    kinds = {guard.kind for guard in plugin.guards}
    return PluginInfo(
        id=plugin.id,
        version=plugin.version,
        origin=plugin.origin,
        trusted=plugin.trusted,
        mode="shadow" if plugin.shadow else "enforce",
        grants=sorted(plugin.grants),
        extensions=[
            ExtensionInfo(e.namespace, shown(e.description), e.slot_key)
            for e in plugin.extensions.values()
        ],
        guards=[_as_shown(guard.info, shown) for guard in plugin.guards],
        tools=list(plugin.tools),
        actions=list(plugin.actions),
        commands=list(plugin.commands),
        services=list(plugin.services),
        jobs=list(plugin.jobs),
        isolation=plugin.isolation,
        can_rewrite="hook" in kinds and plugin.may("rewrite") and not plugin.shadow,
        can_read_results="after" in kinds and plugin.may("results"),
    )


def _as_shown(info: GuardInfo, shown: Callable[[str], str]) -> GuardInfo:
    tools, models = info.tools and tuple(map(shown, info.tools)), tuple(map(shown, info.models))
    return structs.replace(info, description=shown(info.description), tools=tools, models=models)


def conceal_in_offers(plugin: LoadedPlugin, shown: Callable[[str], str]) -> None:
    """The same for its tools, actions and commands, whose descriptions are only ever shown."""
    for offered in (*plugin.tools.values(), *plugin.actions.values()):
        info, schema = offered.info, with_each_remark(offered.info.schema, shown)
        offered.info = structs.replace(info, description=shown(info.description), schema=schema)
    for name, command in plugin.commands.items():
        plugin.commands[name] = structs.replace(command, description=shown(command.description))


class Phase:
    """The guards on one side of a tool, in the order in which they run."""

    def __init__(self, guards: Iterable[Guard]) -> None:
        self.guards = tuple(guards)
        self.has_shadows = any(guard.plugin.shadow for guard in self.guards)
        self.owners = {guard.plugin.owner for guard in self.guards}
        self.enforcing_owners = {g.plugin.owner for g in self.guards if not g.plugin.shadow}
        self.readers = [(g.plugin, g.reads) for g in self.guards if g.reads and not g.plugin.shadow]
        self.far_readers = [g for g in self.guards if g.forecast and not g.plugin.shadow]
        off_loop = [guard for guard in self.guards if guard.callback.place != "inline"]
        self.quick = not off_loop
        self.quick_without_shadows = all(guard.plugin.shadow for guard in off_loop)
        self.likely_writes = False
        """Whether the last call wrote state. The engine takes it as a hint for the next."""


class Chain:
    """The guards that match one tool or model."""

    def __init__(self, matching: Sequence[Guard]) -> None:
        self.hooks = tuple(guard for guard in matching if guard.kind == "hook")
        self.policies = tuple(guard for guard in matching if guard.kind == "policy")
        self.before = Phase((*self.hooks, *self.policies))
        self.after = Phase(guard for guard in matching if guard.kind == "after")
        self.rewrites = any(not h.plugin.shadow and h.plugin.may("rewrite") for h in self.hooks)


class Child(Protocol):
    """The process of an isolated plugin, with all that take its place after a crash."""

    def retire(self) -> None:
        """End it whenever it is idle."""

    async def close(self) -> None: ...


class Generation:
    def __init__(
        self,
        plugins: Sequence[LoadedPlugin],
        *,
        diagnostics: Sequence[Diagnostic],
        fingerprint: str,
        hook_specs: dict[str, tuple[str, ...]],
        modules: Sequence[str],
        children: Sequence[Child] = (),
    ) -> None:
        self.plugins = {plugin.id: plugin for plugin in plugins}
        self.diagnostics, self.fingerprint = diagnostics, fingerprint
        self.hook_specs, self.modules = hook_specs, modules
        self.slots = {
            extension.slot_key: extension.name
            for plugin in plugins
            for extension in plugin.extensions.values()
            if extension.slot_key
        }
        self.not_inherited = {
            extension.name
            for plugin in plugins
            for extension in plugin.extensions.values()
            if not extension.inherit
        }
        self.tools = {name: tool for plugin in plugins for name, tool in plugin.tools.items()}
        enforcing = (plugin for plugin in plugins if not plugin.shadow)
        self.jobs = {kind.queue: kind for plugin in enforcing for kind in plugin.jobs.values()}
        self.hears_faults = any(
            "GuardFaulted" in kind.events for kind in self.jobs.values()
        ) or any(
            issubclass(GuardFaulted, event) for plugin in plugins for event, _ in plugin.handlers
        )
        self.children = children
        self._guards = sorted((g for plugin in plugins for g in plugin.guards), key=_running_order)
        self._chains: dict[tuple[str, CallKind], Chain] = {}

    def chain(self, name: str, kind: CallKind = "tool") -> Chain:
        if (chain := self._chains.get((name, kind))) is None:
            if len(self._chains) >= _MAX_CACHED_CHAINS:
                self._chains.clear()
            matching = [guard for guard in self._guards if guard.sees(name, kind)]
            chain = self._chains[name, kind] = Chain(matching)
        return chain

    def plugin(self, id: str) -> LoadedPlugin:
        if id not in self.plugins:
            message = f"the plugin {id!r} is not loaded{did_you_mean(str(id), self.plugins)}"
            raise NotFoundError(message, code="unknown_plugin")
        return self.plugins[id]


class Registry:
    """Which generation is live. There is none unless the host is running."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self.loaded: Generation | None = None

    @property
    def generation(self) -> Generation:
        if self.loaded is None:
            raise not_running()
        return self.loaded

    def switch_to(self, generation: Generation) -> None:
        self.loaded = generation
        self._keeper.slots, self._keeper.not_inherited = generation.slots, generation.not_inherited


def _running_order(guard: Guard) -> tuple[int, int]:
    """Hooks by priority, then policies with the bundled ones first. Ties keep the load order."""
    if guard.kind == "policy":
        return 1, not guard.plugin.bundled
    return 0, -guard.priority
