"""Running one guard in the child, and writing its verdict down for the host."""

from collections.abc import Sequence

import anyio
from msgspec import UNSET, Raw

from plugward.host._base import values
from plugward.host._base.callback import Fault
from plugward.host._gate.chain import loses_an_edit
from plugward.host._plugins.isolation import messages as m
from plugward.host._plugins.isolation.channel import encode
from plugward.host._plugins.isolation.child.access import Access
from plugward.host._plugins.isolation.child.context import SealedOutcome, View, fetch_of
from plugward.host._registry import Guard
from plugward.host._state.context import Context, declared_keys
from plugward.host._state.handles import tracked
from plugward.sdk import Allow, Ask, Deny, Outcome, PluginError, Replace, Rewrite, ToolCall


async def judge(guard: Guard, access: Access, order: m.Judge) -> m.Ruled:
    view = View.of(guard.plugin, access, order.moment, order.keys)
    call, callback = order.call, guard.callback
    outcome = order.outcome and _outcome(view, order.outcome)
    arguments = call, *([outcome] if outcome else ()), Context(view, order.moment.ids)
    params = encode(call.params)
    token = tracked.set(True)
    try:
        if guard.reads:
            await view.load(guard.reads.run_inline((call,)))
        if callback.place == "inline":
            verdict = callback.run_inline(arguments)
        else:
            # A thread cannot be stopped. Unless the call seems stuck, it would run on for ever.
            with anyio.CancelScope(shield=callback.place == "thread"):
                verdict = await callback.call(*arguments)
    except Exception as error:
        raise view.error or error  # noqa: B904 - `from` would hide the error's own cause
    finally:
        tracked.reset(token)
    if view.error is not None:  # a fault even if the plugin caught it
        raise view.error
    if order.outcome is not None:
        ruled = _after(access, verdict)
        if ruled.result is None and isinstance(outcome, Outcome) and order.outcome.shown:
            # In the host's own process, an edit of the result takes effect.
            result = m.Loose.of(outcome.result)
            if result != order.outcome.shown[0]:
                ruled.verdict, ruled.result = "replace", result
        return ruled
    ruled = _before(access, verdict)
    if loses_an_edit(guard, verdict) and len(params) <= values.LARGE:
        ruled.edited = call.params != values.ANY.decode(params)
    return ruled


def foresee(guard: Guard, access: Access, call: ToolCall) -> m.Fetch:
    token = tracked.set(True)
    try:
        named = guard.reads.run_inline((call,)) if guard.reads else ()
        return fetch_of(declared_keys(named, access.keeper, access.owner))
    finally:
        tracked.reset(token)


def _outcome(view: View, sent: m.OutcomeOf) -> Outcome | SealedOutcome:
    if sent.shown is None:
        return SealedOutcome(view, sent)
    result, error, returned = sent.shown
    own = UNSET if returned is None else returned.value()
    return Outcome(result.value(), error.value(), sent.ran, sent.cancelled, own, sent.memo)


def _before(access: Access, verdict: object) -> m.Ruled:
    if verdict is None:
        return m.Ruled()
    if isinstance(verdict, Deny):
        return m.Ruled("deny", reason=_text(verdict.reason, "a reason"))
    if isinstance(verdict, Rewrite):
        return m.Ruled("rewrite", params=Raw(values.freeze(verdict.params).text))
    if not isinstance(verdict, Allow | Ask):
        raise Fault.bad_verdict(verdict, "a verdict")
    ruled = m.Ruled("allow", _effects(access, verdict.effects))
    if verdict.memo is not None:
        ruled.memo = Raw(values.encode(verdict.memo, values.SMALL, "the memo"))
    if isinstance(verdict, Ask):
        ruled.verdict = "ask"
        ruled.ask = m.Asking(
            title=_text(verdict.title, "a title"),
            description=_text(verdict.description, "a description"),
            expires_in=values.check_seconds(verdict.expires_in, "expires_in"),
            approvers=[*map(values.well_formed, verdict.approvers)],
            quorum=verdict.quorum,
            not_requester=verdict.not_requester,
            allow_edit=verdict.allow_edit,
            allow_remember=verdict.allow_remember,
        )
    return ruled


def _after(access: Access, verdict: object) -> m.Ruled:
    parts = verdict if isinstance(verdict, list | tuple) else [] if verdict is None else [verdict]
    ruled = m.Ruled(effects=_effects(access, [p for p in parts if not isinstance(p, Replace)]))
    for replace in (part for part in parts if isinstance(part, Replace)):
        ruled.verdict, ruled.result = "replace", m.Loose.of(replace.result)
    return ruled


def _effects(access: Access, effects: Sequence[object]) -> list[m.Write | m.Enqueue]:
    if len(effects) > m.MAX_EFFECTS:
        message = f"an isolated plugin's verdict is limited to {m.MAX_EFFECTS:,} effects"
        raise PluginError(message, code="over_limit")
    return [access.effect(effect) for effect in effects]


def _text(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise Fault.bad_verdict(text, f"a string as {what}")
    return values.well_formed(text)[: m.MAX_TEXT]
