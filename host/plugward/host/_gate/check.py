"""`host.check`: from a call to a committed decision."""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

import anyio.lowlevel
from msgspec import Raw

from plugward.host._audit.records import Step
from plugward.host._callback import Fault
from plugward.host._gate.chain import Judgement
from plugward.host._gate.consent import consult
from plugward.host._gate.decision import ALLOW, Decision, Ruling
from plugward.host._gate.recording import record_of, record_with_steps
from plugward.host._gate.request import Request
from plugward.host._plugins.registry import Chain, Generation
from plugward.host._runtime import Runtime
from plugward.host._state.family import Family
from plugward.host._storage import layout
from plugward.host._storage.draft import Draft
from plugward.host._telemetry import Telemetry, Watch
from plugward.sdk import PlugwardError, StoreError
from plugward.sdk.text import visible

logger = logging.getLogger("plugward")

_LONGEST_STRETCH = 0.001  # seconds of checks between two turns of the event loop
_MISPLACED = ("forked_host", "wrong_loop")  # these denials cannot be recorded, so they are logged


class Gate:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._pause_at = 0.0
        self.telemetry: Telemetry | None = None

    async def check(
        self,
        session_key: str,
        tool: str,
        params: Mapping[str, Any],
        call_id: str | None,
        principal: str | None,
        parent: str | None,
        generation: Generation | None = None,
        watch: Watch | None = None,
    ) -> Decision:
        if watch is None and self.telemetry is not None:
            call = session_key, tool, params, call_id, principal, parent, generation
            return await self.telemetry.observe(partial(self.check, *call))
        request = None
        id = ""
        try:
            request = Request.of(session_key, tool, params, call_id, principal, parent)
            generation = generation or self._runtime.generation
            chain = generation.chain(request.tool)
            if not chain.likely_writes and time.monotonic() > self._pause_at:
                await self._pause()
            id = self._runtime.new_id(self._runtime.now())
            decision, faults = await self._runtime.engine.transact(
                partial(self._decide, id, request, generation, chain, watch),
                (layout.SESSIONS + request.session_key,),
                quick=chain.quick,
                likely_writes=chain.likely_writes,
                relay=True,
            )
        except Exception as error:
            request = request or Request.salvage(session_key, tool, call_id, principal)
            decision = self._refuse(id, request, error)
            await self._pause()
        else:
            for step, _ in faults:
                log_fault(id, step)
        return decision

    async def _pause(self) -> None:
        """A tight loop of checks that never wait for a commit must not starve the flush."""
        await anyio.lowlevel.checkpoint()
        self._pause_at = time.monotonic() + _LONGEST_STRETCH

    async def _decide(
        self,
        id: str,
        request: Request,
        generation: Generation,
        chain: Chain,
        watch: Watch | None,
        draft: Draft,
    ) -> tuple[Decision, list[tuple[Step, Fault]]]:
        """One attempt. Its effects, its use of an approval and its record all go into the draft."""
        runtime = self._runtime
        now = runtime.now()
        family = await Family.ensure(
            runtime, draft, request.session_key, now, parent=request.parent
        )
        family.require_root()
        judgement = Judgement(request, family, now)
        if watch is not None:
            watch.evaluating(judgement.steps)
        ruling = await judgement.judge(chain.guards)
        if ruling is None:
            ruling = (
                await consult(judgement, id) if judgement.asks or family.session.asked else ALLOW
            )
        if ruling.outcome == "allow" and judgement.has_effects:
            await judgement.commit()
        decision = _decision(id, request, ruling, judgement)
        record = record_with_steps(runtime, decision, ruling, judgement, generation.fingerprint)
        draft.log.append((id, layout.encode(record)))
        draft.durable = runtime.records.durable
        chain.likely_writes = bool(draft.writes)
        return decision, judgement.faults

    def _refuse(self, id: str, request: Request, error: Exception) -> Decision:
        """Deny a call that could not be judged, or whose judgement could not be committed."""
        runtime, now = self._runtime, datetime.now(UTC)
        scrubber = runtime.redactor.scrubber([request.params])
        if isinstance(error, PlugwardError):
            fault = isinstance(error, StoreError) or error.code in _MISPLACED
            ruling = Ruling("deny", error.code, scrubber.text(str(error)), fault=fault)
            if fault:
                logger.warning("denied %s: %s", visible(request.tool), ruling.reason)
        else:
            reason = f"the host failed with {type(error).__name__}"
            ruling = Ruling("deny", "internal_error", reason, fault=True)
            logger.error("denied %s: %s", visible(request.tool), scrubber.traceback(error))
        with suppress(Exception):  # the embedder's clock may be what failed
            now = runtime.now()
        decision = _decision(id or runtime.new_id(now), request, ruling, None)
        if runtime.loaded is not None:
            record = record_of(decision, ruling, now, runtime.loaded.fingerprint, scrubber)
            runtime.engine.record_nowait([(decision.id, layout.encode(record))])
        return decision


def log_fault(decision_id: str, step: Step) -> None:
    details = f"\n{step.traceback}" if step.traceback else ""
    name = visible(f"{step.plugin_id}/{step.id}")
    logger.error("decision %s: the %s %s %s%s", decision_id, step.kind, name, step.reason, details)


def _decision(id: str, request: Request, ruling: Ruling, judgement: Judgement | None) -> Decision:
    params, session_id, root_session_id = request.params, None, None
    objections: tuple[str, ...] = ()
    if judgement is not None:
        family = judgement.family
        params, session_id = judgement.params, family.session.session_id
        if family.root is not family.session:
            root_session_id = family.require_root().session_id
        if judgement.objecting_shadows:
            objections = tuple(sorted(judgement.objecting_shadows))
    return Decision(
        id=id,
        outcome=ruling.outcome,
        session_key=request.session_key,
        tool=request.tool,
        _params=Raw(params),
        call_id=request.call_id,
        principal=request.principal,
        session_id=session_id,
        root_session_id=root_session_id,
        reason=ruling.reason,
        code=ruling.code,
        plugin_id=ruling.plugin_id,
        policy_id=ruling.policy_id,
        approval_id=ruling.approval_id,
        shadow_objections=objections,
    )
