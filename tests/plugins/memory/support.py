"""A host with the memory plugin, and ways to fill it and look into it."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import msgspec

from plugward.host import Host
from plugward.plugins.memory import Memory
from tests.support import KEY, Clock, gather

MARKER = "openclaw:dreaming:backfill-entry"
START = "<!-- openclaw:dreaming:diary:start -->"
END = "<!-- openclaw:dreaming:diary:end -->"


def at(text):
    """A moment of 2026 in UTC, such as `01-02T00:30`. A day alone means its noon."""
    return datetime.fromisoformat(f"2026-{text if 'T' in text else text + 'T12:00'}+00:00")


def notes(count, start="01-01T00:00", *, label="Durable note", minutes=1):
    return [(f"{label} {n}", at(start) + timedelta(minutes=n * minutes)) for n in range(count)]


def days(result):
    return [(str(day.day), day.candidate_count) for day in result.days]


def top(result):
    return [snippet for day in result.days for snippet in day.top_candidates]


class Rig:
    def __init__(self, host, workspace, clock):
        self.host, self.workspace, self.clock = host, Path(workspace), clock
        self.memory = host.facade("memory", Memory)
        self.diary = self.workspace / "DREAMS.md"
        self.preview = self.memory.session_backfill
        self.apply = partial(self.preview, apply=True)
        self.rollback = partial(self.preview, rollback=True)

    async def say(self, text, when="01-01", *, key=KEY, role="user", **fields):
        fields.setdefault("owner", role == "user")
        moment = at(when) if isinstance(when, str) else when.astimezone(UTC)
        await self.host.sessions.append_message(
            key, role=role, content=text, timestamp=moment, **fields
        )

    async def reply(self, text, when="01-01", **fields):
        await self.say(text, when, role="assistant", **fields)

    async def say_all(self, messages, **fields):
        """In any order, so that they share commits."""
        await gather(*(partial(self.say, *message, **fields) for message in messages))

    async def found(self, query, **options):
        return [hit.text for hit in await self.memory.search(query, **options)]

    async def entries(self, **options):
        return [entry for _, entry in await self.memory.entries(limit=10_000, **options)]

    async def records(self, namespace=""):
        """The plugin's records, straight from the store, by key."""
        prefix = f"keyed/memory/{namespace}{'/' if namespace else ''}"
        found = await self.host.store.scan(prefix, limit=100_000)
        return {
            key.removeprefix(prefix): msgspec.json.decode(record.value)[1]
            for key, record in found.items()
            if "/" in key.removeprefix("keyed/memory/")
        }

    def bytes_on_disk(self):
        return b"".join(path.read_bytes() for path in self.workspace.rglob("*") if path.is_file())


@asynccontextmanager
async def open_rig(store, workspace, **settings):
    clock = Clock()
    settings = {"memory": {"workspace": str(workspace), "timezone": "UTC", **settings}}
    async with Host(
        store, plugins=["memory"], settings=settings, clock=clock, background=False
    ) as host:
        yield Rig(host, workspace, clock)
