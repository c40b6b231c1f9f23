"""One recorded call, judged again on the state that the replay has built so far."""

import time
from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from plugward.host._approvals import ledger
from plugward.host._base.clock import id_floor
from plugward.host._base.values import Json
from plugward.host._gate.chain import Judgement
from plugward.host._gate.request import Request
from plugward.host._history.replay.answers import Held, follow, is_retry
from plugward.host._history.replay.scratch import ScratchRecords
from plugward.host._model import layout
from plugward.host._model.approvals import Approval
from plugward.host._model.attrs import NO_ATTRS
from plugward.host._model.decision import ALLOW
from plugward.host._model.layout import Session
from plugward.host._model.records import DecisionOutcome, DecisionRecord
from plugward.host._registry import Generation
from plugward.host._runtime import Runtime
from plugward.host._state import sessions
from plugward.host._state.context import Ids
from plugward.host._state.family import Family
from plugward.host._state.keeper import Keeper
from plugward.host._storage.draft import Draft
from plugward.host._storage.engine import Engine

# The scratch store's own keys. An "era" is a session from one reset to the next.
_DOUBT = "doubt/"  # + the uid of an era, or the key of keyed state: why it cannot be relied on
_SEEN = "seen/"  # + a session's real uid: marks that it has had an era in this replay
_TOLD = "told/"  # + the uid of an era: marks that a result has said it is unfaithful
_HELD = "held/"  # + the recorded approval's id: Held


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
        live: Engine,
    ) -> None:
        self._runtime, self._keeper, self._generation = runtime, keeper, generation
        self._scratch, self._live = scratch, live
        self.pruned_until: datetime | None = None
        self.some_were_erased = False
        self._shares_with_root = any(
            any(extension.inherit for extension in plugin.extensions.values())
            or any(state.scope == "session" for state in plugin.keyed.values())
            for plugin in generation.plugins.values()
        )

    async def judge(self, record: DecisionRecord) -> Replayed:
        if record.session_uid is None:
            return Replayed(record=record, outcome=record.outcome, skipped=True)
        if record.editor and record.original_params is not None:  # the policies judged the edit
            replayed = await self.judge(replace(record, original_params=None))
            return replace(replayed, record=record)
        draft = Draft(self._scratch, time.monotonic() + self._runtime.engine.reader.timeout)
        family = await self._family(draft, record)
        root_key = record.root_session_key or record.parent or record.session_key
        ids = Ids(record.session_key, record.session_id or "", root_key, record.id)
        judgement = Judgement(self._runtime, _request(record), family, ids, record.at)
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
        unfaithful = await self._mark(family, _doubt(record) or await self._shared_doubt(judgement))

        if record.outcome == "pending" and held is None and ruling.outcome != "deny":
            expiry = record.at + timedelta(seconds=judgement.expires_in) if judgement.asks else None
            draft.put(f"{_HELD}{record.approval_id}", Held(expiry, judgement.asks))
        if ruling.outcome == "allow" and not retry:
            await self._commit(judgement, unfaithful)
        told = _TOLD + family.session.uid
        if newly_unfaithful := unfaithful is not None and not await draft.get(told, bool):
            draft.put(told, True)
        self._scratch.write(draft.writes)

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

    async def _approval_behind(self, record: DecisionRecord) -> Approval | None:
        id = record.approval_id or record.grant_id if record.outcome == "allow" else None
        entry = await ledger.find(self._live.view(), id) if id else None
        return entry.approval if entry else None

    async def _family(self, draft: Draft, record: DecisionRecord) -> Family:
        """The record names the root itself, so the sessions in between need not have made calls."""
        own = await self._era(draft, record.session_uid, record.session_id, record.at)
        family = Family(self._keeper, draft, own.uid, own)
        if record.root_uid is not None:
            family.root = await self._era(draft, record.root_uid, record.root_session_id, record.at)
            family.root_key = family.root.uid
        return family

    async def _era(
        self, draft: Draft, uid: str | None, session_id: str | None, now: datetime
    ) -> Session:
        """Each era is kept as a session of its own.

        A reset or a delete then needs no action, and a record that was logged late still finds the
        state that it stood on.
        """
        name = f"{uid}/{session_id}"
        if known := await sessions.find(draft, name, None):
            return known
        # A uid starts with its time of creation. An era that follows a reset we saw is whole.
        pruned = self.pruned_until and id_floor(self.pruned_until + timedelta(milliseconds=1))
        if pruned and name < pruned and not await draft.get(f"{_SEEN}{uid}", bool):
            draft.put(_DOUBT + name, "the session is older than the record, whose start was pruned")
        draft.put(f"{_SEEN}{uid}", True)
        session = Session(uid=name, session_id=session_id or "", updated_at=now)
        sessions.save(draft, name, session, now)
        return session

    def _other_params(self, record: DecisionRecord, judgement: Judgement) -> dict[str, Any] | None:
        if judgement.params is judgement.request.params:
            params = record.original_params
        else:
            scrubber = self._runtime.redactor.scrubber(judgement.json_values())
            params = msgspec.json.decode(layout.encode(scrubber.value(judgement.params)))
        return None if params == record.params else params

    async def _shared_doubt(self, judgement: Judgement) -> str | None:
        """Keyed state is shared between sessions, and carries doubt from one to the next."""
        draft = judgement.family.draft
        if layout.owner_words_key(judgement.family.session) in draft.reads:
            return "it read what the owner had said, which is not recorded"
        for key in [key for view in judgement.views.values() for key in view.fetched]:
            if await draft.get(_DOUBT + key, str):
                return "it read shared state that an unfaithful session had written"
        gone = "pruned" if self.pruned_until else "erased" if self.some_were_erased else None
        if gone and any(key.startswith(layout.KEYED) for key in draft.reads):
            return f"it read shared state, which calls that were {gone} may have written"
        return None

    async def _mark(self, family: Family, doubt: str | None) -> str | None:
        """Make the session unfaithful if there is cause, and return the first cause it had."""
        sharers = [family.session, family.require_root()][: 1 + self._shares_with_root]
        known = {era.uid: await family.draft.get(_DOUBT + era.uid, str) for era in sharers}
        doubt = next(filter(None, known.values()), doubt)
        for uid, earlier in known.items():
            if doubt and not earlier:
                family.draft.put(_DOUBT + uid, doubt)
        return doubt

    async def _commit(self, judgement: Judgement, unfaithful: str | None) -> None:
        draft, request = judgement.family.draft, judgement.request
        await judgement.commit(shadows=False)
        for key, value in list(draft.writes.items()):
            if key.startswith(layout.KEYED) and value is None:
                draft.delete(_DOUBT + key)
            elif key.startswith(layout.KEYED) and unfaithful:
                draft.put(_DOUBT + key, unfaithful)
        for guard in self._generation.chain(request.tool, request.kind).after.guards:
            plugin = guard.plugin
            if (plugin.extensions or plugin.keyed) and not plugin.shadow:
                doubt = f"the after-hook {guard.name} cannot be replayed: results are not recorded"
                await self._mark(judgement.family, doubt)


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
