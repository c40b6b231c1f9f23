"""The one object a plugin is given."""

import builtins
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, overload

from plugward.sdk._approvals import ApprovalInfo
from plugward.sdk._calls import Outcome, ToolCall
from plugward.sdk._contexts import (
    ActionContext,
    CleanupContext,
    PolicyContext,
    Subject,
    ToolContext,
)
from plugward.sdk._jobs import JobContext, JobHandle
from plugward.sdk._state import KeyedState, KeyedValue, SessionExtension, Transaction
from plugward.sdk._transcripts import Transcripts
from plugward.sdk._verdicts import AfterVerdict, HookVerdict, Verdict
from plugward.sdk.events import Event

T = TypeVar("T")
E = TypeVar("E", bound=Event)
S_co = TypeVar("S_co", covariant=True)

MaybeAwaitable: TypeAlias = T | Awaitable[T]
Tools: TypeAlias = str | Sequence[str] | None
Reads: TypeAlias = Callable[[ToolCall], Iterable[KeyedValue[Any]]]
Migrate: TypeAlias = Callable[[Any, int], object]
JobHandler: TypeAlias = (
    Callable[[T], Awaitable[object]] | Callable[[T, JobContext], Awaitable[object]]
)
Cleanup: TypeAlias = Callable[[CleanupContext], object]

Hook = TypeVar("Hook", bound=Callable[[ToolCall, PolicyContext], MaybeAwaitable[HookVerdict]])
Policy = TypeVar("Policy", bound=Callable[[ToolCall, PolicyContext], MaybeAwaitable[Verdict]])
AfterHook = TypeVar(
    "AfterHook", bound=Callable[[ToolCall, Outcome, PolicyContext], MaybeAwaitable[AfterVerdict]]
)
Filter = TypeVar("Filter", bound=Callable[[ToolCall, PolicyContext], MaybeAwaitable[bool]])
Tool = TypeVar("Tool", bound=Callable[[Any, ToolContext], object])
Action = TypeVar("Action", bound=Callable[[Any, ActionContext], object])
Service = TypeVar("Service", bound=Callable[[], Awaitable[None]])
Eraser = TypeVar("Eraser", bound=Callable[[Subject], Awaitable[int | None]])
Function = TypeVar("Function", bound=Callable[..., object])


class PluginApi(Protocol[S_co]):
    """A plugin's view of its host, bound to the plugin's identity.

    Declarations are open only while `register` runs. The awaited methods work once the host has
    started, and raise inside a policy or hook.
    """

    @property
    def id(self) -> str: ...

    @property
    def settings(self) -> S_co: ...

    @property
    def host_files(self) -> Sequence[Path]:
        """The host's config, its store if that is a file, and its plugins' `source` files."""

    def warn(self, message: str) -> None:
        """Tell the operator at load of a setting that is valid, and can hardly be meant."""

    def now(self) -> datetime:
        """The host's clock, in UTC. A policy uses `ctx.now`."""

    # State

    @overload
    def session_extension(
        self,
        namespace: str,
        type: builtins.type[T],
        *,
        description: str,
        default: T,
        slot_key: str | None = None,
        project: Callable[[T], object] | None = None,
        inherit: bool = False,
        version: int = 1,
        migrate: Migrate | None = None,
        cleanup: Cleanup | None = None,
    ) -> SessionExtension[T]: ...
    @overload
    def session_extension(
        self,
        namespace: str,
        type: builtins.type[T],
        *,
        description: str,
        slot_key: str | None = None,
        project: Callable[[T], object] | None = None,
        inherit: bool = False,
        version: int = 1,
        migrate: Migrate | None = None,
        cleanup: Cleanup | None = None,
    ) -> SessionExtension[T | None]: ...
    @overload
    def session_extension(
        self,
        namespace: str,
        type: object = ...,
        *,
        description: str,
        default: object = ...,
        slot_key: str | None = None,
        project: Callable[[Any], object] | None = None,
        inherit: bool = False,
        version: int = 1,
        migrate: Migrate | None = None,
        cleanup: Cleanup | None = None,
    ) -> SessionExtension[Any]:
        """Declare typed state for each session.

        `slot_key` publishes `project(state)`, or the state itself, on the session's entry. With
        `inherit`, a child session uses its root's value. `migrate(old_value, old_version)` turns
        the JSON of an earlier `version` into the current shape.

        `project` is synchronous, and clears the slot by returning `UNSET`. If `type` is a union or
        a `Literal`, or `project` is a lambda, annotate the handle, or mypy takes it for `Any`.
        """

    def keyed_state(
        self,
        namespace: str,
        type: builtins.type[T],
        *,
        version: int = 1,
        migrate: Migrate | None = None,
        ttl: float | None = None,
        lapsed: Callable[[T, datetime], bool] | None = None,
        scope: Literal["global", "session"] = "global",
        keyed_by: Literal["principal", "session", "attrs"] | None = None,
    ) -> KeyedState[T]:
        """Declare typed state under keys of the plugin's choosing.

        A key reads as unset from `ttl` seconds after its last write. Housekeeping removes such
        keys, and those for which `lapsed(value, now)` is true. With `scope="session"`, each root
        session has keys of its own, which go with its reset or delete. `keyed_by` says that each
        key is a principal's name, a session's key or an attribute as `NAME=VALUE`, so that an
        erasure removes it. Write that `VALUE` with `text.text_of`.

        For a key from before the `ttl` was set, the time starts when housekeeping first sees it.
        Keys with `scope="session"` are not part of an export.
        """

    async def transaction(self, work: Callable[[Transaction], Awaitable[T]]) -> T:
        """Commit all of `work`'s writes or none. It runs again if what it read has changed."""

    def on_erase(self, fn: Eraser, /) -> Eraser:
        """Remove what the plugin keeps about a `Subject`, and return how many things that was.

        It must be safe to repeat. Session state, and keyed state with a `scope` or `keyed_by`, goes
        without it. It is called once the sessions are gone. If it raises, the erasure has failed.
        """

    # The gate

    def before_tool_call(
        self,
        id: str,
        *,
        tools: Tools = None,
        models: Tools = None,
        reads: Reads | None = None,
        priority: int = 0,
    ) -> Callable[[Hook], Hook]:
        """Rewrite or deny a call before any policy sees it. Higher priority runs first."""

    def trusted_tool_policy(
        self,
        id: str,
        *,
        description: str,
        tools: Tools = None,
        models: Tools = None,
        reads: Reads | None = None,
        timeout: float | None = None,
        blocking: bool = False,
    ) -> Callable[[Policy], Policy]:
        """Judge the final params of a call. The operator must trust the plugin.

        A policy may run more than once for one call, so it changes things only through effects.
        `blocking=True` moves a synchronous policy to a thread. Like any guard, it sees calls to a
        model only if it names `models`, and then calls to a tool only if it names `tools` too.
        `reads(call)` names keys to load with the session, which a plain `def` can then `ctx.get`.
        """

    def after_tool_call(
        self,
        id: str,
        *,
        tools: Tools = None,
        models: Tools = None,
        reads: Reads | None = None,
        priority: int = 0,
        replayable: bool = False,
    ) -> Callable[[AfterHook], AfterHook]:
        """See the outcome of an allowed call. If the hook fails, the result is withheld.

        Higher priority runs first. A replay applies a hook's recorded effects, unless it is
        `replayable`: it does nothing but return effects, and reads no result but a model's usage.
        """

    def tool_filter(self, id: str) -> Callable[[Filter], Filter]:
        """Say whether a caller could ever be allowed `call.tool`. The call has no params.

        A tool for which it returns `False` is not shown to the model. That denies nothing.
        """

    # What the plugin offers

    def tool(self, name: str, *, description: str) -> Callable[[Tool], Tool]:
        """Offer `(params, ctx)` to the agent. The annotation of `params` gives the schema."""

    def session_action(self, name: str, *, description: str) -> Callable[[Action], Action]:
        """Offer `(params, ctx)` to operators, as an operation on one session that exists.

        Its result must convert to JSON values. A `UsageError` reaches the caller as it is, and any
        other exception is logged and becomes a `PluginError`.
        """

    def command(self, name: str, *, description: str) -> Callable[[Function], Function]:
        """Offer `async (ctx: CommandContext, ...)` as `plugward PLUGIN NAME`.

        Further positional parameters become arguments, and keyword-only ones become options.
        `Annotated[T, "text"]` gives help. The return value is printed under `--json`.

        Numbers, paths and enums are converted. A `bool` is a flag, a `list` is an option that can
        be repeated, and `from_` gives `--from`. Every command also gets `--config`, `--store` and
        `--json`. A built-in command wins over a plugin of the same name.
        """

    def service(self, id: str) -> Callable[[Service], Service]:
        """Run a background task while the host runs. It is restarted when it raises.

        One that returns is finished. Services start in load order after `HostStarted`, and are
        cancelled in reverse before `HostStopping`. One that then outlasts `policy_timeout` is
        reported and left behind.
        """

    def job(
        self, name: str, *, every: str | None = None, timeout: float = 60.0, attempts: int = 20
    ) -> Callable[[JobHandler[T]], JobHandle[T]]:
        """Declare `async (payload)` or `(payload, ctx)` as the handler of durable jobs.

        The annotation of `payload` is its type. A job runs at least once, on one worker at a time.
        If it raises or passes its `timeout`, it is tried again later. `every` is a cron expression
        and a time zone, such as `"0 9 * * 1-5 Europe/Paris"`; the payload is then the tick's time.
        A fixed time that a change of the clocks skips or repeats is run once.
        """

    def expose(self, facade: object) -> None:
        """Hand the embedder an object of the plugin's own, through `host.facade(id)`."""

    # What the plugin hears and says

    @overload
    def on(self, event: type[E]) -> Callable[[Callable[[E], T]], Callable[[E], T]]: ...
    @overload
    def on(
        self, event: type[E], *, durable: bool, name: str | None = None
    ) -> Callable[[JobHandler[E]], JobHandler[E]]:
        """Subscribe to an event. Handlers run in the background, in order, under a deadline.

        With `durable`, each event is a job that commits with its cause, and the order is not kept.
        `name` is what those jobs are kept under: by default, the name of the event's class.
        """

    def hook(self, name: str) -> Callable[[Function], Function]:
        """Implement one of the embedder's own hook specs.

        An unknown hook or argument fails the load; for a hook that a host may lack, use
        `@hookimpl(optionalhook=True)`. A synchronous function runs in a thread. Its arguments are
        shared with other plugins, and not copied. A shadow plugin is not called.
        """

    @property
    def transcripts(self) -> Transcripts: ...

    async def approval(self, id: str) -> ApprovalInfo | None:
        """The approval that an event names, unless it was pruned or erased."""

    async def inject(
        self,
        session_key: str,
        text: str,
        *,
        idempotency_key: str | None = None,
        expires_in: float | None = None,
        placement: Literal["prepend", "append"] = "prepend",
        metadata: Mapping[str, Any] | None = None,
    ) -> str:
        """Queue text for the session's next turn, and return the injection's id.

        While one with the same `idempotency_key` is queued, this adds nothing and returns that
        one's id. A shadow plugin queues nothing.
        """
