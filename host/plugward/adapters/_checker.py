"""What every adapter does before a tool: name the caller, check, and wait for an approval."""

import copy
import inspect
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Generic, Self, TypeAlias, TypeVar

from plugward.adapters._arguments import Arguments
from plugward.adapters._link import Link
from plugward.adapters._running import Failed, Running, note_pause
from plugward.host import Decision, DecisionRecord, Host, Operation, Run, SyncHost
from plugward.sdk import CallKind, InvalidValueError, PlugwardError, UsageError

logger = logging.getLogger("plugward")

ContextT = TypeVar("ContextT")

DEFAULT_WAIT = 30.0
MAX_WAIT = 86_400.0


@dataclass(frozen=True)
class Caller:
    """Whose call it is. A `parent` that does not exist yet is created."""

    session_key: str
    principal: str | None = None
    parent: str | None = None
    _: KW_ONLY
    attrs: Mapping[str, Any] | None = field(default=None, hash=False)
    """What your own authentication says of the caller, such as its tenant."""
    owner: bool = False
    """Your word that the user who writes in this run is the agent's owner."""


_Named: TypeAlias = Caller | str | None
Resolver: TypeAlias = Callable[[ContextT], _Named | Awaitable[_Named]] | Caller | str
"""From a framework's context to a `Caller` or a session key, or one of those for every call."""


class Checker(Generic[ContextT]):
    """`hint` tells the embedder how to name a session, when `resolver` finds none."""

    def __init__(
        self,
        host: Host | SyncHost,
        resolver: Resolver[ContextT],
        hint: str,
        *,
        wait: float,
        offer_tools: bool = False,
    ) -> None:
        self.link = Link(host)
        if not (callable(resolver) or isinstance(resolver, Caller | str)):
            raise UsageError("caller must be a function, a Caller or a session key")
        if not isinstance(wait, int | float) or not 0 <= wait <= MAX_WAIT:
            raise UsageError(f"wait must be seconds, from 0 to {MAX_WAIT:,.0f}, not {wait!r}")
        self.host = host
        self.resolver, self._hint = resolver, hint
        self._wait, self._offer_tools = wait, offer_tools

    def blocking(self) -> Self:
        """The same for a framework's synchronous path, whose coroutines go to `run_now`."""
        twin = copy.copy(self)
        twin.link = Link(self.host, blocks=True)
        return twin

    @property
    def offered(self) -> dict[str, Operation]:
        """The plugins' tools. They are read for each use, because a reload changes them."""
        return {tool.name: tool for tool in self.host.tools} if self._offer_tools else {}

    async def identify(self, context: ContextT) -> Caller:
        try:
            named = self.resolver(context) if callable(self.resolver) else self.resolver
            if inspect.isawaitable(named):
                named = await self.link.resolve(named)
        except Failed:
            raise
        except Exception as error:
            logger.exception("the caller resolver failed")
            raise not_run(f"the caller resolver raised {type(error).__name__}") from error
        if isinstance(named, Caller):
            return named
        if isinstance(named, str) and named.strip():
            return Caller(named)
        logger.warning("refused a call that names no session: %s", self._hint)
        raise not_run(f"it names no session ({self._hint})")

    async def hidden(self, caller: Caller, names: Collection[str]) -> set[str]:
        """The tools that the caller can never use. If that cannot be told, none is hidden."""
        try:
            visible = await self.link.ask(
                lambda host: host.visible_tools(
                    caller.session_key, names, principal=caller.principal, attrs=caller.attrs
                )
            )
        except PlugwardError as error:
            logger.error("no tool was hidden from %r: %s", caller.session_key, error)
            return set()
        return set(names) - set(visible)

    async def held(self, caller: Caller, call_id: str | None) -> Sequence[DecisionRecord]:
        """The pending decisions that a resumed call has had, newest first.

        Few frameworks give a pause's details back on the resume, so they are read from the log.
        """
        if not call_id:
            return ()
        try:
            return await self.link.ask(
                lambda host: host.decisions.list(
                    session_key=caller.session_key, call_id=call_id, outcome="pending"
                )
            )
        except PlugwardError as error:
            raise not_run(str(error), error.code) from error

    async def check(
        self,
        caller: Caller,
        tool: str,
        arguments: Arguments,
        call_id: str | None,
        held: Sequence[DecisionRecord] = (),
    ) -> Decision:
        """An allowed or pending decision, for a run that pauses. A denial is raised as `Failed`.

        An approval is bound to the `call_id`, under which the framework will repeat the call.
        One that was `held` is denied after a reset, which has removed the state that held it.
        """
        decision = await self._decide(caller, tool, arguments, call_id, "tool", _session_id(held))
        if not decision:
            note_pause(decision)
        return decision

    async def _decide(
        self,
        caller: Caller,
        tool: str,
        arguments: Arguments,
        call_id: str | None,
        kind: CallKind = "tool",
        session_id: str | None = None,
    ) -> Decision:
        async def check(host: Host) -> Decision:
            if session_id is None:  # else the parent was there, and may have been erased since
                await ensure_parent(host, caller)
            decision = await host.check(
                caller.session_key,
                tool,
                arguments.given,
                call_id=call_id,
                principal=caller.principal,
                parent=caller.parent,
                attrs=caller.attrs,
                kind=kind,
                normalize=arguments.normalize,
                session_id=session_id,
            )
            made.extend([host.running(decision)] if decision else [])
            return decision

        async def give_back() -> None:
            for run in made:
                await run.skipped("its caller was cancelled during the check")

        made: list[Run] = []
        try:
            decision = await self.link.ask(check)
        except PlugwardError as error:
            raise not_run(str(error), error.code) from error
        except BaseException:
            if isinstance(self.host, SyncHost):  # whose thread may just have ended the check
                with suppress(PlugwardError):
                    self.link.tell_later(give_back)
            raise
        if decision.outcome == "deny":
            raise Failed(f"The call was denied: {decision.reason}", decision.code, decision)
        try:
            if decision:
                arguments.accept(decision)
        except InvalidValueError as error:
            why = f"its rewritten params do not fit the tool: {error}"
            await self.running(decision).skip(why)
            raise Failed(f"The call was denied: {why}", error.code, decision) from None
        return decision

    async def admit(
        self,
        caller: Caller,
        tool: str,
        arguments: Arguments,
        call_id: str | None = None,
        kind: CallKind = "tool",
        on_question: Callable[[str], Awaitable[bool]] | None = None,
        held: Sequence[DecisionRecord] = (),
    ) -> Decision:
        """An allowed decision, for a run that cannot pause: an approval is awaited for a while.

        Without a `call_id`, a grant that comes later is found by the model's retry.
        `on_question` gets each approval's id first, and says whether it has answered it.
        """
        give_up, session_id = time.monotonic() + self._wait, _session_id(held)
        decide = partial(self._decide, caller, tool, arguments, call_id, kind)
        while not (decision := await decide(session_id)):
            session_id = decision.session_id
            if on_question and decision.approval_id and await on_question(decision.approval_id):
                continue
            if not await self._answered(decision, give_up - time.monotonic()):
                raise _still_pending(decision)
        return decision

    async def _answered(self, decision: Decision, seconds: float) -> bool:
        if seconds <= 0 or (id := decision.approval_id) is None:
            return False
        try:
            approval = await self.link.ask(lambda host: host.approvals.wait(id, timeout=seconds))
        except PlugwardError as error:
            return error.code == "unknown_approval"  # it was erased, which the next check says
        return approval.status != "pending"

    def running(self, decision: Decision, *pauses: type[BaseException]) -> Running:
        return Running(self.link, decision, pauses)


def _session_id(held: Sequence[DecisionRecord]) -> str | None:
    return held[0].session_id if held else None


async def ensure_parent(host: Host, caller: Caller) -> None:
    """One that was deleted stays so, or its children would go on with fresh budgets."""
    if caller.parent is not None and await host.sessions.get(caller.parent) is None:
        child = await host.sessions.get(caller.session_key)
        if child is None or child.parent is None:
            await host.sessions.upsert(caller.parent)


def not_run(why: str, code: str = "no_session") -> Failed:
    """The refusal of a call that never reached the gate."""
    return Failed(f"The call was denied: {why}", code)


def _still_pending(decision: Decision) -> Failed:
    if decision.call_id:
        advice = "The run was resumed before it was answered."
    else:
        advice = (
            f"Ask an operator to run `plugward approvals allow {decision.approval_id}`,"
            " and then make exactly the same call again."
        )
    state = f"The call has not run; it is {decision.reason}"
    stop = "" if state.endswith((".", "?", "!")) else "."
    return Failed(f"{state}{stop} {advice}", decision.code, decision)


def pause_details(decision: Decision) -> dict[str, Any]:
    """What the embedder finds in the framework's pause, under the key `plugward`."""
    fields = ("approval_id", "session_key", "tool", "call_id", "params", "reason")
    return {"plugward": {name: getattr(decision, name) for name in fields}}
