"""An operator's condition on a call, written in CEL. It needs the `rules` extra."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from plugward.sdk._calls import ToolCall
from plugward.sdk._errors import ConfigError, MissingExtraError, PluginError

# A use of `params`, with the name of the param unless it is used whole, as in `params.size()`.
_PARAM = re.compile(r"""\bparams\b(?:\.\??(\w+)\b(?!\s*(?:\(|//))|\[\??(["'])(\w+)\2\])?""")
_NUL = re.compile(rb"(?<!\\)(?:\\\\)*\\u0000")  # in JSON, and not after an escaped backslash
_PER_CALL = re.compile(r"\b(?:params|call_id|now)\b")


class Condition:
    """Raises `ConfigError` if `source` does not compile. Errors call it "the `when` of `name`"."""

    def __init__(self, source: str, name: str) -> None:
        self._what = f"the `when` of {name}"
        self._expression, self._types = _compile(source, self._what)
        self._params = _params_named_in(source)
        self.is_about_the_caller = not _PER_CALL.search(source)
        """Whether it gives the same answer for every call of one tool by one caller."""

    def holds(self, call: ToolCall, now: datetime) -> bool:
        """Raises `PluginError` if it cannot be evaluated, as when it reads a missing key."""
        # The runtime converts all that it is given, which for large params takes long.
        params = call.params
        if self._params is not None:
            params = {name: params[name] for name in self._params if name in params}
        for what, values in (("params", params), ("attrs", call.attrs)):
            if values and _has_nul(values):  # the runtime ends a string there, and misses the rest
                raise self._failure(f"the {what} hold a NUL character")
        # A default of null means "not given", as `has` and `orValue` should see it.
        given = {k: v for k, v in params.items() if v is not None or k not in call.defaulted}
        if len(given) < len(params):
            with suppress(PluginError):  # unless the condition asks for the null itself
                return self._evaluate(call, given, now)
        return self._evaluate(call, params, now)

    def _evaluate(self, call: ToolCall, params: dict[str, Any], now: datetime) -> bool:
        data = {
            "tool": call.tool.casefold(),  # as for the globs, a change of case must not slip past
            "params": params,
            "attrs": call.attrs,
            "session_key": call.session_key,
            "principal": call.principal,
            "call_id": call.call_id,
            "now": now,
        }
        try:
            result = self._expression.eval(data=data)
        except RuntimeError as error:
            raise self._failure(error) from None
        # An error comes back as a value, whose text would count as true.
        if result.type() == self._types.ERROR:
            raise self._failure(result.value())
        if result.type() != self._types.BOOL:
            raise self._failure(f"it gave {result.type().name().lower()}, not true or false")
        return bool(result.value())

    def _failure(self, problem: object) -> PluginError:
        return PluginError(f"{self._what} failed: {problem}", code="rule_error")


def _compile(source: str, what: str) -> tuple[Any, Any]:
    """The expression, and the runtime's names for types."""
    try:
        from cel_expr_python import cel  # type: ignore[import-untyped]
        from cel_expr_python.ext import ext_optional, ext_strings  # type: ignore[import-untyped]
    except ImportError:
        raise MissingExtraError.of("rules", what) from None

    kind = cel.Type
    variables = {
        "tool": kind.STRING,
        "params": kind.Map(kind.STRING, kind.DYN),
        "attrs": kind.Map(kind.STRING, kind.DYN),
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
        message = f"{what} does not compile: {problem}"
        raise ConfigError(message, code="invalid_settings") from None
    if (returned := expression.return_type()) not in (kind.BOOL, kind.DYN):
        message = f"{what} gives {returned.name().lower()}, not true or false"
        raise ConfigError(message, code="invalid_settings")
    return expression, kind


def _params_named_in(source: str) -> set[str] | None:
    """The params that a condition can read, or `None` if it can read any."""
    names = {match[1] or match[3] for match in _PARAM.finditer(source)}
    return None if None in names else names


def _has_nul(params: dict[str, Any]) -> bool:
    data = msgspec.json.encode(params)
    return b"\\u0000" in data and _NUL.search(data) is not None
