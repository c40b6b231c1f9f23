"""What pydantic makes of a call's arguments, as JSON values for the policies.

pydantic's own dump will not do: it leaves out excluded fields, masks secrets, renames keys, and
writes a `Decimal` as text.
"""

import dataclasses
import inspect
import math
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from itertools import chain, repeat
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, RootModel, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined, to_jsonable_python

from plugward._schemas import as_number
from plugward.adapters._arguments import Json, Reader
from plugward.sdk import InvalidValueError

_ABSENT: Any = object()
_FOR_THE_MODEL = ("ToolError", "ToolException")  # the frameworks' errors whose text is no secret


def by_model(model: type[BaseModel], injected: Json | None = None) -> Reader:
    """For a tool whose arguments are validated with `model`, together with `injected` ones."""

    def read(given: Json) -> tuple[Json, Json]:
        with refusing():
            validated = model.model_validate(given | (injected or {}), strict=False)
        values, made = _fields(validated)
        shown = {key: value for key, value in values.items() if key not in (injected or ())}
        return plain_params(shown, given, made), given

    return read


@lru_cache(maxsize=1024)
def by_signature(function: Callable[..., Any]) -> Reader:
    """For a tool whose arguments pydantic validates against the function's annotations."""
    annotated = function.func if isinstance(function, partial) else function
    hints = get_type_hints(annotated, include_extras=True)
    fields: dict[str, Any] = {}
    for number, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        annotation = hints.get(name, Any)
        default = PydanticUndefined if parameter.default is parameter.empty else parameter.default
        # A parameter's name need not be one that a model may have, so each goes by an alias.
        alias = FieldInfo.from_annotated_attribute(annotation, default).validation_alias or name
        field = Annotated[annotation, Field(validation_alias=alias)]  # type: ignore[valid-type]
        fields[f"f{number}"] = field if default is PydanticUndefined else (field, default)
    config = ConfigDict(arbitrary_types_allowed=True)
    return by_model(create_model("Arguments", __config__=config, **fields))


@contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        problems = (
            f"`{'.'.join(map(str, ('params', *problem['loc'])))}`: {problem['msg']}"
            for problem in error.errors()[:5]
        )
        raise InvalidValueError("; ".join(problems)) from None
    except Exception as error:
        kind = type(error).__name__
        text = f": {error}" if kind in _FOR_THE_MODEL else ""
        raise InvalidValueError(f"the tool's validator raised {kind}{text}") from error


def plain_params(
    values: Mapping[Any, Any], given: Any, made: Collection[str] = (), *, reveal: bool = True
) -> Json:
    """`given` is what the caller wrote for `values`, and `made` are those from a default factory.

    A single value from a factory is left out. It is likely an id or a time, which the tool would
    get anew, and which would keep an approval from matching. What JSON cannot hold, such as an
    object that a validator fetched, stays as it was given.
    """
    params = {}
    for key, value in zip(to_jsonable_python(dict.fromkeys(values)), values.values(), strict=True):
        written = given.get(key, _ABSENT) if isinstance(given, dict) else _ABSENT
        try:
            json = _plain(value, written, reveal)
        except ValueError:
            json = written
        is_fresh = key in made and written is _ABSENT and type(json) in (str, int, float)
        if json is not _ABSENT and not is_fresh:
            params[key] = json
    return params


def _plain(value: Any, given: Any, reveal: bool) -> Any:
    if isinstance(value, Iterator) or (type(value) is float and not math.isfinite(value)):
        raise ValueError("it is not JSON, or reading it would use it up")
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Decimal):
        return as_number(value)
    if isinstance(value, Enum | RootModel):
        return _plain(value.value if isinstance(value, Enum) else value.root, given, reveal)
    if isinstance(value, list | tuple | deque | set | frozenset):
        written = chain(given if isinstance(given, list) else (), repeat(_ABSENT))
        items = [_plain(item, next(written), reveal) for item in value]
        # A set's order differs between processes, and an approval is bound to the params.
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else items
    if isinstance(value, Mapping | BaseModel) or dataclasses.is_dataclass(value):
        values, made = _fields(value)
        return plain_params(values, given, made, reveal=reveal)
    if reveal and given is not _ABSENT and hasattr(value, "get_secret_value"):
        return _plain(value.get_secret_value(), given, reveal)
    return to_jsonable_python(value)


def _fields(value: Any) -> tuple[Mapping[Any, Any], list[str]]:
    """Its values under the names that the tool's schema shows, and those from a factory."""
    if isinstance(value, Mapping):
        return value, []
    if not isinstance(value, BaseModel):
        own = dataclasses.fields(value)
        made = [field.name for field in own if field.default_factory is not dataclasses.MISSING]
        return {field.name: getattr(value, field.name, None) for field in own}, made
    values, made = dict(value.model_extra or {}), []
    for name, field in type(value).model_fields.items():
        aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
        shown = next((alias for alias in aliases if isinstance(alias, str)), name)
        values[shown] = vars(value).get(name)
        if field.default_factory is not None and name not in value.model_fields_set:
            made.append(shown)
    return values, made
