"""Reading a call's params as a tool with a given JSON schema would read them. No I/O.

Tools turn `"true"` into `True` and fill in defaults, after the policies have had their look. So the
same is done here first, and a value that a tool could read in some other way is refused. Only types
matter for that: ranges and patterns are left to the tool.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any
from urllib.parse import unquote
from uuid import UUID

import msgspec

from plugward.sdk import InvalidValueError

Json = dict[str, Any]

_TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "string": (str,),
    "array": (list,),
    "object": (dict,),
}
_MAX_HOPS = 32  # references and unions for one value, since a schema may refer to itself


def as_judged(params: Json, schema: Json, *, convert: bool = True) -> Json:
    """The values that the tool gets: with its defaults, and decimals as numbers."""
    return _Reader(schema, judging=True).params(params, convert)


def as_sent(params: Json, schema: Json) -> Json:
    """The params with nothing left for the tool to convert."""
    return _Reader(schema, judging=False).params(params, convert=True)


def unquoted(params: Json, schema: Json) -> Json:
    """Python's MCP servers read a param's text as JSON, unless it is declared a plain string."""
    reader, result = _Reader(schema, judging=False), dict(params)
    declared = _mapping(schema.get("properties"))
    for name in params.keys() & declared.keys():
        if isinstance(params[name], str) and _mapping(declared[name]).get("type") != "string":
            with suppress(ValueError, RecursionError, _UnfitError):
                if not isinstance(value := json.loads(params[name]), str | int | float):
                    reader.read(value, declared[name], convert=True)
                    result[name] = value
    return result


def as_number(amount: Decimal) -> int | float | str:
    """A JSON number, or text if no number would keep every digit. Guards refuse such text."""
    if amount.is_finite() and abs(amount.adjusted()) < 64:
        if amount == amount.to_integral_value():
            return int(amount)
        if Decimal(repr(float(amount))) == amount:
            return float(amount)
    return str(amount)


class _UnfitError(Exception):
    def __init__(self, problem: str) -> None:
        self.problem, self.path = problem, ""


class _Reader:
    def __init__(self, root: Json, *, judging: bool) -> None:
        self._root, self._judging = root, judging
        self._tried: dict[tuple[int, int, bool], tuple[object, list[Any]]] = {}

    def params(self, params: Json, convert: bool) -> Json:
        try:
            result: Json = self.read(params, self._root, convert)
        except _UnfitError as unfit:
            raise InvalidValueError(f"`params{unfit.path}` {unfit.problem}") from None
        return result

    def read(self, value: Any, schema: Any, convert: bool, hops: int = 0) -> Any:
        if schema is False:
            raise _UnfitError("is not something that the tool takes")
        if not isinstance(schema, dict):
            return value
        if hops > _MAX_HOPS:
            raise _UnfitError("has a schema that refers to itself")
        if "$ref" in schema:
            value = self.read(value, self._resolve(schema["$ref"]), convert, hops + 1)
        for part in _items(schema.get("allOf")):
            value = self.read(value, part, convert, hops + 1)
        if self._is_decimal(schema) and isinstance(value, str) and self._judging:
            with suppress(InvalidOperation):
                return as_number(Decimal(value))
        if choices := _items(schema.get("anyOf")) or _items(schema.get("oneOf")):
            value = self._choose(value, choices, convert, hops + 1)
        if not (self._judging and schema.get("format") == "decimal" and _is(value, "number")):
            value = _typed(value, schema, convert)
        if isinstance(value, dict):
            return self._object(value, schema, convert)
        return self._array(value, schema, convert) if isinstance(value, list) else value

    def _resolve(self, reference: object) -> Any:
        """A reference to anywhere else is not fetched, and says nothing."""
        target: Any = self._root if isinstance(reference, str) and reference[:1] == "#" else None
        for step in unquote(str(reference)).split("/")[1:]:
            steps = {str(index): item for index, item in enumerate(_items(target))}
            target = (steps or _mapping(target)).get(step.replace("~1", "/").replace("~0", "~"))
        return target

    def _is_decimal(self, schema: Json) -> bool:
        """msgspec names the format, and pydantic offers a number or a string."""
        kinds = [_mapping(choice).get("type") for choice in _items(schema.get("anyOf"))]
        return schema.get("format") == "decimal" or kinds in (
            ["number", "string"],
            ["number", "string", "null"],
        )

    def _choose(self, value: Any, choices: list[Any], convert: bool, hops: int) -> Any:
        if exact := self._readings(value, choices, False, hops):
            # Where it fits several, nobody can tell whose defaults the tool will take.
            return exact[0] if all(reading == exact[0] for reading in exact) else value
        if convert and (converted := self._readings(value, choices, True, hops)):
            return converted[0]
        raise _UnfitError("fits none of the forms that the tool takes")

    def _readings(self, value: Any, choices: list[Any], convert: bool, hops: int) -> list[Any]:
        """Remembered, or unions within unions would take exponential time."""
        if (key := (id(value), id(choices), convert)) in self._tried:
            return self._tried[key][1]
        readings = []
        for choice in choices:
            with suppress(_UnfitError):
                readings.append(self.read(value, choice, convert, hops))
        if isinstance(value, dict | list) or hops > 2:
            self._tried[key] = value, readings  # holding the value keeps its id from being reused
        return readings

    def _object(self, value: Json, schema: Json, convert: bool) -> Json:
        declared, required = _mapping(schema.get("properties")), _items(schema.get("required"))
        others = None if "patternProperties" in schema else schema.get("additionalProperties")
        result = {}
        for key, item in value.items():
            try:
                if key not in declared:
                    _refuse_lookalike(key, declared)
                result[key] = self.read(item, declared.get(key, others), convert)
            except _UnfitError as unfit:
                if item is None and convert and key in declared and key not in required:
                    continue  # models write null for what they leave out
                unfit.path = f".{key}{unfit.path}"
                raise
        defaults = {
            key: part for key, part in declared.items() if "default" in _mapping(part)
        }.items()
        for key, part in defaults if self._judging else ():
            if key not in result:
                result[key] = self._default(part)
        for key in required:
            if isinstance(key, str) and key not in result and key not in dict(defaults):
                raise _UnfitError(f"lacks {key!r}")
        return result

    def _default(self, schema: Json) -> Any:
        try:
            return self.read(schema["default"], schema, convert=False)
        except (_UnfitError, RecursionError):  # such as null for a string
            return schema["default"]

    def _array(self, value: list[Any], schema: Json, convert: bool) -> list[Any]:
        rest = schema.get("items")
        first = _items(schema.get("prefixItems")) or _items(rest)
        result = []
        for index, item in enumerate(value):
            try:
                result.append(
                    self.read(item, first[index] if index < len(first) else rest, convert)
                )
            except _UnfitError as unfit:
                unfit.path = f"[{index}]{unfit.path}"
                raise
        return result


def _typed(value: Any, schema: Json, convert: bool) -> Any:
    options = [schema["const"]] if "const" in schema else _items(schema.get("enum"))
    named = schema.get("type")
    kinds = [k for k in _items(named) or [named] if isinstance(k, str) and k in _TYPES]
    kinds = kinds or [kind for kind in _TYPES if any(_is(option, kind) for option in options)]
    if value is None and schema.get("nullable") is True:
        return None
    if kinds and not any(_is(value, kind) for kind in kinds):
        value = _converted(value, kinds if convert else [], " or ".join(kinds))
    if options and value not in options:
        raise _UnfitError(f"must be one of {json.dumps(options[:20])}")
    if schema.get("format") == "uuid" and isinstance(value, str):
        with suppress(ValueError):
            return str(UUID(value))
    return value


def _converted(value: Any, kinds: list[str], wanted: str) -> Any:
    for kind in kinds:
        with suppress(ValueError, RecursionError, msgspec.ValidationError):
            if kind in ("boolean", "integer", "number"):
                return msgspec.convert(value, _TYPES[kind][-1], strict=False)
            if kind == "string" and _is(value, "number"):
                return json.dumps(value)
            if isinstance(value, str) and _is(parsed := json.loads(value), kind):
                return parsed
    raise _UnfitError(f"must be of the type {wanted}")


def _refuse_lookalike(key: str, declared: Mapping[str, Any]) -> None:
    """Some decoders, such as Go's, ignore the case of a key."""
    for name in declared:
        if name.casefold() == key.casefold():
            raise _UnfitError(f"must be spelt {name!r}")


def _is(value: object, kind: str) -> bool:
    return type(value) in _TYPES[kind]


def _mapping(part: object) -> Json:
    """A server's schema may be malformed anywhere."""
    return part if isinstance(part, dict) else {}


def _items(part: object) -> list[Any]:
    return part if isinstance(part, list) else []
