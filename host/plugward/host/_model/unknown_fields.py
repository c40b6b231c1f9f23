"""Keeping the fields that a later release has added to a record. No I/O.

Decoding drops them, so writing the record back would lose them. What was dropped is exactly what
the stored JSON has and its round trip through our type has not.
"""

from typing import Any

import msgspec
from msgspec import Raw

from plugward.host._model.layout import encode

_OBJECT, _ARRAY = msgspec.json.Decoder(dict[str, Raw]), msgspec.json.Decoder(list[Raw])


class _AllKnown(bytes):
    """JSON that came from our own type alone. While it stays in memory, it needs no round trip."""

    __slots__ = ()


def carry_over(stored: bytes, type: Any, new: bytes) -> bytes:
    """`new`, with whatever `stored` holds that `type` does not know."""
    if isinstance(stored, _AllKnown):
        return _AllKnown(new)
    known = encode(msgspec.json.decode(stored, type=type))
    return _AllKnown(new) if known == stored else _merge(stored, known, new)


def _merge(stored: bytes, known: bytes, new: bytes) -> bytes:
    if known == stored:
        return new
    if known == new:
        return stored
    match known[:1] + new[:1]:
        case b"{{":
            return encode(_objects(*map(_OBJECT.decode, (stored, known, new))))
        case b"[[":
            return encode(_arrays(*map(_ARRAY.decode, (stored, known, new))))
    return new


def _objects(stored: dict[str, Raw], known: dict[str, Raw], new: dict[str, Raw]) -> dict[str, Raw]:
    merged = {name: json for name, json in stored.items() if name not in known} | new
    for name in stored.keys() & known.keys() & new.keys():
        merged[name] = Raw(_merge(bytes(stored[name]), bytes(known[name]), bytes(new[name])))
    return merged


def _arrays(stored: list[Raw], known: list[Raw], new: list[Raw]) -> list[Raw]:
    if len(stored) > len(known):  # a struct that is kept as an array, with more fields at its end
        return [*new, *stored[len(new) :]]
    # In a list, items come and go. One that is still there keeps what it had.
    originals = dict(zip(map(bytes, known), stored, strict=False))
    return [originals.get(bytes(item), item) for item in new]
