"""A hook, policy or after-hook in another process: what it is told, and what it may answer."""

from typing import Any

import msgspec
from msgspec import UNSET

from plugward.host._base import values
from plugward.host._gate.chain import warn_of_lost_edit
from plugward.host._plugins.isolation import messages as m
from plugward.host._plugins.isolation.flight import Flight
from plugward.host._plugins.isolation.process import UNREADABLE
from plugward.host._plugins.isolation.serving import Server
from plugward.host._plugins.isolation.state import State, decoded, to_send
from plugward.host._plugins.isolation.supervisor import Supervisor
from plugward.host._registry import Guard
from plugward.host._state.context import Ids, loaded_in, not_granted
from plugward.sdk import (
    Allow,
    Ask,
    Deny,
    InvalidValueError,
    KeyedValue,
    Outcome,
    PolicyContext,
    Replace,
    Rewrite,
    ToolCall,
)


class RemoteGuard:
    def __init__(
        self, guard: Guard, child: Supervisor, state: State, server: Server, *, synchronous: bool
    ) -> None:
        self._guard, self._child, self._state, self._server = guard, child, state, server
        self._synchronous, plugin = synchronous, guard.plugin
        self._may_rewrite, self._sees_results = plugin.may("rewrite"), plugin.may("results")
        is_large = {"hook": self._may_rewrite, "after": self._sees_results}.get(guard.kind)
        self._most = m.MAX_MESSAGE if is_large else m.MAX_ANSWER

    async def __call__(self, flight: Flight, call: ToolCall, *rest: Any) -> object:
        guard, ctx = self._guard, rest[-1]
        flight.ctx, flight.reads_a_draft = ctx, True
        flight.synchronous, flight.most = self._synchronous, self._most
        outcome = self._outcome(rest[0]) if guard.kind == "after" else None
        keys = [(namespace, key, to_send(value)) for namespace, key, value in loaded_in(ctx)]
        order = m.Judge(guard.kind, guard.id, call, moment_of(self._state, ctx), outcome, keys)
        ruled = await self._child.call(order, m.Ruled, flight)
        if ruled.edited and not guard.warned:
            warn_of_lost_edit(self._state.keeper.diagnostics, guard)
        return self._verdict(ruled)

    async def foresee(self, flight: Flight, call: ToolCall) -> list[KeyedValue[Any]]:
        flight.synchronous = flight.reads_a_draft = True
        order = m.Foresee(self._guard.kind, self._guard.id, call)
        named = await self._child.call(order, m.Fetch, flight)
        return [KeyedValue(self._state.find(which)[0], key) for which, key in named.keys]

    def _outcome(self, outcome: Outcome) -> m.OutcomeOf:
        shown = None
        if self._sees_results:
            returned = None if outcome.returned is UNSET else m.Loose.of(outcome.returned)
            shown = m.Loose.of(outcome.result), m.Loose.of(outcome.error), returned
        failed = outcome.error is not None
        return m.OutcomeOf(outcome.ran, outcome.cancelled, failed, outcome.memo, shown)

    def _verdict(self, ruled: m.Ruled) -> object:
        """The gate then judges it as it does any plugin's, and refuses one of the wrong kind."""
        effects = [self._server.effect(effect) for effect in ruled.effects]
        memo = decoded(ruled.memo, values.SMALL, "the memo") if ruled.memo else None
        match ruled.verdict:
            case "allow":
                return Allow(*effects, memo=memo)
            case "deny":
                return Deny(ruled.reason)
            case "ask" if ruled.ask is not None:
                terms = msgspec.structs.asdict(ruled.ask)
                return Ask(terms.pop("title"), *effects, memo=memo, **terms)
            case "rewrite":
                if self._guard.kind == "hook" and not self._may_rewrite:
                    raise not_granted(self._guard.plugin.id, "rewrite")
                return Rewrite(decoded(ruled.params, values.PARAMS, "the params object"))
            case "replace" if ruled.result is not None:
                if self._guard.kind == "after" and not self._sees_results:
                    raise not_granted(self._guard.plugin.id, "results")
                return [Replace(result_of(ruled.result)), *effects]
            case "none":
                return effects or None
        return ruled


def moment_of(state: State, ctx: PolicyContext) -> m.Moment:
    """The plugin's own session state, read through its context so that the reads are tracked."""
    ids = Ids(ctx.session_key, ctx.session_id, ctx.root_session_key, ctx.decision_id)
    held = {name: to_send(ctx.get(handle)) for name, (handle, _) in state.extensions.items()}
    return m.Moment(ctx.now, ids, held)


def result_of(loose: m.Loose) -> Any:
    try:
        return loose.value()
    except UNREADABLE as error:
        raise InvalidValueError(f"its result is not valid: {error}") from None
