"""`host.fleet`: orders for every worker on the store."""

import time
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal

import anyio
from msgspec import Raw, Struct

from plugward.host._base.values import check_name, check_seconds
from plugward.host._fleet.workers import Order, Worker, is_recent, workers
from plugward.host._model import layout
from plugward.host._model.attrs import by_path, freeze_attrs
from plugward.host._model.halts import MAX_HALTS, Halt, marks_of
from plugward.host._runtime import Runtime
from plugward.host._state import audit
from plugward.host._storage.draft import Draft
from plugward.sdk import NotFoundError, ToolPatterns, UsageError

MAX_PATTERNS = 32
_MAX_REASON = 500
_POLL = 0.1  # seconds


class WorkerReload(Struct, frozen=True):
    """What one worker made of an order to reload."""

    worker: Worker
    status: Literal["reloaded", "failed", "stopped", "no_answer"]
    error: str | None = None
    removed_guards: list[str] = []
    needs_restart: list[str] = []


class Fleet:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._engine, self._clock = runtime, runtime.engine, runtime.clock

    async def halts(self) -> list[Halt]:
        return await self._engine.view().get(layout.HALTS, list[Halt]) or []

    async def halt(
        self,
        reason: str,
        *,
        by: str,
        tools: str | Iterable[str] = (),
        principal: str | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Halt:
        """Deny calls on every worker. No check that starts after this returns is allowed."""
        by = check_name(by, "the operator's name (`by`)")
        if not isinstance(reason, str) or not reason.strip():
            raise UsageError("a halt needs a reason, which the agents are told")
        if len(patterns := ToolPatterns(tools).patterns) > MAX_PATTERNS:
            raise UsageError(f"a halt is limited to {MAX_PATTERNS} patterns", code="over_limit")
        principal = None if principal is None else check_name(principal, "the principal")
        now, named = self._clock.now(), freeze_attrs(attrs)
        scrubber = self._runtime.redactor.scrubber([named])
        halt = Halt(
            id=self._clock.new_id(now),
            at=now,
            by=by,
            reason=scrubber.text(reason.strip(), _MAX_REASON),
            tools=tuple(check_name(pattern, "a tool pattern") for pattern in patterns),
            principal=principal,
            attrs=by_path(layout.plain(Raw(layout.encode(scrubber.attrs(named))))),
            marks=marks_of(principal, by_path(named.shared())),
        )

        async def work(draft: Draft) -> Halt:
            halts = await draft.get(layout.HALTS, list[Halt]) or []
            # There must always be room to stop everything.
            if len(halts) >= MAX_HALTS + (not halt.tools and not halt.marks):
                raise UsageError(f"{MAX_HALTS} halts are in force; lift one", code="over_limit")
            draft.put(layout.HALTS, [*halts, halt])
            detail = f"{halt.scope}: {halt.reason}"
            audit.note(draft, self._clock, "halt", by, detail, marks=halt.marks)
            return halt

        return await self._engine.write(work, (layout.HALTS,))

    async def resume(self, id: str | None = None, *, by: str) -> list[Halt]:
        """Lift one halt, or all. Returns those that were lifted."""
        by = check_name(by, "the operator's name (`by`)")

        async def work(draft: Draft) -> list[Halt]:
            halts = await draft.get(layout.HALTS, list[Halt]) or []
            lifted = [halt for halt in halts if id in (None, halt.id)]
            if id is not None and not lifted:
                raise NotFoundError(f"no halt {id!r} is in force", code="unknown_halt")
            for halt in lifted:
                audit.note(draft, self._clock, "resume", by, halt.scope, marks=halt.marks)
            if kept := [halt for halt in halts if halt not in lifted]:
                draft.put(layout.HALTS, kept)
            elif halts:
                draft.delete(layout.HALTS)
            return lifted

        return await self._engine.write(work, (layout.HALTS,))

    async def reload(self, *, by: str, timeout: float = 30.0) -> list[WorkerReload]:
        """Have each worker read its own config again, and wait for their answers.

        One that has not answered by then still reloads when it comes back.
        """
        by = check_name(by, "the operator's name (`by`)")
        give_up = time.monotonic() + check_seconds(timeout, "timeout")
        asked = await self._workers()

        async def order(draft: Draft) -> int:
            last = await draft.get(layout.RELOAD_ORDER, Order)
            draft.put(layout.RELOAD_ORDER, new := Order(last.number + 1 if last else 1))
            audit.note(draft, self._clock, "reload", by, f"all workers ({len(asked)})")
            return new.number

        number = await self._engine.write(order, (layout.RELOAD_ORDER,))
        results = [WorkerReload(worker, "no_answer") for worker in asked.values()]
        while True:
            latest, now = await self._workers(), self._clock.now()
            results = [_updated(r, latest.get(r.worker.id), number, now) for r in results]
            if all(r.status != "no_answer" for r in results) or time.monotonic() > give_up:
                return results
            await anyio.sleep(_POLL)

    async def _workers(self) -> dict[str, Worker]:
        live, _ = await workers(self._engine.reader, self._clock.now())
        return {worker.id: worker for worker in live}


def _updated(
    known: WorkerReload, worker: Worker | None, number: int, now: datetime
) -> WorkerReload:
    if known.status != "no_answer":
        return known
    if worker is None:  # one that only fell silent may still be enforcing its old config
        return WorkerReload(known.worker, "stopped") if is_recent(known.worker, now) else known
    if (answer := worker.answer) is None or answer.number < number:
        return WorkerReload(worker, "no_answer")
    if answer.error is not None:
        return WorkerReload(worker, "failed", answer.error)
    return WorkerReload(worker, "reloaded", None, answer.removed_guards, answer.needs_restart)
