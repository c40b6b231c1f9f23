"""`host.verify`: reading everything in the store as the host would, to find damage early."""

import math
import re
from datetime import datetime
from typing import Any

from msgspec import Raw

from plugward.host._approvals import ledger
from plugward.host._approvals.operators import Operator
from plugward.host._fleet.workers import Order, Worker
from plugward.host._model import layout
from plugward.host._model.approvals import Approval
from plugward.host._model.halts import Halt
from plugward.host._model.jobs import Job, Queue, Subscription
from plugward.host._model.records import decode_entry
from plugward.host._sessions.injections import Injection
from plugward.host._sessions.transfer.restore import Receipt
from plugward.host._state import sessions
from plugward.host._state.audit import AuditEntry
from plugward.host._storage import log
from plugward.host._storage.engine import Engine
from plugward.host._storage.reader import PAGE
from plugward.sdk import Message

# The first pattern that matches the start of a key gives its type.
_TYPES: dict[str, Any] = {
    layout.INJECTIONS: list[Injection],
    layout.APPROVALS: ledger.Entry,
    layout.PENDING: Approval,
    layout.EDITS: layout.Edit,
    layout.GRANTS: layout.Expiring,
    layout.OPERATORS: Operator,
    layout.OPERATOR_NAMES: str,
    f"{layout.REPORTS}|{layout.DUE}|{layout.ANSWERED}$": bool,
    layout.JOBS: Job,
    layout.QUEUES: Queue,
    layout.JOB_KEYS: str,
    layout.TICKS: datetime,
    f"{layout.SUBSCRIPTIONS}$": dict[str, Subscription],
    layout.MEMOS: layout.Memos,
    layout.WORKERS: Worker,
    f"{layout.RELOAD_ORDER}$": Order,
    f"{layout.HALTS}$": list[Halt],
    layout.AUDIT: AuditEntry,
    layout.RECEIPTS: Receipt,
    f"{layout.FEATURES}$": layout.Features,
    f"{layout.TRIMMED}$|{layout.LAST_ERASURE}$": datetime,
    f"{layout.CALLS_LOST}$": datetime | None,
    f"{layout.PRUNED}$": str,
    f"{layout.KEYED}[^/]*/[^/]*/|{layout.SCOPED}": layout.KeyedEntry,
    f"{layout.CALLERS}[^/]*/$|{layout.ERASING}": layout.Trace,
    f"{layout.CALLERS}[^/]*/attrs$": layout.SeenAttrs,
    layout.CALLERS: str,
    f"{layout.CHILDREN}|{layout.CHILDREN_LISTED}$|{layout.ERASED}|{layout.DOOMED}": bool,
    "ticket/": str,
    "transcript/[^/]*/$": layout.TranscriptHead,
    "transcript/[^/]*/-owner$": layout.OwnerWords,
    "transcript/[^/]*/-once/": int,
    "transcript/": Message,
    f"{layout.KEYED}|{layout.LARGE}|{layout.PURGES}|source/|server/": Raw,
}
_KIND = re.compile("|".join(f"({pattern})" for pattern in _TYPES))
_OUR_ID = re.compile(r"[0-9a-f]{23,}")


async def verify(engine: Engine) -> None:
    """Checksums show what changed on disk. Decoding also shows what was bad before it had one.

    What another program has put into the store under its own names is not ours to judge.
    """
    reader, types = engine.reader, list(_TYPES.values())
    await reader.ask(lambda store: store.verify(), math.inf)
    after = None
    while found := await sessions.scan(reader, "", after, PAGE):
        after = found[-1][0]
        for key in (key for key, session in found if session.apart):
            await sessions.read_whole(engine, key)
    async for page in reader.pages(""):
        for key, record in page.items():
            if (kind := _KIND.match(key)) and kind.lastindex:
                layout.decode(key, record.value, types[kind.lastindex - 1])
    async for entries in log.Search(reader):
        for entry in entries:
            if _OUR_ID.fullmatch(entry.id):
                decode_entry(entry)
