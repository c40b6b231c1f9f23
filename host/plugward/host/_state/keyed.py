"""Keyed state in a draft."""

from typing import Any

from plugward.host._base.values import check_page
from plugward.host._model import layout
from plugward.host._model.layout import Value
from plugward.host._state import edits
from plugward.host._state.declared import Keyed
from plugward.host._storage.draft import Draft
from plugward.host._storage.reader import Reader


async def put(draft: Draft, state: Keyed, key: str, value: Value | None) -> None:
    store_key = state.store_key(key)
    previous = await draft.get(store_key, Value)
    state.refuse_newer(previous)
    if value is None:
        if previous is not None:
            draft.delete(store_key)
        return
    draft.put(store_key, edits.marked(value, previous, draft.author))
    if previous is None:
        draft.put(state.marker, True)


async def scan(
    reader: Reader, draft: Draft, state: Keyed, prefix: str, after: str | None, limit: int
) -> list[tuple[str, Any]]:
    """One page of the store with the draft's own writes laid over it."""
    start = state.store_key(prefix, blank=True)
    cursor = "" if after is None else state.store_key(after, blank=True)
    own = {k: v for k, v in draft.writes.items() if k.startswith(start) and k > cursor}
    deleted = sum(value is None for value in own.values())
    page = await reader.scan(start, cursor, check_page(limit) + deleted)
    draft.needs_confirming = True
    for key, record in page.items():
        draft.saw(key, record)
    merged = {key: record.value for key, record in page.items()} | own
    live = sorted((key, data) for key, data in merged.items() if data is not None)
    return [
        (key.removeprefix(state.prefix), state.decode(layout.decode(key, data, Value)))
        for key, data in live[:limit]
    ]
