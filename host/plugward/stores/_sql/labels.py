"""What the log's index holds. No I/O.

The table `log_labels` has a row for each decision. Names are kept there as 32-bit hashes, which are
small and hold nobody's name; two names with one hash only cost the host a record to discard.

Times are not in the log's order, since clocks can be wrong. So `log_spans` has the earliest and the
latest time in each block of positions, and a search passes over the blocks that cannot match.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from zlib import crc32

import msgspec
from msgspec import Struct

from plugward.sdk import StoreError
from plugward.stores._protocol import LogEntry

BLOCK = 1024

UNREADABLE = -1
"""The `outcome` of an entry that could not be read. Every search offers those to the host."""

_ALWAYS = -1e300, 1e300


class Labels(Struct, array_like=True, gc=False):
    position: int
    at: float | None
    outcome: int | None
    tool: str | None = None
    session_key: int | None = None
    principal: int | None = None
    call_id: int | None = None


class _Decision(Struct, tag="decision", tag_field="entry", gc=False):
    at: datetime
    outcome: str
    session_key: str
    tool: str
    principal: str | None = None
    call_id: str | None = None


class _Report(Struct, tag="report", tag_field="entry", gc=False):
    pass


class _Act(Struct, tag="act", tag_field="entry", gc=False):
    pass


_decode = msgspec.json.Decoder(_Decision | _Report | _Act).decode


def hashed(name: str | None) -> int | None:
    return None if name is None else crc32(name.encode(errors="surrogatepass"))


@lru_cache(maxsize=256)
def tool_label(tool: str) -> str:
    """Kept as text, so that a pattern can be matched against it. PostgreSQL's text has no NUL."""
    return tool.casefold().replace("\0", "?").encode(errors="replace").decode()


def labels_of(entries: Iterable[LogEntry]) -> list[Labels]:
    rows = []
    for entry in entries:
        try:
            read = _decode(entry.body)
        except (StoreError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            rows.append(Labels(entry.position, None, UNREADABLE))
            continue
        if isinstance(read, _Decision):
            rows.append(
                Labels(
                    entry.position,
                    read.at.timestamp(),
                    hashed(read.outcome),
                    tool_label(read.tool),
                    hashed(read.session_key),
                    hashed(read.principal),
                    hashed(read.call_id),
                )
            )
    return rows


def spans_of(rows: Iterable[Labels]) -> list[tuple[int, float, float]]:
    """The block, earliest time and latest time of each block that the rows lie in."""
    times = defaultdict[int, list[float]](list)
    for row in rows:
        times[row.position // BLOCK] += _ALWAYS if row.at is None else (row.at,)
    return [(block, min(each), max(each)) for block, each in times.items()]
