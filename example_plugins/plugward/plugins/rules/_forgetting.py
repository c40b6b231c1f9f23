"""`forget`: ending the facts of one name, also those of a call that is still running.

A model often asks for an edit and for the tests in one turn. Whichever ends last, the tests may
not have seen the edit. So the starts and ends of such calls are counted, and a call gives facts
only if the count stood still while it ran.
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


class Forgetting:
    def __init__(self, api: PluginApi[Any], name: str, facts: SessionExtension[Any]) -> None:
        self._api, self._name, self._facts = api, name, facts
        about = "How often these facts were ended"
        self._count = api.session_extension(
            f"ended.{name}", int, description=about, default=0, inherit=True
        )

    def on(self, tools: str | list[str], digest: str) -> None:
        """End the facts when one of these starts, and again when it has run."""
        name, about = f"{self._name} {digest}", f"Forget the facts {self._name}"

        @self._api.trusted_tool_policy(f"forget {name}", description=about, tools=tools)
        def before(call: ToolCall, ctx: PolicyContext) -> Verdict:
            return Allow(*self._ending(ctx))

        @self._api.after_tool_call(f"forgot {name}", tools=tools, replayable=True)
        def after(call: ToolCall, outcome: Outcome, ctx: PolicyContext) -> AfterVerdict:
            gives_facts = self._name in (outcome.memo or ())
            return self._ending(ctx) if outcome.ran and not gives_facts else None

    def watch(self, tools: str | list[str], digest: str) -> None:
        """Note the count at which a call of these starts."""
        id, about = f"watch {self._name} {digest}", f"Begin to learn the facts {self._name}"

        @self._api.trusted_tool_policy(id, description=about, tools=tools)
        def note(call: ToolCall, ctx: PolicyContext) -> Verdict:
            return Allow(memo={self._name: ctx.get(self._count)})

    def overtook(self, outcome: Outcome, ctx: PolicyContext) -> bool:
        return bool((outcome.memo or {}).get(self._name, 0) != ctx.get(self._count))

    def _ending(self, ctx: PolicyContext) -> list[Effect]:
        ended = [self._facts.becomes(UNSET)] if ctx.get(self._facts) else []
        return [*ended, self._count.becomes(ctx.get(self._count) + 1)]
