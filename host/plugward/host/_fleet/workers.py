"""The record through which a long-running host shows itself to the others."""

from datetime import datetime, timedelta

from msgspec import Struct

from plugward.host._model import layout
from plugward.host._plugins.services import ServiceHealth
from plugward.host._runtime import Diagnostic
from plugward.host._storage.reader import Reader

BEAT = 30.0
_GONE_AFTER = timedelta(seconds=3 * BEAT)


class Order(Struct):
    """That the workers which started before it are to reload. Each has the next number."""

    number: int


class OrderAnswer(Struct, frozen=True):
    number: int
    error: str | None = None
    removed_guards: list[str] = []
    needs_restart: list[str] = []


class Worker(Struct, frozen=True):
    """A host that is running with `background=True`."""

    machine: str
    pid: int
    fingerprint: str
    seen_at: datetime
    services: list[ServiceHealth]
    id: str = ""
    config: str | None = None
    plugins: list[str] = []
    jobs: list[str] = []
    """The queues that it serves, as `PLUGIN/NAME`."""
    slots: dict[str, str] = {}
    """By slot key, the `PLUGIN/NAMESPACE` that fills it."""
    diagnostics: list[Diagnostic] = []
    answer: OrderAnswer | None = None
    """To the latest order to reload."""


def is_recent(worker: Worker, now: datetime) -> bool:
    return abs(now - worker.seen_at) < _GONE_AFTER


async def workers(reader: Reader, now: datetime) -> tuple[list[Worker], list[str]]:
    """The hosts that were heard from lately, and the keys of those that were not."""
    live, gone = [], []
    async for page in reader.pages(layout.WORKERS):
        for key, record in page.items():
            worker = layout.decode(key, record.value, Worker)
            if is_recent(worker, now):
                live.append(worker)
            else:
                gone.append(key)
    return live, gone
