"""Allow, deny or ask by tool name and by a condition in CEL. The first rule that matches decides.

[plugins.rules.settings]
default = "deny"
rules = [
  { tools = ["pay*"], when = "params.amount > 100", action = "ask", reason = "A large payment" },
  { tools = ["pay*", "read_*"], action = "allow" },
]
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from plugward.sdk import (
    Allow,
    Ask,
    ConfigError,
    Deny,
    MissingExtraError,
    PluginApi,
    PluginError,
    PolicyContext,
    ToolCall,
    ToolPatterns,
    Verdict,
    plugin,
)

Action = Literal["allow", "deny", "ask"]
Condition = Callable[[ToolCall, datetime], bool]

# A use of `params`, with the name of the param unless it is used whole, as in `params.size()`.
_PARAM = re.compile(r"""\bparams\b(?:\.\??(\w+)\b(?!\s*(?:\(|//))|\[\??(["'])(\w+)\2\])?""")
_NUL = re.compile(rb"(?<!\\)(?:\\\\)*\\u0000")  # in JSON, and not after an escaped backslash


class Rule(Struct, frozen=True, kw_only=True):
    action: Action
    tools: str | Annotated[list[str], Meta(min_length=1)] = "*"
    when: str | None = None
    reason: str | None = None
    """What the model is told of a denial, or the approver of a question."""
    name: Annotated[str, Meta(min_length=1, max_length=100)] | None = None
    """What the record calls the rule. Without one it is `rule N`, counting from 1."""
    expires_in: Annotated[float, Meta(gt=0, le=366 * 86_400, description="seconds")] = 900.0


class Settings(Struct):
    rules: list[Rule] = []
    default: Action = "allow"


class _Compiled:
    def __init__(self, name: str, rule: Rule) -> None:
        self.name, self.rule = name, rule
        try:
            self.tools = ToolPatterns(rule.tools)
        except ConfigError as error:
            raise ConfigError(f"{name}: {error}", code=error.code) from None
        self.holds = _always if rule.when is None else _compile(rule.when, name)

    def matches(self, call: ToolCall, now: datetime) -> bool:
        return self.tools.matches(call.tool) and self.holds(call, now)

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
                return Ask(title, description=self.rule.when or "", expires_in=self.rule.expires_in)


@plugin("rules", settings=Settings, version="1")
def rules(api: PluginApi[Settings]) -> None:
    listed: list[_Compiled] = []
    for number, rule in enumerate(api.settings.rules, 1):
        compiled = _Compiled(rule.name or f"rule {number}", rule)
        _refuse_if_hidden(compiled, listed)
        _enforce(api, compiled, tuple(listed))
        listed.append(compiled)
    if (action := api.settings.default) != "allow":
        fallback = Rule(action=action, reason="no rule allows this call")
        _enforce(api, _Compiled("default", fallback), listed)


def _enforce(api: PluginApi[Settings], this: _Compiled, earlier: Sequence[_Compiled]) -> None:
    """Each rule is a policy of its own, so that a decision names the rule behind it."""
    rule = this.rule
    description = rule.action + (f" when {rule.when}" if rule.when else "")

    def overruled(call: ToolCall, now: datetime) -> bool:
        return any(other.matches(call, now) for other in earlier)

    @api.trusted_tool_policy(this.name, description=description, tools=rule.tools)
    def judge(call: ToolCall, ctx: PolicyContext) -> Verdict:
        # Most rules do not hold, and then the earlier ones need not be evaluated again.
        try:
            holds = this.holds(call, ctx.now)
        except PluginError:
            if overruled(call, ctx.now):
                return None
            raise
        return this.verdict(call) if holds and not overruled(call, ctx.now) else None


def _refuse_if_hidden(this: _Compiled, earlier: Sequence[_Compiled]) -> None:
    """A denial below a broader `allow` would look like a guard, and be none."""
    for pattern in this.tools.patterns:
        first = next((other for other in earlier if other.hides(pattern)), None)
        if first and first.rule.action != this.rule.action:
            raise ConfigError(
                f"{this.name} can never apply to {pattern!r}, because {first.name} comes first"
                " and takes every such call; put the narrower rule above the broader one",
                code="invalid_settings",
            )


def _always(call: ToolCall, now: datetime) -> bool:
    return True


def _compile(source: str, name: str) -> Condition:
    try:
        from cel_expr_python import cel  # type: ignore[import-untyped]
        from cel_expr_python.ext import ext_optional, ext_strings  # type: ignore[import-untyped]
    except ImportError:
        raise MissingExtraError.of("rules", f"the `when` of {name}") from None

    kind = cel.Type
    variables = {
        "tool": kind.STRING,
        "params": kind.Map(kind.STRING, kind.DYN),
        "session_key": kind.STRING,
        "principal": kind.DYN,
        "call_id": kind.DYN,
        "now": kind.TIMESTAMP,
    }
    extensions = [ext_strings.ExtStrings(), ext_optional.ExtOptional()]
    try:
        expression = cel.NewEnv(variables=variables, extensions=extensions).compile(source)
    except RuntimeError as error:
        problem = str(error).partition("\n")[0].rpartition("<input>:")[2]
        if "undeclared reference" in problem:
            problem = problem.removesuffix(" (in container '')")
            problem += f"; a param is `params.NAME`, and the variables are: {', '.join(variables)}"
        message = f"the `when` of {name} does not compile: {problem}"
        raise ConfigError(message, code="invalid_settings") from None
    if (returned := expression.return_type()) not in (kind.BOOL, kind.DYN):
        message = f"the `when` of {name} gives {returned.name().lower()}, not true or false"
        raise ConfigError(message, code="invalid_settings")

    def failure(problem: object) -> PluginError:
        return PluginError(f"the `when` of {name} failed: {problem}", code="rule_error")

    names = _params_named_in(source)

    def holds(call: ToolCall, now: datetime) -> bool:
        # The runtime converts all that it is given, which for large params takes long.
        params = call.params
        if names is not None:
            params = {name: params[name] for name in names if name in params}
        if _has_nul(params):  # the runtime ends a string there, and would miss the rest
            raise failure("the params hold a NUL character")
        # A default of null means "not given", as `has` and `orValue` should see it.
        given = {k: v for k, v in params.items() if v is not None or k not in call.defaulted}
        if len(given) < len(params):
            with suppress(PluginError):  # unless the condition asks for the null itself
                return evaluate(call, given, now)
        return evaluate(call, params, now)

    def evaluate(call: ToolCall, params: dict[str, Any], now: datetime) -> bool:
        try:
            result = expression.eval(data={"now": now, "params": params, **_facts(call)})
        except RuntimeError as error:
            raise failure(error) from None
        # An error comes back as a value, whose text would count as true.
        if result.type() == kind.ERROR:
            raise failure(result.value())
        if result.type() != kind.BOOL:
            raise failure(f"it gave {result.type().name().lower()}, not true or false")
        return bool(result.value())

    return holds


def _facts(call: ToolCall) -> dict[str, Any]:
    return {
        "tool": call.tool.casefold(),  # as for the globs, a change of case must not slip past
        "session_key": call.session_key,
        "principal": call.principal,
        "call_id": call.call_id,
    }


def _params_named_in(source: str) -> set[str] | None:
    """The params that a condition can read, or `None` if it can read any."""
    names = {match[1] or match[3] for match in _PARAM.finditer(source)}
    return None if None in names else names


def _has_nul(params: dict[str, Any]) -> bool:
    data = msgspec.json.encode(params)
    return b"\\u0000" in data and _NUL.search(data) is not None
