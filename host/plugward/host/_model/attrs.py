"""A call's attributes: what the embedder's authentication says of the caller.

They are compared as text, by the dotted path of each value. The command line and a URL have only
text, and an erasure of the tenant `42` must not miss the calls that named it as a number.
"""

from collections.abc import Mapping
from typing import Any

from plugward.host._base import values
from plugward.host._base.values import Json
from plugward.sdk import InvalidValueError
from plugward.sdk.text import text_of

NO_ATTRS = Json(b"{}")


def freeze_attrs(attrs: object) -> Json:
    if attrs is None:
        return NO_ATTRS
    if not isinstance(attrs, Mapping):
        raise InvalidValueError(f"attrs must be a JSON object, not {type(attrs).__name__}")
    return Json(values.encode(dict(attrs), values.SMALL, "the attrs object")) if attrs else NO_ATTRS


def by_path(attrs: Mapping[str, Any]) -> dict[str, str]:
    """`{"org": {"id": 7}}` gives `{"org.id": "7"}`."""
    found: dict[str, str] = {}
    for name, value in attrs.items():
        if isinstance(value, dict) and value:
            found |= {f"{name}.{path}": text for path, text in by_path(value).items()}
        else:
            found[name] = text_of(value)
    return found


def wanted_attrs(attrs: object) -> dict[str, str]:
    """What a search or an erasure was given, ready for `has_all`."""
    return by_path(freeze_attrs(attrs).shared())


def has_all(attrs: Mapping[str, Any], wanted: Mapping[str, str]) -> bool:
    return wanted.items() <= by_path(attrs).items()
