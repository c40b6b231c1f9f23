"""What the parts of a result are: JSON in a text, an image, or a value under a secret's name."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from plugward.plugins.mask._finders import SECRET

PAYLOADS = ("data", "blob", "base64")
"""The keys under which frameworks put an image or a sound."""
DATA_URL = re.compile(r"data:(?:image|audio|video)/[\w.+-]+;base64,[A-Za-z0-9+/=]*")

_MEDIA = ("image", "audio", "video", "base64")
_TYPE_KEYS = ("type", "mimeType", "mime_type", "media_type")
_LONG_BASE64 = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{1000,}")
_BASE64 = re.compile(r"[A-Za-z0-9+/_\r\n-]{40,}=*\s*")


def parsed(text: str) -> Any:
    """In JSON text a secret can hide behind an escape, and a cover can break the syntax."""
    if text.lstrip()[:1] in ("{", "[") and text.rstrip()[-1] in "}]":
        with suppress(ValueError, RecursionError):
            return json.loads(text, object_pairs_hook=_with_every_value)
    return None


def _with_every_value(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The model reads both values of a key that is given twice, so neither may be dropped."""
    if len(entries := dict(pairs)) == len(pairs):
        return entries
    values: dict[str, list[Any]] = {}
    for key, item in pairs:
        values.setdefault(key, []).append(item)
    return {key: own if own[1:] else own[0] for key, own in values.items()}


def dumped(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def decoded(data: bytes | bytearray) -> str | None:
    """`None` for an image, say. Text in an older encoding has no NUL, and keeps its bytes."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None if 0 in data else data.decode(errors="surrogateescape")


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def spelt(key: object) -> str:
    return key.decode(errors="replace") if isinstance(key, bytes) else str(key)


def media_in(holder: dict[Any, Any]) -> list[str]:
    """Its keys that hold an image, a sound or a binary file, in which a finding would be chance."""
    kinds = (kind for kind in map(holder.get, _TYPE_KEYS) if isinstance(kind, str))
    is_media = any(kind.partition("/")[0] in _MEDIA for kind in kinds)
    return [
        key
        for key in PAYLOADS
        if (isinstance(value := holder.get(key), bytes) and decoded(value) is None)
        or (is_media and isinstance(value, str) and _BASE64.fullmatch(value))
    ]


def without_media(shown: str) -> str:
    return _LONG_BASE64.sub("", shown)


def secret_places(items: Any, is_secret: Callable[[str], bool]) -> list[int]:
    """As in `["Cookie", x]`, and in a named tuple."""
    places = [n for n, name in enumerate(getattr(items, "_fields", ())) if is_secret(name)]
    if len(items) != 2 or not isinstance(items[0], str | bytes):
        return places
    name = spelt(items[0])  # a sentence is none, though it may end in "password"
    return [*places, 1] if " " not in name and is_secret(name) else places


def all_secret(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: all_secret(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(all_secret, value))
    return value if value is None or isinstance(value, bool) or value == "" else SECRET


def rename(holder: dict[Any, Any], names: dict[Any, str]) -> None:
    """Keys that become equal are numbered, so that no entry is lost."""
    if holder.keys().isdisjoint(names):
        return
    entries = list(holder.items())
    holder.clear()
    for number, (key, item) in enumerate(entries, 1):
        name = names.get(key, key)
        while name in holder:
            name = f"{name} {number}"
        holder[name] = item
