"""`host.check`: from a call to a committed decision."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import anyio.lowlevel
from msgspec import Raw

from plugward._concurrency import Task
from plugward.host._base.callback import Fault
from plugward.host._gate import edits, pauses, reads
from plugward.host._gate.chain import Judgement
from plugward.host._gate.consent import consult
from plugward.host._gate.recording import record_of, record_with_steps
from plugward.host._gate.request import FarNormalize, Given, Request
from plugward.host._gate.shadows import Shadows, owners_in, transact
from plugward.host._gate.telemetry import Telemetry, Watch
from plugward.host._model import layout
from plugward.host._model.decision import ALLOW, Decision, Ruling
from plugward.host._model.halts import Halt, covering
from plugward.host._model.records import Step
from plugward.host._registry import Chain, Generation, Registry
from plugward.host._runtime import Runtime
from plugward.host._sessions import activity
from plugward.host._state import sessions
from plugward.host._state.context import Ids
from plugward.host._state.family import Family
from plugward.host._state.keeper import Keeper
from plugward.host._storage.draft import Draft
from plugward.sdk import PlugwardError, StoreError
from plugward.sdk.text import visible

logger = logging.getLogger("plugward")

_LONGEST_STRETCH = 0.001  # seconds of checks between two turns of the event loop
_GLANCE = 0.25  # seconds by which a read may hold up a refusal
_MISPLACED = ("forked_host", "wrong_loop")  # these denials cannot be recorded, so they are logged


class Gate:
    def __init__(
        self, runtime: Runtime, keeper: Keeper, registry: Registry, idle_days: float | None
    ) -> None:
        self.runtime, self.keeper, self._registry = runtime, keeper, registry
        self.background_reports: set[Task[Any]] = set()
        """Reports that go on after their callers were cancelled."""
        self.renew_after = timedelta(days=idle_days / 2) if idle_days else None
        """A check on a session that has been unchanged for this long writes to it. One that wrote
        nothing could not stop a sweep that is deleting the session at that very moment."""
        self._pause_at = 0.0
        self.telemetry: Telemetry | None = None
        self.on_abandoned: Callable[[Generation, list[Decision]], None] = lambda *_: None
        """Gets the attempts of a check whose caller has left, the last of which may yet commit."""

    async def check(
        self, given: Given, generation: Generation | None = None, watch: Watch | None = None
    ) -> Decision:
        if watch is None and self.telemetry is not None:
            return await self.telemetry.observe(partial(self.check, given, generation))
        runtime, request, id, started = self.runtime, None, "", time.monotonic()
        runtime.engine.reader.pace.last_call = started
        attempts: list[Decision] = []
        try:
            request = Request.of(given)
            if large := request.params.large:
                runtime.engine.reader.require_home()
                await runtime.stalls.give_way(started)
            awaits = False
            if (normalize := given.normalize) is not None:
                if isinstance(normalize, FarNormalize):
                    answer = await normalize.read(request.params.copy())
                    normalize, awaits = lambda _: answer, True
                read = partial(request.as_the_tool_reads_it, normalize)
                request = await runtime.stalls.aside(read) if large else read()
            generation = generation or self._registry.generation
            chain = generation.chain(request.tool, request.kind)
            phase, keys = chain.before, [sessions.store_key(request.session_key), layout.HALTS]
            if phase.readers:
                keys += reads.forecast(self.keeper, phase, request)
            if phase.far_readers:
                request, more = await reads.ask_processes(self.keeper, phase, request)
                keys = list(dict.fromkeys(keys + more))
            if not phase.likely_writes and started > self._pause_at:
                await self._pause()
            id = runtime.clock.new_id(runtime.clock.now())
            decide = partial(self._decide, id, request, generation, chain, watch, attempts)
            slow = large or awaits
            decision, faults = await transact(runtime.engine, phase, decide, keys, slow=slow)
        except Exception as error:
            request = request or Request.salvage(given)
            decision = await self._refuse(id, request, error)
            await self._pause()
        except anyio.get_cancelled_exc_class():
            if attempts and generation is not None:
                self.on_abandoned(generation, attempts)
            raise
        else:
            for step, _ in faults:
                log_fault(id, step)
        return decision

    async def _pause(self) -> None:
        """Let other tasks run. A loop of checks that change nothing would otherwise never yield."""
        await anyio.lowlevel.checkpoint()
        self._pause_at = time.monotonic() + _LONGEST_STRETCH

    async def _decide(
        self,
        id: str,
        request: Request,
        generation: Generation,
        chain: Chain,
        watch: Watch | None,
        attempts: list[Decision],
        shadows: Shadows | None,
        draft: Draft,
    ) -> tuple[Decision, list[tuple[Step, Fault]]]:
        """One attempt. Its effects, its use of an approval and its record all go into the draft."""
        runtime = self.runtime
        if request.session_id is not None:
            await _refuse_if_ended(draft, request)
        if draft.peek(layout.HALTS) is not None or layout.HALTS not in draft.reads:
            await _refuse_if_halted(draft, request)
        now, draft.author = runtime.clock.now(), None
        owners = owners_in(chain.before, shadows)
        family = await Family.ensure(
            self.keeper, draft, request.session_key, now, owners, parent=request.parent
        )
        family.require_root()
        if self.renew_after and now - activity.last_change(family.session) > self.renew_after:
            sessions.note_activity(draft, family.key, family.session, now)
        judgement = Judgement(
            runtime, request, request.params, family, Ids.of(family, id), now, shadows
        )
        if watch is not None:
            watch.evaluating(judgement.steps)
        ruling = await judgement.rewrite(chain.hooks) if chain.hooks else None
        if ruling is None and family.session.edits:
            ruling = await edits.apply(judgement, chain.hooks)
        if ruling is None and family.session.paused and (pause := await pauses.find(judgement)):
            # The call is under way and paid for. Only a policy that charged nothing can stop it.
            others = (p for p in chain.policies if p.name not in pause.charged)
            ruling = await judgement.judge(others) or await pauses.still_waiting(judgement, pause)
            if ruling is None and not await pauses.holds(judgement, pause):
                pauses.drop(judgement, pause)
                again = id, request, generation, chain, watch, attempts, shadows
                return await self._decide(*again, draft)
            if ruling is None:
                fresh = _decision(id, request, ALLOW, judgement)
                return pauses.take_up(judgement, pause, fresh), []
        ruling = ruling or await judgement.judge(chain.policies)
        if ruling is None:
            ruling = (
                await consult(judgement, id) if judgement.asks or family.session.asked else ALLOW
            )
        if judgement.edit:
            ruling = edits.explained(ruling, judgement.edit)
        if commits := ruling.outcome == "allow" and judgement.has_effects:
            await judgement.commit(shadows=False)
        draft.durable = runtime.records.durable
        if judgement.faults and generation.hears_faults:
            judgement.announce_faults()
        chain.before.likely_writes = call_writes = bool(draft.writes)
        if shadows is not None:
            if commits:
                await judgement.commit(shadows=True)
            shadows.end_evaluation(draft, call_writes=call_writes)
        decision = _decision(id, request, ruling, judgement)
        describe = partial(record_with_steps, decision, ruling, judgement, generation.fingerprint)
        record = await judgement.on_params(describe) if judgement.large else describe()
        draft.log.append((id, layout.encode(record)))
        if call_writes:
            attempts.append(decision)
        return decision, judgement.faults

    async def _refuse(self, id: str, request: Request, error: Exception) -> Decision:
        """Deny a call that could not be judged, or whose judgement could not be committed."""
        runtime, now = self.runtime, datetime.now(UTC)
        learn = partial(runtime.redactor.scrubber, request.json_values())
        misplaced = isinstance(error, PlugwardError) and error.code in _MISPLACED
        large = request.params.large and not misplaced
        scrubber = await runtime.stalls.aside(learn) if large else learn()
        if isinstance(error, PlugwardError):
            fault = isinstance(error, StoreError) or misplaced
            ruling = Ruling("deny", error.code, scrubber.text(str(error)), fault=fault)
            if fault:
                logger.warning("denied %s: %s", visible(request.tool), ruling.reason)
        else:
            reason = f"the host failed with {type(error).__name__}"
            ruling = Ruling("deny", "internal_error", reason, fault=True)
            logger.error("denied %s: %s", visible(request.tool), scrubber.traceback(error))
        with suppress(Exception):  # the embedder's clock may be what failed
            now = runtime.clock.now()
        decision = _decision(id or runtime.clock.new_id(now), request, ruling, None)
        if (generation := self._registry.loaded) is None or isinstance(error, _SessionIsGoneError):
            return decision
        call = decision, request, request.params
        record = record_of(*call, ruling, now, generation.fingerprint, scrubber)
        record.parent = request.parent  # it made no session, and must go with its parent's
        if ruling.code == "busy" or not ruling.fault:  # else the store may not even be read
            record.session_uid = await self._uid_of(request.session_key)
        runtime.engine.record_nowait([(decision.id, layout.encode(record))])
        if ruling.code == "halted" and runtime.records.durable:
            await runtime.engine.try_to_flush()
        return decision

    async def _uid_of(self, session_key: str) -> str | None:
        """A refused call too makes a session its caller's, for an erasure to find."""
        with suppress(PlugwardError), anyio.move_on_after(_GLANCE):
            return (await sessions.require(self.runtime.engine.view(), session_key)).uid
        return None


class _SessionIsGoneError(PlugwardError):
    """Its denial is not recorded: that could bring back what an erasure has just removed."""


async def _refuse_if_ended(draft: Draft, request: Request) -> None:
    if (session := await sessions.find(draft, request.session_key)) is None:
        raise _SessionIsGoneError("the session was deleted meanwhile", code="session_ended")
    if session.session_id != request.session_id:
        raise PlugwardError("the session was reset meanwhile", code="session_ended")


async def _refuse_if_halted(draft: Draft, request: Request) -> None:
    """No plugin runs, no session is made, and an approval keeps for when the halt is lifted."""
    halts = await draft.get(layout.HALTS, list[Halt]) or []
    who = request.principal, request.attrs.shared()
    if halt := covering(halts, request.tool, request.kind, *who):
        raise PlugwardError(f"an operator has halted this call: {halt.reason}", code="halted")


def log_fault(decision_id: str, step: Step) -> None:
    details = f"\n{step.traceback}" if step.traceback else ""
    name = visible(f"{step.plugin_id}/{step.id}")
    logger.error("decision %s: the %s %s %s%s", decision_id, step.kind, name, step.reason, details)


def _decision(id: str, request: Request, ruling: Ruling, judgement: Judgement | None) -> Decision:
    params, session_id, root_session_id = request.params, None, None
    objections: tuple[str, ...] = ()
    edited_by = notice = None
    if judgement is not None:
        family = judgement.family
        params, session_id = judgement.params, family.session.session_id
        if family.root is not family.session:
            root_session_id = family.require_root().session_id
        if judgement.objecting_shadows:
            objections = tuple(sorted(judgement.objecting_shadows))
        if edit := judgement.edit:
            edited_by = edit.by
            notice = edits.notice(judgement, edit) if ruling.outcome == "allow" else None
    return Decision(
        id=id,
        outcome=ruling.outcome,
        session_key=request.session_key,
        tool=request.tool,
        _params=Raw(params.text),
        call_id=request.call_id,
        principal=request.principal,
        _attrs=Raw(request.attrs.text),
        kind=request.kind,
        session_id=session_id,
        root_session_id=root_session_id,
        reason=ruling.reason,
        code=ruling.code,
        plugin_id=ruling.plugin_id,
        policy_id=ruling.policy_id,
        approval_id=ruling.approval_id,
        shadow_objections=objections,
        grant_id=ruling.grant_id,
        edited_by=edited_by,
        notice=notice,
    )
