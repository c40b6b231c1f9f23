"""The log, gone through again on the state that the replay has built so far."""

import time
from datetime import timedelta
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from plugward.host._approvals import ledger
from plugward.host._base.values import Json
from plugward.host._gate.chain import Evaluation, Judgement
from plugward.host._gate.report import ALREADY
from plugward.host._gate.request import Request
from plugward.host._history.replay import effects
from plugward.host._history.replay.answers import Held, as_recorded, follow, is_retry
from plugward.host._history.replay.eras import Eras, pass_on
from plugward.host._history.replay.past import PastTranscripts
from plugward.host._history.replay.scratch import ScratchRecords
from plugward.host._model import layout
from plugward.host._model.approvals import Approval
from plugward.host._model.attrs import NO_ATTRS
from plugward.host._model.decision import ALLOW
from plugward.host._model.records import Act, DecisionOutcome, DecisionRecord, Logged, Report
from plugward.host._registry import Generation
from plugward.host._runtime import Runtime
from plugward.host._state.context import Ids
from plugward.host._state.keeper import Keeper
from plugward.host._storage.draft import Draft

# The scratch store's own keys
_TOLD = "told/"  # + the uid of an era: marks that a result has said it is unfaithful
_HELD = "held/"  # + the recorded approval's id: Held
_RUNNING = "running/"  # + the id of an allowed call whose report will matter: its record
_EARLY = "early/"  # + the id of a call: its report, which another worker logged before it


class Replayed(Struct, frozen=True, kw_only=True):
    """A recorded decision, beside what the other configuration would have decided."""

    record: DecisionRecord
    outcome: DecisionOutcome
    changed: bool = False
    """Whether the outcome differs, or the params with which an allowed call runs."""
    code: str | None = None
    reason: str | None = None
    plugin_id: str | None = None
    policy_id: str | None = None
    fault: bool = False
    params: dict[str, Any] | None = None
    """The final params, if they differ from the record's."""
    unfaithful: str | None = None
    """Why this result cannot be relied on. It holds for the rest of the session."""
    newly_unfaithful: bool = False
    """Whether this is the session's first such result."""
    skipped: bool = False
    """The call never reached a policy, as when the store was down, so it was not replayed."""


class Rehearsal:
    """`runtime` has the plugins loaded, and an engine that never starts, so they reach no store."""

    def __init__(
        self,
        runtime: Runtime,
        keeper: Keeper,
        generation: Generation,
        scratch: ScratchRecords,
        past: PastTranscripts,
    ) -> None:
        self._runtime, self._generation = runtime, generation
        self._scratch, self._past, self.eras = scratch, past, Eras(keeper, generation)
        self._has_diverged = False

    async def take(self, id: str, logged: Logged) -> Replayed | None:
        """Only a decision has a result."""
        self._runtime.clock.now = lambda: logged.at
        draft = Draft(self._scratch, time.monotonic() + self._runtime.engine.reader.timeout)
        replayed = None
        if isinstance(logged, DecisionRecord):
            replayed = replace(await self._judge(draft, _as_judged(logged)), record=logged)
            self._has_diverged |= replayed.changed
        elif isinstance(logged, Act):
            await self._act(draft, logged)
        else:
            await self._report(draft, id, logged)
        self._scratch.write(draft.writes)
        return replayed

    async def _judge(self, draft: Draft, record: DecisionRecord) -> Replayed:
        if record.session_id is None:
            return Replayed(record=record, outcome=record.outcome, skipped=True)
        self._past.turn_to(record)
        family = await self.eras.family(draft, record)
        request, ids = _request(record), _ids(record)
        judgement = Judgement(self._runtime, request, request.params, family, ids, record.at)
        # A shadow plugin could change no outcome, so it need not run.
        guards = self._generation.chain(record.tool, record.kind).before.guards
        enforcing = (guard for guard in guards if not guard.plugin.shadow)
        held = await draft.get(_HELD + record.approval_id, Held) if record.approval_id else None

        retry = is_retry(record, held)
        ruling = ALLOW if retry else await judgement.judge(enforcing)
        params = None if retry else self._other_params(record, judgement)
        if ruling is None:
            real = await self._approval_behind(record) if judgement.asks else None
            ruling = follow(record, judgement.asks, held, real, same_params=params is None)
        doubt = _doubt(record) or await self.eras.shared_doubt(judgement)
        unfaithful = await self.eras.mark(family, doubt or await self._past.doubt())
        commits = ruling.outcome == "allow" and not retry
        is_the_same = record.fingerprint == self._generation.fingerprint and not self._has_diverged
        if unfaithful and is_the_same:  # the record has what this config made of the real state
            ruling, params = as_recorded(record), None

        if record.outcome == "pending" and held is None and ruling.outcome != "deny":
            expiry = record.at + timedelta(seconds=judgement.expires_in) if judgement.asks else None
            if expiry or ruling.outcome == "allow":
                draft.put(f"{_HELD}{record.approval_id}", Held(expiry, judgement.asks))
        if ruling.outcome == "allow" and commits:
            await judgement.commit(shadows=False)
            pass_on(draft, unfaithful)
            await self._begin(draft, replace(record, params=params or record.params))
        told = _TOLD + family.session.uid
        if newly_unfaithful := unfaithful is not None and not await draft.get(told, bool):
            draft.put(told, True)

        reason, redactor = ruling.reason, self._runtime.redactor
        return Replayed(
            record=record,
            outcome=ruling.outcome,
            changed=ruling.outcome != record.outcome
            or (ruling.outcome == "allow" and params is not None),
            code=ruling.code,
            reason=reason and redactor.scrubber(judgement.json_values()).text(reason),
            plugin_id=ruling.plugin_id,
            policy_id=ruling.policy_id,
            fault=ruling.fault,
            params=params,
            unfaithful=unfaithful,
            newly_unfaithful=newly_unfaithful,
        )

    async def _begin(self, draft: Draft, record: DecisionRecord) -> None:
        """A call that ran only in the replay is taken to succeed at once."""
        if not effects.with_state(self._generation.chain(record.tool, record.kind)):
            return
        draft.put(_RUNNING + record.id, replace(record, steps=[], original_params=None))
        if record.outcome != "allow":
            await self._report(draft, record.id, Report(at=record.at, status="ok"))
        elif early := await draft.get(_EARLY + record.id, Report):
            await self._report(draft, record.id, early)

    async def _report(self, draft: Draft, id: str, report: Report) -> None:
        if (report.dropped or "").startswith(ALREADY):
            return
        if (record := await draft.get(_RUNNING + id, DecisionRecord)) is None:
            if any(step.effects for step in report.steps):
                draft.put(_EARLY + id, report)
            return
        self._past.turn_to(record)
        family = await self.eras.family(draft, record)
        request, ids = _request(record), _ids(record)
        evaluation = Evaluation(self._runtime, request, request.params, family, ids, report.at)
        guards = effects.with_state(self._generation.chain(record.tool, record.kind))
        doubt = await effects.of_report(evaluation, guards, report)
        doubt = doubt or await self.eras.shared_doubt(evaluation)
        pass_on(draft, await self.eras.mark(family, doubt))
        if any(view.has_effects for view in evaluation.views.values()):
            draft.delete(_RUNNING + id)

    async def _act(self, draft: Draft, act: Act) -> None:
        if (plugin := self._generation.plugins.get(act.plugin_id)) and not plugin.shadow:
            family = await self.eras.family(draft, act)
            await self.eras.mark(family, await effects.of_act(family, plugin, act))

    async def _approval_behind(self, record: DecisionRecord) -> Approval | None:
        id = record.approval_id or record.grant_id if record.outcome == "allow" else None
        entry = await ledger.find(self._past.live.view(), id) if id else None
        return entry.approval if entry else None

    def _other_params(self, record: DecisionRecord, judgement: Judgement) -> dict[str, Any] | None:
        if judgement.params is judgement.request.params:
            params = record.original_params
        else:
            scrubber = self._runtime.redactor.scrubber(judgement.json_values())
            params = msgspec.json.decode(layout.encode(scrubber.value(judgement.params)))
        return None if params == record.params else params


def _as_judged(record: DecisionRecord) -> DecisionRecord:
    """If an approver edited the call, it was the edit that the policies judged."""
    return replace(record, original_params=None) if record.editor else record


def _ids(record: DecisionRecord) -> Ids:
    root_key = record.root_session_key or record.parent or record.session_key
    return Ids(record.session_key, record.session_id or "", root_key, record.id)


def _request(record: DecisionRecord) -> Request:
    params = record.params if record.original_params is None else record.original_params
    call = record.session_key, record.tool, Json(layout.encode(params))
    attrs = Json(layout.encode(record.attrs)) if record.attrs else NO_ATTRS
    return Request(
        *call, record.call_id, record.principal, attrs, record.kind, defaulted=record.defaulted
    )


def _doubt(record: DecisionRecord) -> str | None:
    if record.edited:
        return f"{record.edited} wrote state outside the gate, before decision {record.id}"
    if record.cut:
        return f"the params of decision {record.id} were cut"
    if record.redacted:
        return f"secrets were redacted from the params of decision {record.id}"
    return None
