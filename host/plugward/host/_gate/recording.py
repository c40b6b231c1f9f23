"""From a decision to its record."""

from datetime import datetime

from plugward.host._base.values import Json
from plugward.host._gate.chain import Judgement
from plugward.host._gate.request import Request
from plugward.host._model.attrs import NO_ATTRS
from plugward.host._model.decision import ALLOW, Decision, Ruling
from plugward.host._model.records import DecisionRecord
from plugward.host._model.redaction import Scrubber
from plugward.host._state import edits


def record_of(
    decision: Decision,
    request: Request,
    params: Json,
    ruling: Ruling,
    now: datetime,
    fingerprint: str,
    scrubber: Scrubber,
) -> DecisionRecord:
    record = DecisionRecord(
        id=decision.id,
        at=now,
        outcome=ruling.outcome,
        session_key=decision.session_key,
        tool=decision.tool,
        params=scrubber.value(params),
        fingerprint=fingerprint,
        session_id=decision.session_id,
        root_session_id=decision.root_session_id,
        call_id=decision.call_id,
        principal=decision.principal,
        kind=decision.kind,
    )
    if ruling is not ALLOW:
        record.code, record.reason = ruling.code, ruling.reason and scrubber.text(ruling.reason)
        record.plugin_id, record.policy_id = ruling.plugin_id, ruling.policy_id
        record.approval_id, record.approver = ruling.approval_id, ruling.approver
        record.fault, record.grant_id = ruling.fault, ruling.grant_id
    if request.attrs is not NO_ATTRS:
        record.attrs = scrubber.attrs(request.attrs)
    record.redacted, record.cut = scrubber.redacted, scrubber.cut
    return record


def record_with_steps(
    decision: Decision, ruling: Ruling, judgement: Judgement, fingerprint: str
) -> DecisionRecord:
    scrubber = judgement.runtime.redactor.scrubber(judgement.json_values())
    rewritten = judgement.params is not judgement.request.params
    original = scrubber.value(judgement.request.params) if rewritten else None
    call = decision, judgement.request, judgement.params
    record = record_of(*call, ruling, judgement.now, fingerprint, scrubber)
    judgement.scrub(scrubber)
    family, root = judgement.family, judgement.family.require_root()
    record.original_params, record.steps = original, judgement.steps
    record.editor = decision.edited_by
    record.session_uid, record.parent = family.session.uid, family.session.parent
    if record.parent is not None:
        record.root_uid, record.root_session_key = root.uid, family.root_key
    if root.updated_at != record.at:
        record.state_at = root.updated_at
    record.dropped, record.defaulted = judgement.dropped, judgement.request.defaulted
    record.edited = edits.author_of(family.session) or edits.author_of(root)
    for view in judgement.views.values():
        record.heard = view.heard or record.heard
        if view.fetched and record.edited is None:
            record.edited = edits.author_among(view.fetched.values())
    return record
