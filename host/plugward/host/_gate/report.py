"""`host.report`: the outcome of an allowed call, and its after-hooks."""

import copy
import logging
from collections.abc import Sequence, Set
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from plugward.host._approvals import ledger
from plugward.host._base.callback import Fault
from plugward.host._base.clock import SKEW, id_floor
from plugward.host._gate import reads
from plugward.host._gate.chain import MAX_REASON, Evaluation
from plugward.host._gate.check import Gate, log_fault
from plugward.host._gate.request import Request
from plugward.host._gate.shadows import Shadows, owners_in, transact
from plugward.host._model import layout
from plugward.host._model.decision import Decision, Withheld, as_text
from plugward.host._model.records import Change, DecisionRecord, Report, Step
from plugward.host._registry import Generation, Guard
from plugward.host._state import edits, sessions
from plugward.host._state.context import Ids, PluginView
from plugward.host._state.declared import Extension, Keyed
from plugward.host._state.family import Family
from plugward.host._storage.draft import Draft
from plugward.host._storage.log import logged_as
from plugward.sdk import Effect, Outcome, PlugwardError, Replace

logger = logging.getLogger("plugward")

ALREADY = "the decision was already "
OVERTAKEN = "the session was reset or deleted after the check"
"""How `Report.dropped` begins if none of its effects were committed."""
ONLY_SETTLED = f"{OVERTAKEN}, so only its memos were settled, with its root"

_MAX_COUNTS = 16


class Vetted(NamedTuple):
    result: Any
    """What to hand on."""
    changed: bool
    """Whether that is a replacement, or `Withheld`."""


class _AskTheLogError(Exception):
    """The decision may have been pruned or erased, or only its record names its root."""


Logged = Sequence[DecisionRecord] | None
"""The decision's records, or `None` as long as there was no need to look for them."""


async def report(
    gate: Gate, generation: Generation, decision: Decision, outcome: Outcome
) -> Vetted:
    runtime = gate.runtime
    request = Request.behind(decision)
    phase, params = generation.chain(request.tool, request.kind).after, request.params

    async def work(logged: Logged, shadows: Shadows | None, draft: Draft) -> _Review:
        draft.author, owners = None, owners_in(phase, shadows)
        review = await _Review.of(gate, draft, owners, decision, request, outcome, shadows)
        if phase.guards:
            review.memos = await draft.get(layout.MEMOS + decision.id, layout.Memos) or {}
        if review.memos and review.is_over and decision.root_session_id:
            await review.find_root(logged, owners)
        for guard in phase.guards:
            await review.vet(guard)
        if await review.would_undo_an_erasure(logged):
            return review
        if decision.approval_id:
            await ledger.note_outcome(draft, decision.approval_id, decision.id, outcome.status)
        views = review.views.values()
        call_writes = bool(draft.writes) or any(
            review.settles(view) and not view.plugin.shadow for view in views
        )
        dropped = await review.commit(logged)
        record = await review.on_params(partial(review.record, dropped))
        draft.log.append((decision.id, layout.encode(record)))
        draft.durable = runtime.records.durable
        if review.faults and generation.hears_faults:
            review.announce_faults()
        if shadows is not None:
            shadows.end_evaluation(draft, call_writes=call_writes)
        return review

    engine = runtime.engine
    keys = [sessions.store_key(decision.session_key)] if phase.guards or outcome.error else []
    if phase.guards:
        keys += layout.MEMOS + decision.id, *reads.forecast(gate.keeper, phase, request)
    try:
        try:
            review = await transact(engine, phase, partial(work, None), keys, slow=params.large)
        except _AskTheLogError:
            await engine.flush()
            again = partial(work, await logged_as(engine.reader, decision.id))
            review = await transact(engine, phase, again, keys, slow=params.large)
    except PlugwardError as failure:
        logger.error("decision %s: its outcome was not recorded: %s", decision.id, failure)
        if all(guard.plugin.shadow for guard in phase.guards):
            return Vetted(outcome.result, changed=False)
        reason = f"the tool ran, but its result is withheld: {failure}"
        return Vetted(Withheld(reason, failure.code), changed=True)
    for step, _ in review.faults:
        log_fault(decision.id, step)
    if review.withheld is not None:
        return Vetted(review.withheld, changed=True)
    return Vetted(review.outcome.result, changed=review.outcome is not outcome)


class _Review(Evaluation, kw_only=True):
    """The evaluation after the tool. A failing hook does not stop the others: the tool has run."""

    decision: Decision
    outcome: Outcome
    session_is_gone: bool
    withheld: Withheld | None = None
    memos: layout.Memos = msgspec.field(default_factory=dict)

    @classmethod
    async def of(
        cls,
        gate: Gate,
        draft: Draft,
        owners: Set[str],
        decision: Decision,
        request: Request,
        outcome: Outcome,
        shadows: Shadows | None,
    ) -> "_Review":
        keeper = gate.keeper
        now, key = keeper.clock.now(), decision.session_key
        family = await Family.find(keeper, draft, key, owners) if draft.reads else None
        root_key = family.root_key if family else key
        ids, is_gone = Ids(key, decision.session_id or "", root_key, decision.id), False
        if family is None or family.session.session_id != decision.session_id:
            is_gone = family is None or family.session.uid > decision.id  # and not just reset
            family = Family(keeper, draft, key, sessions.new(keeper.clock, now))
        if family.root is None:
            family.root = sessions.new(keeper.clock, now)
        call = gate.runtime, request, request.params, family, ids, now, shadows
        return cls(*call, decision=decision, outcome=outcome, session_is_gone=is_gone)

    @property
    def is_over(self) -> bool:
        """Whether the session was reset or deleted after the check."""
        return self.family.session.session_id != self.decision.session_id

    async def find_root(self, logged: Logged, owners: Set[str]) -> None:
        """The end of a child must not keep its root from settling what the child was charged."""
        if logged is None:
            raise _AskTheLogError
        family, key = self.family, logged[0].root_session_key if logged else None
        above = key and await Family.find(family.keeper, family.draft, key, owners)
        if above and above.root and above.session.session_id == self.decision.root_session_id:
            family.root_key, family.root = above.root_key, above.root
            family.ancestor_ids = above.session.session_id, *above.ancestor_ids
            self.ids = msgspec.structs.replace(self.ids, root_session_key=above.root_key)

    async def vet(self, guard: Guard) -> None:
        outcome = self.outcome
        if guard.plugin.shadow and not self.dropped:
            try:
                outcome = copy.deepcopy(outcome)  # or it could change the result in place
            except Exception:
                outcome = msgspec.structs.replace(outcome, result=None, returned=msgspec.UNSET)
        if memo := self.memos.get(guard.plugin.owner):
            outcome = msgspec.structs.replace(outcome, memo=layout.plain(memo))
        step = await self.run(guard, self._after, outcome)
        if step and step.verdict == "fault" and not guard.plugin.shadow and self.withheld is None:
            reason = f"the tool ran, but its result is withheld: {guard.name} {step.reason}"
            self.withheld = Withheld(reason, step.code or "", guard.plugin.id, guard.id)

    async def would_undo_an_erasure(self, logged: Logged) -> bool:
        """Whether this report holds anything of a call that is erased, or is being erased."""
        if not (self.session_is_gone and (self.outcome.error or self.faults or self.has_effects)):
            return False
        draft = self.family.draft
        erased_at = await draft.get(layout.LAST_ERASURE, datetime)
        if erased_at is None or self.decision.id >= id_floor(erased_at + SKEW):
            return False
        if logged is None:
            raise _AskTheLogError
        return not logged or bool(await draft.get(f"{layout.DOOMED}{logged[0].session_uid}", bool))

    def settles(self, view: PluginView) -> bool:
        """With a memo, to change nothing is a settlement too, which no later report may undo."""
        if view.plugin.shadow and view.plugin.id in self.decision.shadow_objections:
            return False
        return view.has_effects or view.plugin.owner in self.memos

    async def commit(self, logged: Logged) -> str | None:
        """Put the effects into the draft, once for each decision. Say why any were dropped."""
        dropped = None
        if views := list(filter(self.settles, self.views.values())):
            if earlier := await self._mark_as_reported(logged):
                return earlier
            for view in views:
                for target in [target for target in view.changes if self._outdated(target[0])]:
                    del view.changes[target]
                    dropped = OVERTAKEN
                await self.commit_effects(view)
        if self.views and self.is_over and not any(view.has_effects for view in views):
            dropped = OVERTAKEN  # a replay must know why the after-hooks found nothing to settle
        return ONLY_SETTLED if dropped and self._has_its_root() else dropped

    async def _mark_as_reported(self, logged: Logged) -> str | None:
        """Or say why it is too late for that."""
        draft, mark = self.family.draft, layout.REPORTS + self.decision.id
        await draft.load((mark, layout.PRUNED))
        if await draft.get(mark, bool):
            return ALREADY + "reported"
        if not logged and self.decision.id <= (await draft.get(layout.PRUNED, str) or ""):
            if logged is None:
                raise _AskTheLogError
            return ALREADY + "pruned"
        draft.put(mark, True)
        return None

    def record(self, dropped: str | None) -> Report:
        error, root = self.outcome.error, self.family.require_root()
        if error or self.faults or self.has_effects:  # the rest holds no text but our own
            scrubber = self.runtime.redactor.scrubber(self.json_values())
            self.scrub(scrubber)
            error = error and scrubber.text(error, MAX_REASON)
        return Report(
            at=self.now,
            status=self.outcome.status,
            error=error,
            steps=self.steps,
            withheld=self.withheld is not None,
            dropped=dropped or self.dropped,
            usage=_counts(self.outcome.data) if self.request.kind == "model" else None,
            wrote=root.uid if self.has_effects and root.updated_at == self.now else None,
        )

    def _outdated(self, state: Extension | Keyed) -> bool:
        if isinstance(state, Keyed) and state.scope == "global":
            return False
        if not (isinstance(state, Keyed) or state.inherit):
            return self.is_over
        return not self._has_its_root() or (self.is_over and state.owner not in self.memos)

    def _has_its_root(self) -> bool:
        """The root of that time may have been given a parent since. Its family keeps the effect."""
        decision, family = self.decision, self.family
        line = family.session.session_id, *family.ancestor_ids
        root_then = decision.root_session_id or decision.session_id
        return root_then in line and line[-1] == family.require_root().session_id

    async def _after(self, guard: Guard, step: Step, verdict: object) -> None:
        parts = verdict if isinstance(verdict, list | tuple) else [verdict]
        for part in parts:
            if not isinstance(part, Effect | Replace):
                raise Fault.bad_verdict(part, "None, effects or Replace")
        await self.propose(guard, step, [part for part in parts if isinstance(part, Effect)])
        if step.effects:
            step.effects = tuple([await self._with_checksum(guard, c) for c in step.effects])
        for replace in (part for part in parts if isinstance(part, Replace)):
            step.verdict = "replace"
            if not guard.plugin.shadow:
                self.outcome = _replaced(self.outcome, replace.result)

    async def _with_checksum(self, guard: Guard, change: Change) -> Change:
        if change.job or (state := guard.plugin.state_of(change)) is None:
            return change
        before = await self.views[guard.plugin.id].stored(state, change.key)
        return msgspec.structs.replace(change, replaces=edits.checksum(before))


def _counts(usage: object) -> dict[str, int] | None:
    """Its numbers alone, should an embedder report the model's whole answer."""
    pairs = usage.items() if isinstance(usage, dict) else ()
    counts = ((name, n) for name, n in pairs if type(n) is int and name.endswith("tokens"))
    return dict(islice(counts, _MAX_COUNTS)) or None


def _replaced(outcome: Outcome, result: object) -> Outcome:
    """The next hook must not see the old error either, or its own replacement could restore it."""
    error = None if outcome.error is None else as_text(result)
    return Outcome(result, error, outcome.ran, outcome.cancelled)
