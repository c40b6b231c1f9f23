"""What pydantic makes of a call's arguments, as JSON values for the policies.

pydantic's own dump will not do: it leaves out excluded fields, masks secrets, renames keys, and
writes a `Decimal` as text.
"""

import dataclasses
import inspect
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, RootModel, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from plugward._schemas import as_number
from plugward.adapters._arguments import Json, Reader
from plugward.sdk import InvalidValueError


def by_model(model: type[BaseModel], hidden: Collection[str] = ()) -> Reader:
    """For a tool whose arguments are validated with `model`. `hidden` fields are injected."""

    def read(given: Json) -> tuple[Json, Json]:
        with refusing():
            validated = model.model_validate(given, strict=False)
        values = _fields(validated)
        shown = {key: values[key] for key in values if key in given or key not in hidden}
        return plain_params(shown, given), given

    return read


@lru_cache(maxsize=1024)
def by_signature(function: Callable[..., Any]) -> Reader:
    """For a tool whose arguments pydantic validates against the function's annotations."""
    hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    for number, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        annotation = hints.get(name, Any)
        default: Any = ... if parameter.default is parameter.empty else parameter.default
        # A parameter's name need not be one that a model may have, so each goes by an alias.
        alias = FieldInfo.from_annotated_attribute(annotation, default).validation_alias or name
        fields[f"f{number}"] = Annotated[annotation, Field(validation_alias=alias)], default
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


def plain_params(values: Mapping[str, Any], given: Json, *, reveal: bool = True) -> Json:
    """A value that JSON cannot hold, such as an object that a validator fetched, stays as given."""
    params = {}
    for key, value in values.items():
        if key in given:
            params[key] = given[key]
        with suppress(ValueError):
            params[key] = plain(value, reveal=reveal)
    return params


def plain(value: Any, *, reveal: bool = True) -> Any:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Decimal):
        return as_number(value)
    if isinstance(value, Iterator):
        raise ValueError("reading it would use it up")
    if isinstance(value, list | tuple | deque | set | frozenset):
        items = [plain(item, reveal=reveal) for item in value]
        # A set's order differs between processes, and an approval is bound to the params.
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else items
    if isinstance(value, Mapping):
        keys = to_jsonable_python(dict.fromkeys(value))
        return dict(zip(keys, plain(list(value.values()), reveal=reveal), strict=True))
    inner = _unwrapped(value, reveal)
    return to_jsonable_python(value) if inner is value else plain(inner, reveal=reveal)


def _unwrapped(value: Any, reveal: bool) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, RootModel):
        return value.root
    if isinstance(value, BaseModel):
        return _fields(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return value.get_secret_value() if reveal and hasattr(value, "get_secret_value") else value


def _fields(model: BaseModel) -> Json:
    """Under the names that the tool's schema shows.

    A default that is new on each call, such as a random id, is left out: the tool gets another.
    """
    values, given = dict(model), model.model_fields_set
    result = dict(model.model_extra or {})
    for name, field in type(model).model_fields.items():
        if name not in given and field.default_factory is not None:
            again = field.get_default(call_default_factory=True, validated_data=values)
            if again != values[name]:
                continue
        result[_shown_name(name, field)] = values[name]
    return result


def _shown_name(name: str, field: FieldInfo) -> str:
    aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
    return next((alias for alias in aliases if isinstance(alias, str)), name)
