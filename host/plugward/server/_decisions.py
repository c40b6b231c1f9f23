"""The endpoints that read the decision log."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

import anyio
from msgspec import Meta, Struct, structs

from plugward.host import DecisionRecord
from plugward.sdk import CallKind, NotFoundError
from plugward.server._endpoint import Endpoint, Visit
from plugward.server._paging import Cursor, Limit, paged

_MOST_COUNTED = 10_000
_COUNTING_STEP = 500
_COUNTING_TIME = 3.0

_ENDINGS = {"pending": "pending", "granted": "allow", "refused": "deny", "expired": "deny"}
_EARLIEST, _LATEST = datetime(1990, 1, 1, tzinfo=UTC), datetime(3000, 1, 1, tzinfo=UTC)

Moment = Annotated[datetime, Meta(tz=True)]


class Filters(Struct, kw_only=True):
    """An empty text is no filter."""

    session_key: str = ""
    tool: Annotated[str, Meta(max_length=1024, description="A glob pattern.")] = ""
    outcome: Literal["allow", "deny", "pending"] | None = None
    plugin_id: str = ""
    principal: str = ""
    attr: Annotated[str, Meta(pattern="^$|.=", description="NAME=VALUE")] = ""
    kind: CallKind | None = None
    call_id: str = ""
    code: str = ""
    fault: bool | None = None
    since: Moment | None = None
    until: Moment | None = None


class DecisionQuery(Filters, kw_only=True):
    limit: Limit = 100
    cursor: Annotated[Cursor, Meta(pattern="^[0-9]{0,18}$")] = ""


class DecisionPage(Struct):
    items: list[DecisionRecord]
    next: str | None


class OutcomeQuery(Filters, kw_only=True):
    step: Annotated[int, Meta(ge=1, le=604_800, description="Seconds in a bucket.")] = 60
    buckets: Annotated[int, Meta(ge=1, le=500)] = 60


class Bucket(Struct):
    start: datetime
    allow: int = 0
    deny: int = 0
    pending: int = 0


class Outcomes(Struct):
    """Oldest bucket first. Unless `complete`, only the latest decisions were counted."""

    buckets: list[Bucket]
    complete: bool


async def list_decisions(visit: Visit, query: DecisionQuery) -> DecisionPage:
    """List decisions, newest first."""
    found = await visit.host.decisions.list(
        limit=query.limit + 1,
        before=int(query.cursor) if query.cursor.strip() else None,
        **_filters(query),
    )
    return DecisionPage(*paged(found, query.limit, lambda record: record.position))


async def get_decision(visit: Visit, id: str) -> DecisionRecord:
    """Get a decision, with what each hook and policy said."""
    if (record := await visit.host.decisions.get(id)) is None:
        raise NotFoundError(f"there is no decision {id!r}", code="unknown_decision")
    return record


async def count_outcomes(visit: Visit, query: OutcomeQuery) -> Outcomes:
    """Count outcomes over time, up to `until` or now. A call that was held counts once.

    Counting goes back through at most 10,000 decisions, for at most three seconds.
    """
    step = timedelta(seconds=query.step)
    end = max(min(query.until or datetime.now(UTC), _LATEST), _EARLIEST)
    current = datetime.fromtimestamp(end.timestamp() // query.step * query.step, UTC)
    start = current - (query.buckets - 1) * step
    buckets = [Bucket(start + index * step) for index in range(query.buckets)]
    before, counted = None, set[str]()
    with anyio.move_on_after(_COUNTING_TIME):
        for _ in range(_MOST_COUNTED // _COUNTING_STEP):
            page = await visit.host.decisions.list(
                limit=_COUNTING_STEP, before=before, **_filters(query)
            )
            for record in page:
                outcome = _counts_as(record, counted)
                if outcome and 0 <= (index := (record.at - start) // step) < len(buckets):
                    setattr(buckets[index], outcome, getattr(buckets[index], outcome) + 1)
            if len(page) < _COUNTING_STEP or page[-1].at < start:
                return Outcomes(buckets, complete=True)
            before = page[-1].position
    return Outcomes(buckets, complete=False)


def _counts_as(record: DecisionRecord, counted: set[str]) -> str | None:
    """A held call leaves several records. The newest stands for it, as it has ended."""
    if record.approval_id is None or record.code == "approval_used":
        return record.outcome
    if record.approval_id in counted:
        return None
    counted.add(record.approval_id)
    if record.outcome != "pending":
        return record.outcome
    return _ENDINGS.get(record.approval_status or "pending")


def _filters(query: Filters) -> dict[str, Any]:
    given = structs.asdict(query)
    filters = {name: given[name] for name in Filters.__struct_fields__ if given[name] != ""}
    name, equals, value = filters.pop("attr", "").partition("=")
    return filters | {"attrs": {name: value} if equals else None}


ENDPOINTS = (
    Endpoint("GET", "/v1/decisions", list_decisions),
    Endpoint("GET", "/v1/decisions/{id}", get_decision),
    Endpoint("GET", "/v1/outcomes", count_outcomes),
)
