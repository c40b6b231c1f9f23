"""Reading a call's params as a tool with a given JSON schema would read them. No I/O.

Tools turn `"true"` into `True` and fill in defaults, after the policies have had their look. So the
same is done here first, and a value that a tool could read in some other way is refused. Only types
matter for that: ranges and patterns are left to the tool.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import partial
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
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_MAX_HOPS = 32  # references and unions for one value, since a schema may refer to itself


def as_judged(params: Json, schema: Json, *, convert: bool = True) -> Json:
    """The values that the tool gets: with its defaults, and decimals as numbers."""
    return _Reader(schema, judging=True).params(params, convert)


def as_sent(params: Json, schema: Json) -> Json:
    """The params with nothing left for the tool to convert."""
    return _Reader(schema, judging=False).params(params, convert=True)


def unquoted(params: Json, schema: Json) -> Json:
    """Python's MCP servers read a text as JSON, if its param could be a list or an object."""
    reader, result = _Reader(schema, judging=False), dict(params)
    declared = _mapping(schema.get("properties"))
    for name in params.keys() & declared.keys():
        with suppress(TypeError, ValueError, RecursionError):
            value, fits = json.loads(params[name]), partial(reader.fits, declared[name])
            if value is None:  # older ones, which give each param a title, do so for any union
                is_parsed = fits([]) or fits({}) or "title" in declared[name]
            else:
                is_parsed = isinstance(value, list | dict)
            if is_parsed and fits(value):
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

    def fits(self, schema: Any, value: Any) -> bool:
        with suppress(_UnfitError):
            self.read(value, schema, convert=True)
            return True
        return False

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
        if isinstance(value, str) and self._judging and schema.get("format") == "decimal":
            with suppress(InvalidOperation):
                return as_number(Decimal(value))
        if isinstance(value, str) and convert and _may_be_decimal(schema):
            value = _number_if_it_is_one(value)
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
            if not self._lacks_a_key(value, choice):
                with suppress(_UnfitError):
                    readings.append(self.read(value, choice, convert, hops))
        if isinstance(value, dict | list) or hops > 2:
            self._tried[key] = value, readings  # holding the value keeps its id from being reused
        return readings

    def _lacks_a_key(self, value: Any, choice: Any) -> bool:
        """That tells the members of a union apart. Elsewhere it is left to the tool to refuse."""
        schema = _mapping(self._resolve(_mapping(choice).get("$ref"))) | _mapping(choice)
        required = (key for key in _items(schema.get("required")) if isinstance(key, str))
        return isinstance(value, dict) and any(key not in value for key in required)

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
                    # Models write null for what they leave out, and some tools clear a field on it.
                    result |= {} if "default" in _mapping(declared[key]) else {key: None}
                    continue
                unfit.path = f".{key}{unfit.path}"
                raise
        for key, part in declared.items() if self._judging else ():
            if key not in result and "default" in _mapping(part):
                with suppress(ValueError):
                    json.dumps(part["default"], allow_nan=False)
                    result[key] = self._default(part)
        return result

    def _default(self, schema: Json) -> Any:
        try:
            return self.read(schema["default"], schema, convert=True)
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


def _may_be_decimal(schema: Json) -> bool:
    """pydantic's schema for a `Decimal`, which it also gives to `float | str`."""
    kinds = [_mapping(choice).get("type") for choice in _items(schema.get("anyOf"))]
    return kinds in (["number", "string"], ["number", "string", "null"])


def _number_if_it_is_one(text: str) -> Any:
    try:
        amount = Decimal(text)
    except InvalidOperation:
        return text
    if not _PLAIN_NUMBER.fullmatch(text):
        raise _UnfitError("could be read as a number or as text; write it as a plain number")
    return as_number(amount)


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
    """Go's decoder ignores the case of a key, and pydantic may take `dry_run` for `dryRun`."""

    def bare(name: str) -> str:
        return name.casefold().replace("_", "").replace("-", "")

    for name in declared:
        if bare(name) == bare(key):
            raise _UnfitError(f"must be spelt {name!r}")


def _is(value: object, kind: str) -> bool:
    return type(value) in _TYPES[kind]


def _mapping(part: object) -> Json:
    """A server's schema may be malformed anywhere."""
    return part if isinstance(part, dict) else {}


def _items(part: object) -> list[Any]:
    return part if isinstance(part, list) else []
