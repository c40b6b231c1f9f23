"""An operator's expressions about a call, written in CEL. They need the `rules` extra."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from plugward.sdk._calls import ToolCall
from plugward.sdk._errors import ConfigError, MissingExtraError, PluginError
from plugward.sdk._helpers import in_folder, url_host

# After a variable: the name of its field, unless it is used whole, as in `params.size()`.
_FIELD = r"""(?:\.\??(\w+)\b(?!\s*(?:\(|//))|\[\??(["'])(\w+)\3\])?"""
# What may spell a variable's name and be none: a raw text, a text, a comment, or a field.
_NO_VARIABLE = "|".join(
    (
        r"""\b[bB]?[rR](?P<raw>"{3}|'{3}|"|')(?s:.*?)(?P=raw)""",
        r"""(?P<quote>"{3}|'{3}|"|')(?s:\\.|[^\\])*?(?P=quote)""",
        r"//.*",
        r"(?<=[\w)\]}])(?<!\bin)\.\??\w+",
    )
)
_NUL = re.compile(rb"(?<!\\)(?:\\\\)*\\u0000")  # in JSON, and not after an escaped backslash

_TEXT = r"""(?:'[^'\\]*'|"[^"\\]*")"""
_LOWER = r"(?<![\w.])(tool\b|urlHost\([^()]*\))"
_COMPARISONS = (
    re.compile(rf"{_LOWER}\s*(?:[=!]=|\.(?:startsWith|endsWith|contains)\()\s*({_TEXT})(?!\s*\.)"),
    re.compile(rf"{_LOWER}\s+in\s*\[((?:\s*{_TEXT}\s*,?)+)\s*\]"),
    re.compile(rf"(?=(?:{_TEXT})\s*[=!]=\s*{_LOWER}(?!\s*\.))({_TEXT})"),
)


class Expression:
    """Raises `ConfigError` if `source` does not compile. `what` names it in errors.

    Beside those of the call, it can read the `variables` that you name.
    """

    def __init__(self, source: str, what: str, variables: Sequence[str] = ()) -> None:
        self._source, self._what = source, what
        self._expression, self._types = _compile(source, what, variables)
        # All that may be meant: to pass a field too many costs little, and one too few is a hole.
        self._fields = {name: _fields_named(source, name) for name in ("params", *variables)}

    def fields_of(self, variable: str) -> set[str] | None:
        """Those that it can read, or `None` if it can read any."""
        return _fields_named(self._source, variable, skipping=_NO_VARIABLE)

    @property
    def doubts(self) -> Iterator[str]:
        """Comparisons of a name that is always in lower case with a text that is not."""
        for match in (m for pattern in _COMPARISONS for m in pattern.finditer(self._source)):
            for text in re.findall(_TEXT, match[2]):
                if text != text.lower():
                    yield f"{self._what} can never match {text}: `{match[1]}` is in lower case"

    def value(self, call: ToolCall, now: datetime, **variables: Any) -> Any:
        """Raises `PluginError` if it cannot be evaluated, as when it reads a missing key."""
        # The runtime converts all that it is given, which for large values takes long.
        data = {
            name: self._needed(name, v) for name, v in {"params": call.params, **variables}.items()
        }
        for name, values in (*data.items(), ("attrs", call.attrs)):
            if values and _has_nul(values):  # the runtime ends a string there, and misses the rest
                raise self._failure(f"the {name} hold a NUL character")
        # A default of null means "not given", as `has` and `orValue` should see it.
        given = {
            k: v for k, v in data["params"].items() if v is not None or k not in call.defaulted
        }
        if len(given) < len(data["params"]):
            with suppress(PluginError):  # unless the expression asks for the null itself
                return self._evaluate(call, data | {"params": given}, now)
        return self._evaluate(call, data, now)

    def _needed(self, name: str, value: Any) -> Any:
        if (fields := self._fields.get(name)) is None or not (
            isinstance(value, dict) or not fields
        ):
            return value
        return {field: value[field] for field in fields if field in value}

    def _evaluate(self, call: ToolCall, values: dict[str, Any], now: datetime) -> Any:
        data = {
            "tool": call.tool.casefold(),  # as for the globs, a change of case must not slip past
            "attrs": call.attrs,
            "session_key": call.session_key,
            "principal": call.principal,
            "call_id": call.call_id,
            "now": now,
            **values,
        }
        try:
            result = self._expression.eval(data=data)
        except RuntimeError as error:
            raise self._failure(error) from None
        with suppress(RuntimeError):  # the runtime cannot hand out an optional
            # An error comes back as a value, whose text would count as true.
            if result.type() == self._types.ERROR:
                raise self._failure(result.value())
            return self._plain(result)
        raise self._failure("it gave no plain value; end an optional with `orValue`")

    def _plain(self, result: Any) -> Any:
        return result.plain_value()

    def _failure(self, problem: object) -> PluginError:
        return PluginError(f"{self._what} failed: {problem}", code="rule_error")


class Condition(Expression):
    """An expression that is true or false. Errors call it "the `when` of `name`"."""

    def __init__(self, source: str, name: str, variables: Sequence[str] = ()) -> None:
        super().__init__(source, f"the `when` of {name}", variables)
        if (returned := self._expression.return_type()) not in (self._types.BOOL, self._types.DYN):
            message = f"{self._what} gives {returned.name().lower()}, not true or false"
            raise ConfigError(message, code="invalid_settings")
        per_call = "|".join(("params", "call_id", "now", *variables))
        self.is_about_the_caller = not re.search(rf"\b(?:{per_call})\b", source)
        """Whether it gives the same answer for every call of one tool by one caller."""

    def holds(self, call: ToolCall, now: datetime, **variables: Any) -> bool:
        """Raises `PluginError` if it cannot be evaluated, as when it reads a missing key."""
        return bool(self.value(call, now, **variables))

    def _plain(self, result: Any) -> Any:
        if result.type() != self._types.BOOL:
            raise self._failure(f"it gave {result.type().name().lower()}, not true or false")
        return result.value()


def _compile(source: str, what: str, more: Sequence[str]) -> tuple[Any, Any]:
    """The expression, and the runtime's names for types."""
    try:
        from cel_expr_python import cel  # type: ignore[import-untyped]
        from cel_expr_python.ext import ext_optional, ext_strings  # type: ignore[import-untyped]
    except ImportError:
        raise MissingExtraError.of("rules", what) from None

    kind, text = cel.Type, cel.Type.STRING
    variables = {
        "tool": text,
        "params": kind.Map(text, kind.DYN),
        "attrs": kind.Map(text, kind.DYN),
        "session_key": text,
        "principal": kind.DYN,
        "call_id": kind.DYN,
        "now": kind.TIMESTAMP,
        **dict.fromkeys(more, kind.DYN),
    }
    functions = [
        cel.FunctionDecl("urlHost", [cel.Overload("url_host", text, [text], impl=url_host)]),
        cel.FunctionDecl(
            "inFolder", [cel.Overload("in_folder", kind.BOOL, [text, text], impl=in_folder)]
        ),
    ]
    extensions = [ext_strings.ExtStrings(), ext_optional.ExtOptional()]
    try:
        environment = cel.NewEnv(variables=variables, extensions=extensions, functions=functions)
        return environment.compile(source), kind
    except RuntimeError as error:
        problem = str(error).partition("\n")[0].rpartition("<input>:")[2]
        if "undeclared reference" in problem:
            problem = problem.removesuffix(" (in container '')")
            problem += f"; a param is `params.NAME`, and the variables are: {', '.join(variables)}"
        message = f"{what} does not compile: {problem}"
        raise ConfigError(message, code="invalid_settings") from None


def _fields_named(source: str, variable: str, skipping: str = "(?!)") -> set[str] | None:
    found = re.finditer(rf"\b({variable})\b{_FIELD}|{skipping}", source)
    names = {match[2] or match[4] for match in found if match[1]}
    return None if None in names else names


def _has_nul(value: object) -> bool:
    data = msgspec.json.encode(value)
    return b"\\u0000" in data and _NUL.search(data) is not None
