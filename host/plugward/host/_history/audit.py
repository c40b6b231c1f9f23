"""`host.audit`: reading what operators did, and keeping that record in step with the rest."""

import builtins
from collections.abc import AsyncIterator, Callable
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from plugward.host._base.clock import id_floor
from plugward.host._base.paging import flatten
from plugward.host._base.values import check_name, check_page
from plugward.host._model import layout
from plugward.host._model.halts import Halt
from plugward.host._runtime import Runtime
from plugward.host._state import audit
from plugward.host._state.audit import AuditEntry
from plugward.host._storage import purge
from plugward.host._storage.draft import Draft
from plugward.host._storage.engine import Engine

ERASED = "[erased]"


class Audit:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def list(
        self, *, limit: int = 100, before: str | None = None
    ) -> builtins.list[AuditEntry]:
        """Newest first. To page, pass the last id as `before`."""
        page = await self._runtime.engine.reader.scan(
            layout.AUDIT, _after(before), check_page(limit)
        )
        return [layout.decode(key, record.value, AuditEntry) for key, record in page.items()]

    def stream(self, *, before: str | None = None) -> AsyncIterator[AuditEntry]:
        """Every entry, newest first."""
        pages = self._runtime.engine.reader.pages(layout.AUDIT, _after(before))

        async def fetch() -> builtins.list[AuditEntry] | None:
            if (page := await anext(pages, None)) is None:
                return None
            return [layout.decode(key, record.value, AuditEntry) for key, record in page.items()]

        return flatten(fetch)

    async def record(
        self, act: str, *, by: str | None, detail: str = "", session_key: str | None = None
    ) -> AuditEntry:
        """Add an act of your own interface's. Name a session only in `session_key`, where an
        erasure finds it."""
        runtime, act, by = self._runtime, check_name(act, "the act"), audit.checked(by)
        key = None if session_key is None else check_name(session_key, "the session key")
        text = runtime.redactor.scrubber(()).text(str(detail), audit.MAX_DETAIL)

        async def work(draft: Draft) -> AuditEntry:
            return audit.note(draft, runtime.clock, act, by, text, session_key=key)

        return await runtime.engine.write(work, ())


def _after(id: str | None) -> str:
    return audit.key_of(check_name(id, "before")) if id else ""


async def prune(engine: Engine, before: datetime) -> None:
    async for page in engine.reader.pages(layout.AUDIT, audit.key_of(id_floor(before))):
        await purge.delete(engine, list(page))


async def forget(engine: Engine, marks: set[str], is_theirs: Callable[[AuditEntry], bool]) -> None:
    """Take a subject's names out of the entries and the halts. Who did what, and when, stays."""

    def is_named(in_marks: tuple[str, ...]) -> bool:
        return bool(marks) and marks.issubset(in_marks)

    async def blank(keys: list[str], draft: Draft) -> None:
        for key in keys:
            if entry := await draft.get(key, AuditEntry):
                draft.put(key, replace(entry, session_key=None, detail=ERASED, marks=()))

    async def blank_halts(draft: Draft) -> None:
        halts = await draft.get(layout.HALTS, list[Halt]) or []
        nameless = partial(replace, reason=ERASED, principal=None, attrs={})
        if any(is_named(halt.marks) for halt in halts):
            draft.put(layout.HALTS, [nameless(h) if is_named(h.marks) else h for h in halts])

    async for page in engine.reader.pages(layout.AUDIT):
        entries = {k: layout.decode(k, record.value, AuditEntry) for k, record in page.items()}
        if keys := [k for k, e in entries.items() if is_named(e.marks) or is_theirs(e)]:
            await engine.write(partial(blank, keys), keys)
    await engine.write(blank_halts, (layout.HALTS,))
