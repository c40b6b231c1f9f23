"""Keyed state in a draft."""

from datetime import datetime
from typing import Any

from plugward.host._base.values import check_page
from plugward.host._model import layout
from plugward.host._model.layout import KeyedEntry, Value
from plugward.host._state import edits
from plugward.host._state.declared import Keyed
from plugward.host._state.family import Family
from plugward.host._storage.draft import Draft
from plugward.host._storage.reader import Reader


class Keys:
    """One namespace at one moment. `family` matters only for `scope="session"`."""

    __slots__ = ("_draft", "_now", "family", "state")

    def __init__(self, draft: Draft, state: Keyed, now: datetime, family: Family | None) -> None:
        self._draft, self.state, self._now = draft, state, now
        self.family = family if state.scope == "session" else None

    def store_key(self, key: str, *, blank: bool = False) -> str | None:
        """`None` if the session has no such keys yet, or does not exist."""
        state, key = self.state, self.state.check_key(key, blank=blank)
        if state.scope == "global":
            return f"{state.marker}/{key}"
        token = self.family and self.family.require_root().scopes.get(state.owner)
        return f"{layout.scoped_root(token)}{_name(state)}{key}" if token else None

    async def get(self, key: str) -> KeyedEntry | None:
        store_key = self.store_key(key)
        entry = await self._draft.get(store_key, KeyedEntry) if store_key else None
        return None if entry is None or self.state.has_expired(entry, self._now) else entry

    async def put(self, key: str, value: Value | None) -> None:
        draft, state = self._draft, self.state
        if self.family is not None and (value is not None or self.store_key(key)):
            self.family.note_scoped_write(state.owner, self._now)
        if (store_key := self.store_key(key)) is None:
            return
        previous = await draft.get(store_key, KeyedEntry)
        state.refuse_newer(previous)
        if value is None:
            if previous is not None:
                draft.delete(store_key)
            return
        is_new = previous is None or state.has_expired(previous, self._now)
        entry = edits.marked(value, None if is_new else previous, draft.author)
        entry.written_at = None if state.ttl is None else self._now.timestamp()
        draft.put(store_key, entry)
        if is_new and state.scope == "global":  # a scan of scoped keys conflicts on the root
            draft.put(state.marker, True)

    async def scan(
        self, reader: Reader, prefix: str, after: str | None, limit: int
    ) -> list[tuple[str, Any]]:
        """One page of the store with the draft's own writes laid over it."""
        draft, state, limit = self._draft, self.state, check_page(limit)
        if (start := self.store_key(prefix, blank=True)) is None:
            return []
        cursor = (after is not None and self.store_key(after, blank=True)) or ""
        own = {k: v for k, v in draft.writes.items() if k.startswith(start) and k > cursor}
        found = {k: layout.decode(k, v, KeyedEntry) for k, v in own.items() if v is not None}
        draft.needs_confirming, missing = True, limit
        while missing > 0:
            wanted = limit + len(own)
            page = await reader.scan(start, cursor, wanted)
            for key, record in page.items():
                draft.saw(key, record)
                entry = layout.decode(key, record.value, KeyedEntry)
                if key not in own and not state.has_expired(entry, self._now):
                    found[key], missing = entry, missing - 1
            if len(page) < wanted:
                break
            cursor = next(reversed(page))
        cut = len(start) - len(prefix)
        return [(key[cut:], state.decode(found[key])) for key in sorted(found)[:limit]]


async def owners(reader: Reader) -> list[str]:
    """Those that have any key in the store, outside sessions."""
    found, after = [], ""
    while page := await reader.scan(layout.KEYED, after, 1):
        _, owner, _, *key = (after := next(iter(page))).split("/", 3)
        if key:  # and not just a namespace's marker
            found.append(owner)
            after = layout.keyed_root(owner) + "\U0010ffff"  # past all its other keys
    return found


def _name(state: Keyed) -> str:
    return state.marker.removeprefix(layout.KEYED) + "/"


def is_scoped_key_of(state: Keyed, store_key: str) -> bool:
    return store_key.removeprefix(layout.SCOPED).partition("/")[2].startswith(_name(state))
