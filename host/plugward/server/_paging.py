"""Lists come in pages: `items`, and in `next` the cursor for the rest."""

from collections.abc import Callable, Sequence
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

T = TypeVar("T")

_FULL = 4 * 2**20  # bytes; one pending approval can hold megabytes of params

Limit = Annotated[int, Meta(ge=1, le=1000)]
Cursor = Annotated[str, Meta(description="The `next` of the page before.")]


def paged(
    found: Sequence[T], limit: int, cursor_of: Callable[[T], object]
) -> tuple[list[T], str | None]:
    """A page and its `next`. Look for `limit + 1` items, so that the last page is known as such."""
    items: list[T] = []
    size = 0
    for item in found:
        if len(items) == limit or size >= _FULL:
            return items, str(cursor_of(items[-1]))
        items.append(item)
        size += len(msgspec.json.encode(item))
    return items, None
