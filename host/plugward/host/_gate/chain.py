"""One pass of a call through its hooks and policies. Nothing here writes."""

import math
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from plugward.host._base import values
from plugward.host._base.callback import Fault
from plugward.host._base.stalls import NOTICEABLE
from plugward.host._base.values import Json, check_seconds, freeze, well_formed
from plugward.host._gate.reads import foreseen
from plugward.host._gate.request import FarNormalize, Request, normalized
from plugward.host._gate.shadows import DROPPED, Shadows
from plugward.host._jobs import queue
from plugward.host._jobs.handles import Handle, job_of
from plugward.host._model import grants, layout
from plugward.host._model.decision import Ruling
from plugward.host._model.jobs import Cause
from plugward.host._model.records import Change, Step
from plugward.host._model.redaction import Scrubber, labelled
from plugward.host._registry import Guard
from plugward.host._runtime import Diagnostics, Runtime
from plugward.host._state.context import Context, Ids, PluginView
from plugward.host._state.family import Family
from plugward.host._state.handles import tracked
from plugward.sdk import Allow, Ask, Deny, Effect, Question, Rewrite, StoreError
from plugward.sdk.events import GuardFaulted

T = TypeVar("T")

MAX_REASON = 2000

Judge = Callable[[Guard, Step, Any], Awaitable[None]]


class Applied(NamedTuple):
    """An approver's edit, which has taken the place of the call's own params."""

    approval_id: str
    by: str
    ticket: str
    original: Json
    given: Json
    shown: Json


def loses_an_edit(guard: Guard, verdict: object) -> bool:
    """Whether the call goes on without what the guard may have done to its copy of the params."""
    return guard.kind != "after" and not isinstance(verdict, Rewrite | Deny)


def warn_of_lost_edit(diagnostics: Diagnostics, guard: Guard) -> None:
    guard.warned = True
    summary = (
        "changed `call.params` in place, which has no effect on the call; to change it, return"
        " `Rewrite(params)` from a `before_tool_call` hook"
    )
    what = f"its {guard.kind} {guard.id!r}"
    diagnostics.warn(guard.plugin.id, what, Fault("params_edited", summary))


class Evaluation(Struct, eq=False):
    """Runs guards, and collects their steps, their faults and their proposed effects."""

    runtime: Runtime
    request: Request
    params: Json
    """The request's, until a hook or an approver changes them."""
    family: Family
    ids: Ids
    now: datetime
    shadows: Shadows | None = None
    steps: list[Step] = []
    faults: list[tuple[Step, Fault]] = []
    views: dict[str, PluginView] = {}
    has_effects: bool = False

    @property
    def dropped(self) -> str | None:
        return DROPPED if self.shadows and not self.shadows.taking_part else None

    async def run(self, guard: Guard, judge: Judge, *extra: object) -> Step | None:
        """Call one guard and let `judge` read its verdict. Any failure becomes a fault step."""
        plugin, draft, stalls = guard.plugin, self.family.draft, self.runtime.stalls
        if plugin.shadow and not (self.shadows and self.shadows.taking_part):
            return self._recall(guard)
        if (view := self.views.get(plugin.id)) is None:
            view = self.views[plugin.id] = PluginView(plugin, self.family, self.now)
        step = Step(guard.kind, plugin.id, plugin.version, guard.id, shadow=plugin.shadow)
        self.steps.append(step)
        # A bundled plugin never changes the params. Any other gets a copy, to do with as it likes.
        read = self.params.shared if plugin.bundled else self.params.copy
        call = self.request.call(await stalls.aside(read) if self.params.large else read())
        callback, fault, started = guard.callback, None, time.monotonic()
        token = tracked.set(True)
        try:
            if guard.reads:
                await view.load(guard.reads.run_inline((call,)))
            elif guard.forecast:
                await view.load(foreseen(self.request, guard))
            elif view.loaded:
                view.loaded = {}
            arguments = call, *extra, Context(view, self.ids)
            if callback.place == "inline":
                verdict = callback.run_inline(arguments)
            else:
                verdict = await callback.run(*arguments, deadline=draft.deadline, stalls=stalls)
            if view.error is not None:
                raise view.error
            if verdict is not None:
                await judge(guard, step, verdict)
            own_copy = not (plugin.bundled or plugin.isolation or guard.warned or self.params.large)
            if own_copy and loses_an_edit(guard, verdict) and call.params != self.params.shared():
                warn_of_lost_edit(self.runtime.diagnostics, guard)
        except (Exception, SystemExit) as error:
            cause, view.error = view.error or error, None
            if isinstance(cause, StoreError) and not plugin.shadow:
                raise cause from None
            fault = Fault.of(cause)
            step.verdict, step.code, step.reason = "fault", fault.code, fault.summary
            self.faults.append((step, fault))
        finally:
            tracked.reset(token)
        elapsed = time.monotonic() - started
        step.micros = int(elapsed * 1e6)
        if plugin.shadow and self.shadows:
            self.shadows.note(guard, step, fault, elapsed)
            draft.deadline += elapsed  # a slow shadow must not run the real gate out of time
        if callback.place == "inline":
            if elapsed > NOTICEABLE:
                await stalls.give_way(started)
            else:
                stalls.count(elapsed)  # many short steps hold the loop as well as one long one
        return step

    def _recall(self, guard: Guard) -> Step | None:
        if not (said := self.shadows and self.shadows.recall(guard)):
            return None
        step, fault = said
        self.steps.append(step)
        if fault is not None:
            self.faults.append((step, fault))
        return step

    async def propose(self, guard: Guard, step: Step, effects: Sequence[Effect]) -> None:
        view = self.views[guard.plugin.id]
        changes: list[Effect] = []
        jobs: list[Effect] = []
        for effect in effects:
            if not isinstance(effect, Effect):
                raise Fault.bad_verdict(effect, "an effect made with `becomes` or `later`")
            (jobs if isinstance(effect.handle, Handle) else changes).append(effect)
        if jobs:
            self._propose_jobs(view, step, jobs)
        proposed = await view.propose(changes)
        for (state, key), value in proposed.items():
            step.effects += (Change(state.namespace, value and value.json, key or None, not value),)
            self.has_effects = True

    def _propose_jobs(self, view: PluginView, step: Step, effects: Sequence[Effect]) -> None:
        request, family = self.request, self.family
        attrs = self.runtime.redactor.scrubber([request.attrs]).attrs(request.attrs)
        for effect in effects:
            job = job_of(effect, family.keeper, view.plugin.owner, self.now)
            job.cause = Cause(
                session_key=request.session_key,
                session_uid=family.session.uid,
                principal=request.principal,
                attrs=attrs,
                decision_id=self.ids.decision_id,
            )
            view.jobs.append(job)
            step.effects += (Change(job.name, job.payload, job.key, job=True),)
            self.has_effects = True

    async def commit_effects(self, view: PluginView) -> None:
        await view.commit()
        for job in () if view.plugin.shadow else view.jobs:
            queue.propose(self.family.draft, job)

    def announce_faults(self) -> None:
        """An event is sent by a commit, so this makes one."""
        draft, call = self.family.draft, (self.request.session_key, self.request.tool)
        for step in (step for step, _ in self.faults if not step.shadow):
            guard = step.plugin_id, step.id, step.code or ""
            draft.events.append(GuardFaulted(self.ids.decision_id, *call, *guard))
            draft.durable = True

    @property
    def large(self) -> bool:
        return self.params.large or self.request.params.large

    async def on_params(self, work: Callable[[], T]) -> T:
        """Do work whose time grows with the params, off the loop if they are large."""
        return await self.runtime.stalls.aside(work) if self.large else work()

    def json_values(self) -> list[Json]:
        """All the JSON that goes into this evaluation's record."""
        found = self.request.json_values()
        if self.params is not self.request.params:
            added = self.runtime.redactor.added_variables(self.request.params, self.params)
            found += self.params, *added
        for step in self.steps if self.has_effects else ():
            found += [labelled(change) for change in step.effects if not change.unset]
            if step.memo is not None:
                found.append(Json(step.memo))
        return found

    def scrub(self, scrubber: Scrubber) -> None:
        for step in self.steps:
            scrubber.step(step)
        for step, fault in self.faults:
            step.traceback = None if fault.error is None else scrubber.traceback(fault.error)


class Judgement(Evaluation):
    """The evaluation before the tool: hooks rewrite, then policies judge the final params."""

    asks: list[Question] = []
    askers: list[Guard] = []
    expires_in: float = math.inf
    objecting_shadows: set[str] = set()
    edit: Applied | None = None
    _stopped_shadows: set[str] = set()
    _memos: dict[str, Any] = {}

    async def judge(self, guards: Iterable[Guard]) -> Ruling | None:
        """Return the first denial, if there is one."""
        for guard in guards:
            plugin = guard.plugin
            if plugin.id in self._stopped_shadows:
                continue
            step = await self.run(guard, self._hook if guard.kind == "hook" else self._policy)
            if step is None or not step.objected:
                continue
            if plugin.shadow:
                self.objecting_shadows.add(plugin.id)
            if step.verdict == "ask":
                continue
            if plugin.shadow:
                self._stopped_shadows.add(plugin.id)
            elif step.verdict == "deny":
                return Ruling("deny", "denied", step.reason, plugin.id, guard.id)
            else:
                reason = f"blocked because the {guard.kind} {guard.name} {step.reason}"
                return Ruling("deny", step.code, reason, plugin.id, guard.id, fault=True)
        return None

    async def rewrite(self, hooks: Sequence[Guard]) -> Ruling | None:
        """Run the hooks. What they write is read as the tool would, before policies see it."""
        before, ruling = self.params, await self.judge(hooks)
        if ruling is None and self.params is not before:
            self.params = await self.as_read(self.params)
        return ruling

    async def as_read(self, params: Json) -> Json:
        if (normalize := self.request.normalize) is None:
            return params
        if isinstance(normalize, FarNormalize):
            return freeze(await normalize.read(params.copy()))
        return await self.on_params(partial(normalized, params, normalize))

    async def digest(self) -> str:
        """What tells this call, with its params as they are now, from any other in its session."""
        return await self.on_params(partial(self.request.digest, self.params))

    def seals(self) -> list[str]:
        """One for each policy that asks: see `grants.seal`."""
        attrs = self.request.attrs.shared()
        return [grants.seal(guard.name, guard.info.description, attrs) for guard in self.askers]

    async def commit(self, *, shadows: bool) -> None:
        """Put the effects of an allowed call into the draft, a shadow's only if it agreed."""
        for id, view in self.views.items():
            if view.plugin.shadow != shadows or id in self.objecting_shadows:
                continue
            if view.has_effects:
                await self.commit_effects(view)
            if view.memo is not None:
                self._memos[view.plugin.owner] = view.memo
                self.family.draft.put(layout.MEMOS + self.ids.decision_id, self._memos)

    async def _hook(self, guard: Guard, step: Step, verdict: object) -> None:
        if isinstance(verdict, Rewrite):
            params, step.verdict = freeze(verdict.params), "rewrite"
            if not guard.plugin.shadow:
                self.params = params
        elif isinstance(verdict, Deny):
            self._deny(guard, step, verdict)
        else:
            raise Fault.bad_verdict(verdict, "None, Rewrite or Deny")

    async def _policy(self, guard: Guard, step: Step, verdict: object) -> None:
        if isinstance(verdict, Allow):
            if verdict.effects:
                await self.propose(guard, step, verdict.effects)
            if verdict.memo is not None:
                self._note(guard, step, verdict.memo)
            step.verdict = "allow"
        elif isinstance(verdict, Deny):
            self._deny(guard, step, verdict)
        elif isinstance(verdict, Ask):
            await self._ask(guard, step, verdict)
        else:
            raise Fault.bad_verdict(verdict, "None, Allow, Deny or Ask")

    async def _ask(self, guard: Guard, step: Step, ask: Ask) -> None:
        title = self._text(ask.title, "a title") or f"{guard.name} asks for approval"
        description = self._text(ask.description, "a description")
        expires_in = check_seconds(ask.expires_in, "expires_in")
        await self.propose(guard, step, ask.effects)
        if ask.memo is not None:
            self._note(guard, step, ask.memo)
        step.verdict, step.reason = "ask", title
        if not guard.plugin.shadow:
            terms = tuple(map(well_formed, ask.approvers)), ask.quorum, ask.not_requester
            offers = ask.allow_edit, ask.allow_remember
            self.asks.append(
                Question(guard.plugin.id, guard.id, title, description, *terms, *offers)
            )
            self.askers.append(guard)
            self.expires_in = min(self.expires_in, expires_in)

    def _note(self, guard: Guard, step: Step, memo: object) -> None:
        """Objects from a plugin's several policies are merged, so that each can have its key."""
        view = self.views[guard.plugin.id]
        text, copy = values.round_trip(memo, values.SMALL, "the memo", values.ANY)
        both = isinstance(view.memo, dict) and isinstance(copy, dict)
        view.memo, step.memo, self.has_effects = view.memo | copy if both else copy, text, True

    def _deny(self, guard: Guard, step: Step, deny: Deny) -> None:
        step.reason = self._text(deny.reason, "a reason") or f"blocked by {guard.name}"
        step.verdict = "deny"

    def _text(self, text: object, what: str) -> str:
        if not isinstance(text, str):
            raise Fault.bad_verdict(text, f"a string as {what}")
        if len(text) <= MAX_REASON:
            return well_formed(self.runtime.redactor.without_variables(text))
        # Masked before the cut, since half a secret would no longer be recognised.
        return self.runtime.redactor.scrubber(self.json_values()).text(text, MAX_REASON)
