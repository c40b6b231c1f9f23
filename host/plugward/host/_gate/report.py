"""`host.report`: the outcome of an allowed call, and its after-hooks."""

import copy
import logging
from datetime import datetime
from typing import Any

import msgspec

from plugward.host._approvals import ledger
from plugward.host._audit.records import Report, RunStatus, Step
from plugward.host._callback import Fault
from plugward.host._gate.chain import MAX_REASON, Evaluation
from plugward.host._gate.check import log_fault
from plugward.host._gate.decision import Decision, Withheld
from plugward.host._gate.request import Request
from plugward.host._plugins.registry import Generation, Guard
from plugward.host._runtime import Runtime
from plugward.host._state.declared import Extension
from plugward.host._state.family import Family, session_record
from plugward.host._storage import layout
from plugward.host._storage.draft import Draft
from plugward.host._values import check_name
from plugward.sdk import Effect, Outcome, Replace, StoreError, UsageError

logger = logging.getLogger("plugward")


async def report(
    runtime: Runtime,
    generation: Generation,
    decision: Decision,
    result: Any,
    error: BaseException | str | None,
    ran: bool,
) -> Any:
    if not isinstance(decision, Decision) or not decision.allowed:
        raise UsageError("only an allowed decision can be reported", code="not_allowed")
    check_name(decision.id, "the decision id")
    if isinstance(error, BaseException):
        error = f"{type(error).__name__}: {error}"
    outcome = Outcome(result, None if error is None else str(error), ran)
    status: RunStatus = "not_run" if not ran else "ok" if error is None else "error"
    chain = generation.chain(decision.tool)

    async def work(draft: Draft) -> _Review:
        review = await _Review.of(runtime, draft, decision, outcome)
        for guard in chain.after:
            await review.vet(guard)
        dropped = await review.commit()
        if decision.approval_id:
            await ledger.note_outcome(draft, decision.approval_id, decision.id, status)
        draft.log.append((decision.id, layout.encode(review.record(status, dropped))))
        draft.durable = runtime.records.durable
        return review

    keys = (session_record(decision.session_key),) if chain.after else ()
    try:
        review = await runtime.engine.transact(work, keys, quick=chain.quick_after)
    except StoreError as failure:
        logger.error("decision %s: its outcome was not recorded: %s", decision.id, failure)
        if all(guard.plugin.shadow for guard in chain.after):
            return result
        return Withheld(f"the tool ran, but its result is withheld: {failure}", failure.code)
    for step, _ in review.faults:
        log_fault(decision.id, step)
    return review.outcome.result if review.withheld is None else review.withheld


class _Review(Evaluation):
    """The evaluation after the tool. A failing hook does not stop the others: the tool has run."""

    def __init__(self, decision: Decision, outcome: Outcome, family: Family, now: datetime) -> None:
        call = decision.session_key, decision.tool, bytes(decision._params)
        super().__init__(Request(*call, decision.call_id, decision.principal), family, now)
        self.decision, self.outcome = decision, outcome
        self.withheld: Withheld | None = None

    @classmethod
    async def of(
        cls, runtime: Runtime, draft: Draft, decision: Decision, outcome: Outcome
    ) -> "_Review":
        now, key = runtime.now(), decision.session_key
        family = await Family.find(runtime, draft, key) if draft.reads else None
        if family is None or family.session.session_id != decision.session_id:
            family = Family.blank(runtime, draft, key, now)
        if family.root is None:
            family.root = Family.blank(runtime, draft, family.root_key, now).session
        return cls(decision, outcome, family, now)

    async def vet(self, guard: Guard) -> None:
        outcome = self.outcome
        if guard.plugin.shadow:
            try:
                outcome = copy.deepcopy(outcome)  # or it could change the result in place
            except Exception:
                outcome = msgspec.structs.replace(outcome, result=None)
        step = await self.run(guard, self._after, outcome)
        if step.verdict == "fault" and not guard.plugin.shadow and self.withheld is None:
            reason = f"the tool ran, but its result is withheld: {guard.name} {step.reason}"
            self.withheld = Withheld(reason, step.code or "", guard.plugin.id, guard.id)

    async def commit(self) -> str | None:
        """Put the effects into the draft, once for each decision. Say why any were dropped."""
        objected = self.decision.shadow_objections
        stages = [
            stage
            for id, stage in self.stages.items()
            if stage.changes and not (stage.plugin.shadow and id in objected)
        ]
        if not stages:
            return None
        draft, mark = self.family.draft, layout.REPORTS + self.decision.id
        await draft.load((mark, layout.PRUNED))
        if await draft.get(mark, bool):
            return "the decision was already reported"
        if self.decision.id <= (await draft.get(layout.PRUNED, str) or ""):
            return "the decision was already pruned"
        draft.put(mark, True)
        dropped = None
        for stage in stages:
            for target in [target for target in stage.changes if self._outdated(target[0])]:
                del stage.changes[target]
                dropped = "the session was reset or deleted after the check"
            await stage.commit(edited="an after-hook")
        return dropped

    def record(self, status: RunStatus, dropped: str | None) -> Report:
        scrubber = self.family.runtime.redactor.scrubber(self.json_values())
        self.scrub(scrubber)
        error = self.outcome.error
        return Report(
            at=self.now,
            status=status,
            error=error and scrubber.text(error, MAX_REASON),
            steps=self.steps,
            withheld=self.withheld is not None,
            dropped=dropped,
        )

    def _outdated(self, state: object) -> bool:
        if not isinstance(state, Extension):
            return False
        decision, family = self.decision, self.family
        if family.session.session_id != decision.session_id:
            return True
        root_then = decision.root_session_id or decision.session_id
        return state.inherit and family.require_root().session_id != root_then

    async def _after(self, guard: Guard, step: Step, verdict: object) -> None:
        parts = verdict if isinstance(verdict, list | tuple) else [verdict]
        for part in parts:
            if not isinstance(part, Effect | Replace):
                raise Fault.bad_verdict(part, "None, effects or Replace")
        await self.stage(guard, step, [part for part in parts if isinstance(part, Effect)])
        for replace in (part for part in parts if isinstance(part, Replace)):
            step.verdict = "replace"
            if not guard.plugin.shadow:
                self.outcome = msgspec.structs.replace(self.outcome, result=replace.result)
