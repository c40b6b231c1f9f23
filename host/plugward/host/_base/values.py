"""The limits on values and names, and encoding within them."""

import gc
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from plugward.sdk import InvalidValueError, UsageError

MAX_NAME_BYTES = 1024
LARGE = 2**18
"""Bytes of JSON beyond which a value is handled in steps, so as not to hold up other calls."""

_NO_LIMIT = 2**62
_CONTAINERS = frozenset((dict, list, tuple))
_JSON_TYPES: tuple[type, ...] = (str, int, float, type(None), *_CONTAINERS)
_RUN = 512  # items that a walk tries to pass over at once

_ENCODING_ERRORS = msgspec.MsgspecError, TypeError, ValueError, OverflowError, RecursionError

_encode = msgspec.json.Encoder().encode
ANY = msgspec.json.Decoder()


class Limits(NamedTuple):
    size: int
    depth: int
    nodes: int = _NO_LIMIT
    keys: int = _NO_LIMIT
    characters: int = _NO_LIMIT


STATE = Limits(size=262_144, depth=32, nodes=4096, keys=512, characters=65_536)
PARAMS = Limits(size=16 * 2**20, depth=64)
SMALL = Limits(size=4096, depth=8)
"""For a call's attrs, and for a memo."""


class Json:
    """Valid JSON text, decoded at most once for all who only read it."""

    __slots__ = ("_value", "large", "text")

    def __init__(self, text: bytes | msgspec.Raw, decoded: Any = None) -> None:
        self.text, self.large, self._value = text, len(text) > LARGE, decoded

    def copy(self) -> Any:
        return ANY.decode(self.text)

    def shared(self) -> Any:
        """Never change it, and never hand it to code that might."""
        if self._value is None:
            self._value = self.copy()
        return self._value


def encode(value: object, limits: Limits, what: str) -> bytes:
    return round_trip(value, limits, what, None)[0]


def round_trip(
    value: object, limits: Limits, what: str, decoder: msgspec.json.Decoder[Any] | None
) -> tuple[bytes, Any]:
    """Return `value` as JSON and as `decoder` reads that back, or say what is wrong with it.

    msgspec quietly turns NaN into null and integer keys into strings. A round trip shows that far
    faster than a walk in Python, so the walk runs only when something looks wrong. Without a
    `decoder` no copy is wanted, so a large value is checked in place instead of being decoded.
    """
    typed = decoder is not None and decoder.type is not Any
    try:
        data = _encode(value)
        if len(data) > limits.size:
            problem = f"is {len(data):,} bytes as JSON, over the limit of {limits.size:,}"
            raise InvalidValueError(f"{what} {problem}", code="over_limit")
        if decoder is None and len(data) > LARGE and limits.nodes == _NO_LIMIT:
            _Walk(limits, what, typed, encodes=True).visit(value)
            return data, None
        copy = (decoder or ANY).decode(data)
    except _ENCODING_ERRORS as error:
        _Walk(limits, what, typed, encodes=False).visit(value)
        raise InvalidValueError(f"{what} is not valid: {error}") from None
    same = copy == value
    if not same or _may_exceed(data, limits):
        _Walk(limits, what, typed, encodes=True).visit(value)
    return data if same else _encode(copy), copy


def _may_exceed(data: bytes, limits: Limits) -> bool:
    if len(data) <= 2 * limits.depth:  # each level takes two brackets
        return False
    containers = data.count(b"[") + data.count(b"{")
    if containers > limits.depth or len(data) > limits.characters:
        return True
    # Each key or node after a container's first takes a comma and at least one more byte.
    most = limits.keys if limits.keys < limits.nodes else limits.nodes
    return len(data) >= 2 * most and containers + data.count(b",") >= most


def _is_plain(values: list[Any], depth: int) -> bool:
    """Whether the values are all JSON, at most `depth` levels deep. In doubt it says no.

    This takes a whole level at a time, so that the loops over its nodes run in C.
    """
    for _ in range(depth + 1):
        kinds = set(map(type, values))
        if not all(issubclass(kind, _JSON_TYPES) for kind in kinds):
            return False
        if odd := kinds - _CONTAINERS - {str, int, float, bool, type(None)}:
            values = [_as_base_type(item) if type(item) in odd else item for item in values]
            kinds = set(map(type, values))
        if float in kinds and not all(map(math.isfinite, _only(float, values, kinds))):
            return False
        if dict in kinds:
            keys = set[object]().union(*_only(dict, values, kinds))
            if not all(issubclass(kind, str) for kind in set(map(type, keys))):
                return False
        if kinds.isdisjoint(_CONTAINERS) or not (values := gc.get_referents(*values)):
            return True
    return False


def _only(kind: type, values: list[Any], kinds: set[type]) -> list[Any]:
    return values if len(kinds) == 1 else [item for item in values if type(item) is kind]


def _as_base_type(value: Any) -> object:
    """For a subclass, such as a named tuple or an enum, which refers to more than its items."""
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, list | tuple):
        return list(value)
    return float(value) if isinstance(value, float) else None


class _Walk:
    """Finds the first place where a value breaks a rule."""

    def __init__(self, limits: Limits, what: str, typed: bool, *, encodes: bool) -> None:
        self.limits, self.what, self.typed = limits, what, typed
        self.encodes = encodes
        """Whether msgspec has already taken the whole value."""
        self.nodes = 0
        self.path: list[str | int] = []
        self.ancestors: set[int] = set()

    def visit(self, value: object) -> None:
        self.nodes += 1
        self.within(self.nodes, self.limits.nodes, "nodes")
        self.within(len(self.path), self.limits.depth, "levels of depth")
        if not isinstance(value, str | int | float | dict | list | tuple | None):
            value = self.plain(value)
        if isinstance(value, str):
            self.text(value)
        elif isinstance(value, float) and not math.isfinite(value):
            raise self.refusal(f"holds {value}, which JSON cannot carry")
        elif isinstance(value, dict | list | tuple):
            self.children(value)

    def children(self, parent: dict[Any, object] | list[object] | tuple[object, ...]) -> None:
        if id(parent) in self.ancestors:
            raise self.refusal("holds a cycle")
        self.ancestors.add(id(parent))
        if isinstance(parent, dict):
            self.within(len(parent), self.limits.keys, "keys in an object")
            for key in () if self.are_sound_keys(parent) else parent:
                if not isinstance(key, str):
                    raise self.refusal(f"has a key of type {type(key).__name__}, not a string")
                self.text(key)
        for step, child in self.suspects(parent):
            self.path.append(step)
            self.visit(child)
            self.path.pop()
        self.ancestors.remove(id(parent))

    def suspects(self, parent: Any) -> Iterator[tuple[str | int, object]]:
        """The children that must be visited. If nodes are not counted, most need not be."""
        is_dict = isinstance(parent, dict)
        children = list(parent.values()) if is_dict else parent
        steps = list(parent) if is_dict else range(len(parent))
        for start in range(0, len(children), _RUN):
            run = list(children[start : start + _RUN])
            if not self.is_sound(run):
                yield from zip(steps[start : start + _RUN], run, strict=True)

    def are_sound_keys(self, parent: dict[Any, object]) -> bool:
        return set(map(type, parent)) == {str} and self.is_sound(list(parent))

    def is_sound(self, run: list[object]) -> bool:
        if self.limits.nodes != _NO_LIMIT:
            return False
        try:
            if not self.encodes:
                _encode(run)  # which also rules out a cycle
        except _ENCODING_ERRORS:
            return False
        return _is_plain(run, self.limits.depth - len(self.path) - 1)

    def plain(self, value: object) -> object:
        try:
            if self.typed:
                return msgspec.to_builtins(value)
        except RecursionError:
            raise self.refusal("holds a cycle") from None
        except (TypeError, ValueError):
            pass
        raise self.refusal(f"holds a {type(value).__name__}, which is not JSON")

    def text(self, text: str) -> None:
        self.within(len(text), self.limits.characters, "characters in a string")
        if not text.isascii() and well_formed(text) != text:
            raise self.refusal("holds a lone surrogate, which is not valid Unicode")

    def within(self, count: int, limit: int, unit: str) -> None:
        if count > limit:
            raise self.refusal(f"is over the limit of {limit:,} {unit}", "over_limit")

    def refusal(self, problem: str, code: str | None = None) -> InvalidValueError:
        steps = (f"[{s}]" if isinstance(s, int) else f".{clip(s, 40)}" for s in self.path)
        return InvalidValueError(f"{self.what} {problem}, at ${''.join(steps)}", code=code)


def well_formed(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def clip(text: str, length: int) -> str:
    """`text`, made safe to encode and cut to about `length` characters."""
    return well_formed(text if len(text) <= length else text[:length] + "…")


def check_name(name: object, what: str, *, blank: bool = False) -> str:
    """Return `name` if every store can use it as part of a key."""
    if not isinstance(name, str):
        raise UsageError(f"{what} must be a string, not {type(name).__name__}")
    if not blank and not name.strip():
        raise UsageError(f"{what} is blank")
    if "\0" in name or (not name.isascii() and well_formed(name) != name):
        raise UsageError(f"{what} holds a NUL or a lone surrogate")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise UsageError(f"{what} is over the limit of {MAX_NAME_BYTES:,} bytes", code="over_limit")
    return name if type(name) is str else str.__str__(name)


def check_seconds(seconds: object, what: str, most: float = 366 * 86_400) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds <= most:
        raise UsageError(f"{what} must be seconds, above 0 and up to {most:,.0f}, not {seconds!r}")
    return seconds


def check_page(limit: int) -> int:
    if not isinstance(limit, int) or not 1 <= limit <= 10_000:
        raise UsageError(f"limit must be from 1 to 10,000, not {limit!r}")
    return limit


def freeze(params: object) -> Json:
    if not isinstance(params, dict):
        if not isinstance(params, Mapping):
            raise InvalidValueError(f"params must be a JSON object, not {type(params).__name__}")
        params = dict(params)
    return Json(*round_trip(params, PARAMS, "the params object", None))
