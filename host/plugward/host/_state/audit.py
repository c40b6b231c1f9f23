"""The record of what operators did. An entry commits together with its act, where that is one."""

from datetime import datetime

from msgspec import Struct

from plugward.host._base.clock import Clock
from plugward.host._base.values import check_name
from plugward.host._model import layout
from plugward.host._storage.draft import Draft

MAX_DETAIL = 2000

_BACKWARDS = str.maketrans("0123456789abcdef", "fedcba9876543210")


class AuditEntry(Struct, frozen=True, kw_only=True):
    id: str
    at: datetime
    by: str | None
    act: str
    """Such as `allow`, `refuse`, `action`, `patch`, `reset`, `erase`, `reload` or `halt`."""
    session_key: str | None = None
    detail: str = ""
    """What was acted on. It holds no params and no state."""
    approval_id: str | None = None
    marks: tuple[str, ...] = ()
    """Digests of the principal and attrs that `detail` names, by which an erasure finds it."""


def key_of(id: str) -> str:
    """A store scans only forwards, so the keys sort from the newest to the oldest."""
    return layout.AUDIT + id.translate(_BACKWARDS)


def checked(by: str | None) -> str | None:
    return None if by is None else check_name(by, "the operator's name (`by`)")


def note(
    draft: Draft,
    clock: Clock,
    act: str,
    by: str | None,
    detail: str = "",
    *,
    session_key: str | None = None,
    approval_id: str | None = None,
    marks: tuple[str, ...] = (),
) -> AuditEntry:
    now = clock.now()
    entry = AuditEntry(
        id=clock.new_id(now),
        at=now,
        by=by,
        act=act,
        session_key=session_key,
        detail=detail[:MAX_DETAIL],
        approval_id=approval_id,
        marks=marks,
    )
    draft.put(key_of(entry.id), entry)
    return entry
