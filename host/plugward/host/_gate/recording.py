"""From a decision to its record."""

from datetime import datetime

from plugward.host._audit.records import DecisionRecord
from plugward.host._audit.redaction import Scrubber
from plugward.host._gate.chain import Judgement
from plugward.host._gate.decision import Decision, Ruling
from plugward.host._runtime import Runtime


def record_of(
    decision: Decision, ruling: Ruling, now: datetime, fingerprint: str, scrubber: Scrubber
) -> DecisionRecord:
    params = scrubber.value(decision._params)
    return DecisionRecord(
        id=decision.id,
        at=now,
        outcome=ruling.outcome,
        session_key=decision.session_key,
        tool=decision.tool,
        params=params,
        fingerprint=fingerprint,
        session_id=decision.session_id,
        root_session_id=decision.root_session_id,
        call_id=decision.call_id,
        principal=decision.principal,
        code=ruling.code,
        reason=ruling.reason and scrubber.text(ruling.reason),
        plugin_id=ruling.plugin_id,
        policy_id=ruling.policy_id,
        fault=ruling.fault,
        approval_id=ruling.approval_id,
        approver=ruling.approver,
        redacted=scrubber.redacted,
        cut=scrubber.cut,
    )


def record_with_steps(
    runtime: Runtime, decision: Decision, ruling: Ruling, judgement: Judgement, fingerprint: str
) -> DecisionRecord:
    scrubber = runtime.redactor.scrubber(judgement.json_values())
    rewritten = judgement.params is not judgement.request.params
    original = scrubber.value(judgement.request.params) if rewritten else None
    record = record_of(decision, ruling, judgement.now, fingerprint, scrubber)
    judgement.scrub(scrubber)
    family, root = judgement.family, judgement.family.require_root()
    record.original_params, record.steps = original, judgement.steps
    record.session_uid, record.parent = family.session.uid, family.session.parent
    if record.parent is not None:
        record.root_uid = root.uid
    if root.updated_at != record.at:
        record.state_at = root.updated_at
    record.edited = family.session.edited or root.edited
    if not record.edited and any(stage.read_edited for stage in judgement.stages.values()):
        record.edited = "a plugin"
    return record
