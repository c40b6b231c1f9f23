"""Allow, deny or ask by tool name and by a condition in CEL. The first rule that matches decides.

[plugins.rules.settings]
default = "deny"
rules = [
  { tools = ["pay*"], when = "params.amount > 100", action = "ask", reason = "A large payment" },
  { tools = ["pay*", "read_*"], action = "allow" },
]
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from msgspec import Meta, Struct

from plugward.plugins.rules._facts import Fact, Facts
from plugward.sdk import (
    Allow,
    Ask,
    Condition,
    ConfigError,
    Deny,
    PluginApi,
    PluginError,
    PolicyContext,
    ToolCall,
    ToolPatterns,
    UsageError,
    Verdict,
    plugin,
)

Action = Literal["allow", "deny", "ask"]


class Rule(Struct, frozen=True, kw_only=True):
    action: Action
    tools: str | Annotated[list[str], Meta(min_length=1)] = "*"
    when: str | None = None
    reason: str | None = None
    """What the model is told of a denial, or the approver of a question."""
    name: Annotated[str, Meta(min_length=1, max_length=100)] | None = None
    """What the record calls the rule. Without one it is `rule N`, counting from 1."""
    expires_in: Annotated[float, Meta(gt=0, le=366 * 86_400, description="seconds")] = 900.0
    approvers: list[str] = []
    quorum: int = 1
    not_requester: bool = False
    allow_edit: bool = True
    allow_remember: bool = True


class Settings(Struct):
    rules: list[Rule] = []
    default: Action = "allow"
    remember: list[Fact] = []


class _Compiled:
    def __init__(self, name: str, rule: Rule, facts: Facts) -> None:
        self.name, self.rule, self._facts = name, rule, facts
        try:
            self.tools = ToolPatterns(rule.tools)
            asked = self._ask("")
        except UsageError as error:
            code = error.code if isinstance(error, ConfigError) else "invalid_settings"
            raise ConfigError(f"{name}: {error}", code=code) from None
        plain = Ask("", description=asked.description, expires_in=asked.expires_in)
        if rule.action != "ask" and asked != plain:  # it would look like a guard, and be none
            message = f'{name} has the terms of an approval, so its action must be "ask"'
            raise ConfigError(message, code="invalid_settings")
        self.answer = rule.action, set(rule.approvers), rule.quorum, rule.not_requester
        self._condition = None if rule.when is None else Condition(rule.when, name, ["facts"])
        self._reads = facts.named_in(self._condition, name) if self._condition else []

    @property
    def doubts(self) -> Iterator[str]:
        """Why it may never match. That stops no start, since the rest may guard as it should."""
        if self._condition is None:
            return
        yield from self._condition.doubts
        named = re.match(
            r"""\s*tool\s*==\s*['"]([^'"]+)['"]\s*(?:&&[^|?]*)?$""", self.rule.when or ""
        )
        if named and not self.tools.matches(named[1]):
            yield f"{self.name} can never match: {named[1]!r} is not among its `tools`"

    def holds(self, call: ToolCall, ctx: PolicyContext) -> bool:
        if self._condition is None:
            return True
        return self._condition.holds(call, ctx.now, facts=self._facts.read(self._reads, ctx))

    def holds_for_the_caller(self, call: ToolCall, ctx: PolicyContext) -> bool | None:
        """`None` if that depends on the call, or cannot be told."""
        if self._condition is None or self._condition.is_about_the_caller:
            with suppress(PluginError):
                return self.holds(call, ctx)
        return None

    def matches(self, call: ToolCall, ctx: PolicyContext) -> bool:
        return self.tools.matches(call.tool) and self.holds(call, ctx)

    def hides(self, pattern: str) -> bool:
        """Whether this rule takes every call that `pattern` names. It may miss, but never errs."""
        if self.rule.when is not None or "[" in pattern:
            return False
        # A star in `pattern` stands for any text, so only a star of ours may match it.
        plain = (p for p in self.tools.patterns if "?" not in p and "[" not in p)
        return any(fnmatchcase(pattern, p) for p in plain)

    def verdict(self, call: ToolCall) -> Verdict:
        match self.rule.action:
            case "allow":
                return Allow()
            case "deny":
                return Deny(self.rule.reason or f"{call.tool} is denied by {self.name}")
            case "ask":
                title = self.rule.reason or f"{call.tool} needs approval under {self.name}"
                return self._ask(title)

    def _ask(self, title: str) -> Ask:
        rule = self.rule
        return Ask(
            title,
            description=rule.when or "",
            expires_in=rule.expires_in,
            approvers=rule.approvers,
            quorum=rule.quorum,
            not_requester=rule.not_requester,
            allow_edit=rule.allow_edit,
            allow_remember=rule.allow_remember,
        )


@plugin("rules", settings=Settings, version="1")
def rules(api: PluginApi[Settings]) -> None:
    listed, facts = list[_Compiled](), Facts(api, api.settings.remember)
    for number, rule in enumerate(api.settings.rules, 1):
        compiled = _Compiled(rule.name or f"rule {number}", rule, facts)
        for doubt in compiled.doubts:
            api.warn(doubt)
        _refuse_if_hidden(compiled, listed)
        _enforce(api, compiled, tuple(listed))
        listed.append(compiled)
    if (action := api.settings.default) != "allow":
        fallback = Rule(action=action, reason="no rule allows this call")
        _enforce(api, _Compiled("default", fallback, facts), listed)
    facts.register_forgetting()

    @api.tool_filter("denied")
    def could_pass(call: ToolCall, ctx: PolicyContext) -> bool:
        for this in (this for this in listed if this.tools.matches(call.tool)):
            holds = this.holds_for_the_caller(call, ctx)
            if this.rule.action != "deny" and holds is not False:
                return True
            if this.rule.action == "deny" and holds:
                return False
        return api.settings.default != "deny"


def _enforce(api: PluginApi[Settings], this: _Compiled, earlier: Sequence[_Compiled]) -> None:
    """Each rule is a policy of its own, so that a decision names the rule behind it."""
    rule = this.rule
    description = rule.action + (f" when {rule.when}" if rule.when else "")

    def overruled(call: ToolCall, ctx: PolicyContext) -> bool:
        return any(other.matches(call, ctx) for other in earlier)

    @api.trusted_tool_policy(this.name, description=description, tools=rule.tools)
    def judge(call: ToolCall, ctx: PolicyContext) -> Verdict:
        # Most rules do not hold, and then the earlier ones need not be evaluated again.
        try:
            holds = this.holds(call, ctx)
        except PluginError:
            if overruled(call, ctx):
                return None
            raise
        return this.verdict(call) if holds and not overruled(call, ctx) else None


def _refuse_if_hidden(this: _Compiled, earlier: Sequence[_Compiled]) -> None:
    """A denial below a broader `allow` would look like a guard, and be none."""
    for pattern in this.tools.patterns:
        first = next((other for other in earlier if other.hides(pattern)), None)
        if first and first.answer != this.answer:
            raise ConfigError(
                f"{this.name} can never apply to {pattern!r}, because {first.name} comes first"
                " and takes every such call; put the narrower rule above the broader one",
                code="invalid_settings",
            )
