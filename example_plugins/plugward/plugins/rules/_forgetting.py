"""`forget`: ending the facts of one name, also those of a call that is still running.

A model often asks for an edit and for the tests in one turn. Whichever ends last, the tests may
not have seen the edit. So the starts and ends of such calls are counted, and a call gives facts
only if the count stood still while it ran, and none of them is still running.
"""

from typing import Any

from msgspec import UNSET

from plugward.sdk import (
    AfterVerdict,
    Allow,
    Effect,
    Outcome,
    PluginApi,
    PolicyContext,
    SessionExtension,
    ToolCall,
    Verdict,
)

_LEASE = 60  # seconds for which a call that is never reported counts as running
_MOST_RUNNING = 64  # beyond that the oldest go, whose leases end first


class Forgetting:
    def __init__(self, api: PluginApi[Any], name: str, facts: SessionExtension[Any]) -> None:
        self._api, self._name, self._facts = api, name, facts
        about = "How often these facts were ended"
        self._count = api.session_extension(
            f"ended.{name}", int, description=about, default=0, inherit=True
        )
        about = "When each running call that ends them began"
        self._running = api.session_extension(
            f"ending.{name}", dict[str, float], description=about, default={}, inherit=True
        )

    def on(self, tools: str | list[str], digest: str) -> None:
        """End the facts when one of these starts, and again when it has run."""
        name, about = f"{self._name} {digest}", f"Forget the facts {self._name}"

        @self._api.trusted_tool_policy(f"forget {name}", description=about, tools=tools)
        def before(call: ToolCall, ctx: PolicyContext) -> Verdict:
            running = self._others_running(ctx) | {ctx.decision_id: ctx.now.timestamp()}
            return Allow(*self._ending(ctx), self._running.becomes(running))

        @self._api.after_tool_call(f"forgot {name}", tools=tools, replayable=True)
        def after(call: ToolCall, outcome: Outcome, ctx: PolicyContext) -> AfterVerdict:
            gives_facts = self._name in (outcome.memo or ())
            ended = self._ending(ctx) if outcome.ran and not gives_facts else []
            return [*ended, self._running.becomes(self._others_running(ctx))]

    def watch(self, tools: str | list[str], digest: str) -> None:
        """Note the count at which a call of these starts."""
        id, about = f"watch {self._name} {digest}", f"Begin to learn the facts {self._name}"

        @self._api.trusted_tool_policy(id, description=about, tools=tools)
        def note(call: ToolCall, ctx: PolicyContext) -> Verdict:
            return Allow(memo={self._name: ctx.get(self._count)})

    def overtook(self, outcome: Outcome, ctx: PolicyContext) -> bool:
        has_moved = (outcome.memo or {}).get(self._name, 0) != ctx.get(self._count)
        return bool(has_moved or self._others_running(ctx))

    def _others_running(self, ctx: PolicyContext) -> dict[str, float]:
        since, running = ctx.now.timestamp() - _LEASE, ctx.get(self._running).items()
        others = [(id, began) for id, began in running if id != ctx.decision_id and began > since]
        return dict(others[-_MOST_RUNNING:])

    def _ending(self, ctx: PolicyContext) -> list[Effect]:
        ended = [self._facts.becomes(UNSET)] if ctx.get(self._facts) else []
        return [*ended, self._count.becomes(ctx.get(self._count) + 1)]
