"""Masking a result of any shape.

A result with nothing to mask is handed on as it is. In a masked copy, a model object that holds a
finding becomes a plain one, a tuple a list, and a number a text. Keys that become equal are
numbered.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from plugward.plugins.mask import _shapes
from plugward.plugins.mask._finders import Finder
from plugward.plugins.mask._texts import covered
from plugward.sdk import Outcome

_SHORTEST_CARD, _LONGEST_CARD = 10**12, 10**19
_HOLDERS = (dict, list, tuple)
_MAY_BE_SPECIAL = frozenset("{[ \t\r\nd-")  # how JSON, a data URL and an option begin
_LABELS = ("name", "key", "Name", "Key")
_TELLING = ("value", "Value", *_shapes.PAYLOADS)  # what they hold depends on the keys beside them

Holder = dict[Any, Any] | list[Any]


class Masker:
    def __init__(self, find: Finder, patterns: Sequence[re.Pattern[str]]) -> None:
        self.find, self.patterns = find, patterns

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
        root, masker = [value], self._masker
        waiting: list[Holder] = [root]
        while waiting:
            self._visit(waiting.pop(), waiting)
        names, renamed = list(self._secret_keys), {}
        texts = [*self._texts, *map(_shapes.spelt, names)]
        for index, text in covered(texts, self._holders, masker.find, masker.patterns).items():
            self._changed = True
            if index < len(self._keys):
                self._holders[index][self._keys[index]] = text
            else:
                renamed[names[index - len(self._keys)]] = text
        for holder in self._dicts if renamed else ():
            _shapes.rename(holder, renamed)
        return root[0] if self._changed else value

    def _visit(self, holder: Holder, waiting: list[Holder]) -> None:
        texts, keys, copies = self._texts, self._keys, self._copies
        pairs: Any = enumerate(holder) if isinstance(holder, list) else self._entries(holder)
        for key, item in pairs:
            if (kind := type(item)) is str:
                if not (item[:1] in _MAY_BE_SPECIAL and self._took_special(holder, key, item)):
                    texts.append(item)
                    keys.append(key)
            elif kind is int or kind is float:
                if _SHORTEST_CARD <= item < _LONGEST_CARD and item % 1 == 0:
                    texts.append(str(int(item)))
                    keys.append(key)
            elif kind is bool or item is None:
                continue
            elif isinstance(item, _HOLDERS):
                if (known := copies.get(id(item))) is None:  # a value may hold itself
                    waiting.append(
                        copy := dict(item) if isinstance(item, dict) else self._list(item)
                    )
                    known = copies[id(item)] = item, copy
                holder[key] = known[1]
            elif isinstance(item, bytes | bytearray):
                self._apart(holder, key, _shapes.decoded(item), _shapes.encoded)
            else:
                self._foreign(holder, key, item)
        self._holders += [holder] * (len(keys) - len(self._holders))

    def _list(self, items: Sequence[Any]) -> list[Any]:
        copy = list(items)
        if len(copy) == 2 or type(items) is not list:
            self._cover(copy, _shapes.secret_places(items, self._masker.find.is_secret_key))
        return copy

    def _entries(self, holder: dict[Any, Any]) -> Any:
        """Cover the values that go under a secret's name, and return the entries to go on with."""
        self._dicts.append(holder)
        if self._plain_keys.issuperset(holder):  # as for every row of a table but the first
            return holder.items()
        known, is_secret = self._secret_keys, self._masker.find.is_secret_key
        for key in holder.keys() - known.keys():
            known[key] = isinstance(key, str | bytes) and is_secret(_shapes.spelt(key))
            if not known[key] and key not in _TELLING:
                self._plain_keys.add(key)
        secret = list(filter(known.__getitem__, holder))
        if "value" in holder or "Value" in holder:  # as in {"name": "password", "value": …}
            labels = (name for name in map(holder.get, _LABELS) if isinstance(name, str))
            if any(map(is_secret, labels)):
                secret += holder.keys() & {"value", "Value"}
        self._cover(holder, secret)
        if not holder.keys().isdisjoint(_shapes.PAYLOADS) and (media := _shapes.media_in(holder)):
            return [(key, item) for key, item in holder.items() if key not in media]
        return holder.items()

    def _cover(self, holder: Holder, keys: Iterable[Any]) -> None:
        for key in keys:
            if (cover := _shapes.all_secret(holder[key])) != holder[key]:
                holder[key], self._changed = cover, True

    def _took_special(self, holder: Holder, key: Any, text: str) -> bool:
        """Whether there is no more to do about the text."""
        is_option = text.startswith("--") and isinstance(holder, list) and key + 1 < len(holder)
        if is_option and self._masker.find.is_secret_key(text):  # as in [..., "--token", x]
            self._cover(holder, [key + 1])
        if (parsed := _shapes.parsed(text)) is None:
            return _shapes.DATA_URL.fullmatch(text) is not None
        self._apart(holder, key, parsed, _shapes.dumped)
        return True

    def _apart(self, holder: Holder, key: Any, inside: Any, wrap: Callable[[Any], Any]) -> None:
        if (masked := self._masker.masked(inside)) is not inside:
            holder[key], self._changed = wrap(masked), True

    def _foreign(self, holder: Holder, key: Any, item: object) -> None:
        """A model or the like. A framework may show its JSON, its `str` or its `repr`."""
        fields = getattr(item, "__dict__", {})
        if _shapes.media_in(fields) and self._masker.masked(fields) is fields:
            return
        data, shown = Outcome([item]).data, [*map(_shapes.without_media, {str(item), repr(item)})]
        data = data[0] if isinstance(data, list) and len(data) == 1 else data
        masked, shown = self._masker.masked(data), [text for text in shown if text != data]
        if masked is not data or any(self._masker.masked(text) is not text for text in shown):
            holder[key], self._changed = masked, True
