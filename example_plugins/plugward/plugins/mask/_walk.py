"""Masking a result of any shape. Its texts are searched as one, since a search is slow to start."""

import json
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate
from typing import Any

from plugward.plugins.mask._finders import SECRET, Finder
from plugward.sdk import Outcome, PluginError

MAX_CHARACTERS = 2**24

_BETWEEN = "\n\0\"'\n"  # only the pattern for a private key reads on across it
_SHORTEST_CARD = 10**12
_MEDIA = ("image", "audio", "base64")
_HOLDERS = (dict, list, tuple)
_MAY_BEGIN_JSON = frozenset("{[ \t\r\n")
_LABELS = ("name", "key", "Name", "Key")

Holder = dict[Any, Any] | list[Any]


class Masker:
    def __init__(self, find: Finder, is_secret_key: Callable[[str], bool]) -> None:
        self.find, self.is_secret_key = find, is_secret_key

    def masked(self, value: Any) -> Any:
        """A copy with the same shape, or `value` itself if there is nothing to mask."""
        return value if value is None else _Walk(self).run(value)


class _Walk:
    """It makes a copy, and notes for each text where in the copy it lies."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._texts: list[str] = []
        self._holders: list[Holder] = []
        self._keys: list[Any] = []
        self._plain_keys: set[Any] = set()
        self._secret_keys: dict[Any, bool] = {}
        self._dicts: list[dict[Any, Any]] = []
        self._copies: dict[int, tuple[object, Holder]] = {}
        self._changed = False

    def run(self, value: Any) -> Any:
        root = [value]
        waiting: list[Holder] = [root]
        while waiting:
            self._visit(waiting.pop(), waiting)
        names = [key for key in self._secret_keys if isinstance(key, str)]
        renamed = {}
        for index, text in self._covered([*self._texts, *names]).items():
            self._changed = True
            if index < len(self._keys):
                self._holders[index][self._keys[index]] = text
            else:
                renamed[names[index - len(self._keys)]] = text
        for holder in self._dicts if renamed else ():
            _rename(holder, renamed)
        return root[0] if self._changed else value

    def _visit(self, holder: Holder, waiting: list[Holder]) -> None:
        texts, keys, copies = self._texts, self._keys, self._copies
        pairs: Any = enumerate(holder) if isinstance(holder, list) else self._entries(holder)
        for key, item in pairs:
            if (kind := type(item)) is str:
                if item[:1] in _MAY_BEGIN_JSON and (parsed := _parsed(item)) is not None:
                    self._apart(holder, key, parsed, _dumped)
                else:
                    texts.append(item)
                    keys.append(key)
            elif kind is int or kind is float:
                if item >= _SHORTEST_CARD and item % 1 == 0:
                    texts.append(str(int(item)))
                    keys.append(key)
            elif kind is bool or item is None:
                continue
            elif isinstance(item, _HOLDERS):
                if (known := copies.get(id(item))) is None:  # a value may hold itself
                    waiting.append(copy := dict(item) if isinstance(item, dict) else list(item))
                    known = copies[id(item)] = item, copy
                holder[key] = known[1]
            elif isinstance(item, bytes | bytearray):
                with suppress(UnicodeDecodeError):  # an image, say
                    self._apart(holder, key, item.decode(), str.encode)
            else:
                self._foreign(holder, key, item)
        self._holders += [holder] * (len(keys) - len(self._holders))

    def _entries(self, holder: dict[Any, Any]) -> Any:
        """Cover the values that go under a secret's name, and return the entries to go on with."""
        self._dicts.append(holder)
        if self._plain_keys.issuperset(holder):  # as for every row of a table but the first
            return holder.items()
        known, is_secret = self._secret_keys, self._masker.is_secret_key
        for key in holder.keys() - known.keys():
            known[key] = isinstance(key, str) and is_secret(key)
            if not known[key] and key not in ("value", "Value", "data"):
                self._plain_keys.add(key)
        secret = list(filter(known.__getitem__, holder))
        if "value" in holder or "Value" in holder:  # as in {"name": "password", "value": …}
            labels = (name for name in map(holder.get, _LABELS) if isinstance(name, str))
            if any(map(is_secret, labels)):
                secret += holder.keys() & {"value", "Value"}
        for key in secret:
            if (covered := _all_secret(holder[key])) != holder[key]:
                holder[key], self._changed = covered, True
        if "data" in holder and holder.get("type") in _MEDIA:
            return [(key, item) for key, item in holder.items() if key != "data"]
        return holder.items()

    def _apart(self, holder: Holder, key: Any, inside: Any, wrap: Callable[[Any], Any]) -> None:
        if (masked := self._masker.masked(inside)) is not inside:
            holder[key], self._changed = wrap(masked), True

    def _foreign(self, holder: Holder, key: Any, item: object) -> None:
        """A model or the like. Some frameworks show its JSON, and some its `str`."""
        data, shown = Outcome([item]).data, str(item)
        data = data[0] if isinstance(data, list) and len(data) == 1 else data
        masked = self._masker.masked(data)
        if masked is not data or (shown != data and self._masker.find(shown)):
            holder[key], self._changed = masked, True

    def _covered(self, texts: list[str]) -> dict[int, str]:
        """Those that change, by their index."""
        if sum(map(len, texts)) > MAX_CHARACTERS:
            message = f"a result is limited to {MAX_CHARACTERS:,} characters"
            raise PluginError(message, code="over_limit")
        if not (found := self._masker.find(_BETWEEN.join(texts))):
            return {}
        starts = [0, *accumulate(map(len(_BETWEEN).__add__, map(len, texts)))]
        parts: dict[int, list[str]] = {}
        done: dict[int, int] = {}
        for start, end, cover in found:
            index = bisect_right(starts, start) - 1
            while starts[index] < end:  # a key that is split over a list of lines goes on
                text, offset, kept = texts[index], starts[index], done.get(index, 0)
                if kept < end - offset and start - offset < len(text):
                    fresh = (
                        [text[kept : max(start - offset, 0)], cover]
                        if kept <= max(start - offset, 0)
                        else []
                    )
                    parts.setdefault(index, []).extend(fresh)
                    done[index] = end - offset
                index += 1
        return {index: "".join(own) + texts[index][done[index] :] for index, own in parts.items()}


def _parsed(text: str) -> Any:
    """In JSON text a secret can hide behind an escape, and a cover can break the syntax."""
    if text.lstrip()[:1] in ("{", "[") and text.rstrip()[-1] in "}]":
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return None


def _dumped(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _all_secret(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _all_secret(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_all_secret, value))
    return value if value is None or isinstance(value, bool) or value == "" else SECRET


def _rename(holder: dict[Any, Any], names: dict[str, str]) -> None:
    """Keys that become equal are numbered, so that no entry is lost."""
    if holder.keys().isdisjoint(names):
        return
    entries = list(holder.items())
    holder.clear()
    for number, (key, item) in enumerate(entries, 1):
        name = names.get(key, key)
        holder[f"{name} {number}" if name in holder else name] = item
