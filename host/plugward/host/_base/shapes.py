"""Fitting what a person wrote to a declared type, with errors that name the key."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from plugward.sdk import InvalidValueError
from plugward.sdk.text import did_you_mean

_WITH_FIELDS = (inspect.StructType, inspect.DataclassType, inspect.TypedDictType)


class UnknownKeyError(InvalidValueError):
    """`path` leads to the key, and `has_guess` says whether a known key is spelt much like it."""

    path = ""
    has_guess = False


def fit(data: object, type: Any, what: str, *, folder: Path | None = None) -> Any:
    """Convert `data` to `type`. A relative `Path` in it starts at `folder`."""

    def to_path(wanted: Any, text: object) -> Path:
        if wanted is not Path or not isinstance(text, str | Path):
            raise TypeError(f"Expected `{wanted.__name__}`")
        if isinstance(text, str) and not text.strip():
            raise ValueError("the path is blank")
        return (folder or Path.cwd()) / Path(text).expanduser()

    refuse_unknown_keys(data, type, what)
    try:
        return msgspec.convert(data, type, dec_hook=to_path)
    except msgspec.ValidationError as error:
        raise InvalidValueError(_about(what, f"{error}{_advice(str(error), type)}")) from None


def _advice(error: str, type: Any) -> str:
    """What would have fitted, which msgspec does not say: the choices, or the description."""
    shapes = list(_members(inspect.type_info(type)))
    _, at, path = error.rpartition(" - at `$")
    for name in re.findall(r"\.([^.\[`]+)|\[[^\]]*\]", path if at else ""):
        shapes = [m for shape in shapes for inner in _inside(shape, name) for m in _members(inner)]
    for shape in shapes:
        if isinstance(shape, inspect.LiteralType):
            return f" (the choices are: {', '.join(map(str, shape.values))})"
        if isinstance(shape, inspect.EnumType):
            return f" (the choices are: {', '.join(str(choice.value) for choice in shape.cls)})"
        if isinstance(shape, inspect.Metadata) and "description" in (shape.extra_json_schema or {}):
            return f" ({(shape.extra_json_schema or {})['description']})"
    return ""


def _members(shape: inspect.Type) -> Iterator[inspect.Type]:
    yield shape
    if isinstance(shape, inspect.Metadata):
        yield from _members(shape.type)
    for member in shape.types if isinstance(shape, inspect.UnionType) else ():
        yield from _members(member)


def _inside(shape: inspect.Type, name: str) -> list[inspect.Type]:
    """The type of the field `name`, or without a name that of the items."""
    if name:
        return [field.type for field in getattr(shape, "fields", ()) if field.encode_name == name]
    return [getattr(shape, part) for part in ("item_type", "value_type") if hasattr(shape, part)]


def refuse_unknown_keys(data: object, type: Any, what: str) -> None:
    """msgspec would drop a misspelt key in silence, and with it the limit that it sets."""
    for path, key, known in _unknown_keys(data, inspect.type_info(type), ""):
        guess = did_you_mean(key, known)
        hint = guess or (f" (the keys are: {', '.join(known)})" if known else "")
        error = UnknownKeyError(_about(what, f"unknown key {path!r}{hint}"))
        error.path, error.has_guess = path, bool(guess)
        raise error


def _about(what: str, problem: str) -> str:
    return f"{what}: {problem}" if what else problem


def _unknown_keys(
    data: object, shape: inspect.Type, path: str
) -> Iterator[tuple[str, str, list[str]]]:
    """The path and name of each, with the keys that would have been right in its place."""
    if isinstance(shape, inspect.Metadata):
        yield from _unknown_keys(data, shape.type, path)
    elif isinstance(shape, inspect.UnionType):
        for member in shape.types:
            tag = getattr(member, "tag_field", None)
            if not tag or (
                isinstance(data, Mapping) and data.get(tag) == getattr(member, "tag", 0)
            ):
                yield from _unknown_keys(data, member, path)
    elif isinstance(shape, inspect.CollectionType) and isinstance(data, list | tuple):
        for index, item in enumerate(data):
            yield from _unknown_keys(item, shape.item_type, f"{path}[{index}]")
    elif isinstance(shape, (inspect.DictType, *_WITH_FIELDS)) and isinstance(data, Mapping):
        fields = {field.encode_name: field.type for field in getattr(shape, "fields", ())}
        for key, item in data.items():
            here = f"{path}.{key}" if path else str(key)
            if isinstance(shape, inspect.DictType):
                yield from _unknown_keys(item, shape.value_type, here)
            elif key in fields:
                yield from _unknown_keys(item, fields[key], here)
            elif key != getattr(shape, "tag_field", None):
                yield here, str(key), list(fields)


def has_numeric_keys(type: Any) -> bool:
    """Whether `type` holds a mapping whose keys would not be strings."""
    seen: dict[int, object] = {}
    pending: list[object] = [inspect.type_info(type)]
    while pending:
        node = pending.pop()
        if isinstance(node, inspect.DictType) and isinstance(
            node.key_type, inspect.IntType | inspect.FloatType
        ):
            return True
        if isinstance(node, tuple):
            pending.extend(node)
        elif isinstance(node, inspect.Type | inspect.Field) and id(node) not in seen:
            seen[id(node)] = node
            pending.extend(msgspec.structs.astuple(node))
    return False


def json_schema(type: Any, others: Callable[[Any], dict[str, Any]] | None = None) -> dict[str, Any]:
    """The JSON schema of `type`, with the object itself at the top, as agent frameworks want."""
    schema = msgspec.json.schema(type, schema_hook=others)
    if "$ref" not in schema:
        return schema
    reference, definitions = schema["$ref"], schema["$defs"]
    name = reference.rpartition("/")[2]
    top = dict(definitions[name])
    if msgspec.json.encode(reference) not in msgspec.json.encode(definitions):
        del definitions[name]
    return {**top, "$defs": definitions} if definitions else top
