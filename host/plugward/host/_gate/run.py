"""`host.running`: the one lifecycle of an allowed call, from its decision to its report."""

import logging
from contextlib import suppress
from types import TracebackType
from typing import Any, Self

import anyio
from msgspec import UNSET

from plugward._concurrency import Task
from plugward.host._base.values import check_name
from plugward.host._gate import pauses
from plugward.host._gate.check import Gate
from plugward.host._gate.report import Vetted, report
from plugward.host._model.decision import ApprovalPending, Decision, in_place_of
from plugward.host._registry import Generation
from plugward.host._storage.log import logged_as
from plugward.sdk import Outcome, PlugwardError, UsageError

logger = logging.getLogger("plugward")

_PATIENCE = 5.0  # seconds by which a report may hold up a cancellation


class Run:
    """An allowed call while its tool runs. Say how it ended, or let `async with` say it.

    Leaving the block reports an exception or a cancellation, and lets it pass. If an after-hook
    replaces or withholds the exception's text, `ToolFailed` is raised in its place. A block that
    ends with nothing reported counts as a success without a result.
    """

    def __init__(self, gate: Gate, generation: Generation, decision: Decision) -> None:
        if not isinstance(decision, Decision) or not decision.allowed:
            raise UsageError("only an allowed decision can be run or reported", code="not_allowed")
        check_name(decision.id, "the decision id")
        gate.runtime.engine.reader.require_home()
        self._gate, self._generation = gate, generation
        self.decision = decision
        self.ended = False

    @property
    def params(self) -> dict[str, Any]:
        """What the tool must get. Each read is a fresh copy."""
        return self.decision.params

    async def succeeded(self, result: Any = None, *, returned: Any = UNSET) -> Any:
        """Return what to hand on: `result` itself, an after-hook's replacement, or `Withheld`.

        If a framework has already made text of the tool's value, pass that value as `returned`.
        """
        return (await self._end(Outcome(result, returned=returned))).result

    async def failed(self, error: BaseException | str, result: Any = UNSET) -> Any:
        """Like `succeeded`. Without a `result`, it is `error` that is handed on or replaced."""
        vetted = await self._end(Outcome(None if result is UNSET else result, describe(error)))
        return error if result is UNSET and not vetted.changed else vetted.result

    async def skipped(self, reason: str, result: Any = None) -> Any:
        """The tool never started. A `result` that stands in for its own is vetted all the same."""
        return (await self._end(Outcome(result, reason, ran=False))).result

    async def cancelled(self) -> None:
        """The tool was stopped, perhaps after it had its effect. A cancelled task can call this."""
        await self._end_regardless(_CANCELLED)

    async def paused(self, approval_id: str | None = None) -> None:
        """A call inside the tool waits for an approval, and the tool will be called again.

        Nothing is reported. The next check of the same call takes up this decision, so that the
        call is neither charged nor asked about twice.
        """
        self._mark_ended()
        try:
            await pauses.suspend(self._gate.keeper, self.decision, approval_id)
        except PlugwardError as error:
            logger.error("decision %s: its pause was not stored: %s", self.decision.id, error)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self.ended:
            return
        if error is None:
            await self.succeeded()
        elif isinstance(error, ApprovalPending):
            await self.paused(error.decision.approval_id)
        elif isinstance(error, Exception):
            if (shown := await self.failed(error)) is not error:
                stand_in = in_place_of(error, self.decision, shown)
                raise stand_in.with_traceback(traceback) from None
        elif isinstance(error, SystemExit):
            await self.failed(error)
        elif isinstance(error, GeneratorExit):  # a coroutine that is being closed may not wait
            with suppress(RuntimeError):  # the loop is gone
                self._end_in_background(_CANCELLED)
        else:
            await self.cancelled()

    async def _end(self, outcome: Outcome) -> Vetted:
        self._mark_ended()
        try:
            return await report(self._gate, self._generation, self.decision, outcome)
        except anyio.get_cancelled_exc_class():
            # The tool has run, so the after-hooks must hear of it. Their effects commit only once.
            await self._end_regardless(outcome)
            raise

    async def _end_regardless(self, outcome: Outcome) -> None:
        task = self._end_in_background(outcome)
        with anyio.CancelScope(shield=True):
            await task.join(_PATIENCE)

    def _end_in_background(self, outcome: Outcome) -> Task[Vetted]:
        """Report in a task of the host's. A shield would not stop a second `Task.cancel`."""
        self.ended, reports = True, self._gate.background_reports
        task = Task(
            lambda: report(self._gate, self._generation, self.decision, outcome),
            name="plugward report",
            on_end=reports.discard,
        )
        reports.add(task)
        return task

    def _mark_ended(self) -> None:
        if self.ended:
            raise UsageError("this run has already been reported")
        self.ended = True


_ABANDONED = Outcome(error="its caller was cancelled during the check", ran=False)
_CANCELLED = Outcome(error="the call was cancelled", cancelled=True)


def describe(error: BaseException | str) -> str:
    return f"{type(error).__name__}: {error}" if isinstance(error, BaseException) else str(error)


async def report_whole(run: Run, outcome: Outcome) -> Any:
    """For `host.report`, whose caller states the whole outcome at once."""
    return (await run._end(outcome)).result


def skip_if_committed(gate: Gate, generation: Generation, attempts: list[Decision]) -> None:
    """A commit goes on when its caller is cancelled. Nobody would give back what it has charged."""

    async def settle() -> None:
        engine, pause = gate.runtime.engine, 0.01
        with suppress(PlugwardError), anyio.move_on_after(engine.reader.timeout):
            while True:  # a write that loses to another process goes back in line
                await engine.flush()
                is_over = not engine.writer.queued
                if (records := await logged_as(engine.reader, attempts[-1].id)) or is_over:
                    break
                await anyio.sleep(pause := 2 * pause)
            if records and records[-1].outcome == "allow" and attempts[-1].allowed:
                await report(gate, generation, attempts[-1], _ABANDONED)

    reports = gate.background_reports
    reports.add(Task(settle, name="plugward report", on_end=reports.discard))
