"""Letting shadow plugins take part in a call without ever deciding its fate.

A shadow's reads, writes and time can each make a commit fail. So shadows get one attempt, which
waits in no line. If that fails, the call is judged again by the other plugins alone, with what the
shadows said kept on record and their effects dropped.
"""

import time
from collections.abc import Awaitable, Callable, Collection, Set
from functools import partial
from typing import TypeVar

import msgspec

from plugward.host._base.callback import Fault
from plugward.host._model.records import Step
from plugward.host._registry import Guard, Phase
from plugward.host._state.sessions import SHADOWS_MAY_WRITE
from plugward.host._storage.draft import Draft
from plugward.host._storage.engine import Engine
from plugward.sdk import StoreError

T = TypeVar("T")

DROPPED = "shadow plugins were left out, so that they would not hold up the call"

_LONGEST_WAIT = 1.0  # seconds, for a commit that only shadows need


class Shadows:
    """The part that shadow plugins play in one check, or in one report."""

    def __init__(self, timeout: float) -> None:
        self._timeout, self._patience = timeout, timeout / 4
        self._started = time.monotonic()
        self._said: dict[tuple[str, str], tuple[Step, Fault | None]] = {}
        self._seconds = 0.0
        self.taking_part = True
        self.call_writes = False
        """Whether the latest evaluation writes anything but their effects."""

    def begin_evaluation(self, draft: Draft) -> None:
        """A call that has already waited long, perhaps for other calls' shadows, goes without."""
        self.taking_part &= time.monotonic() - self._started < self._patience + self._seconds
        self.call_writes = True
        if not self.taking_part:
            draft.tolerance = SHADOWS_MAY_WRITE

    def note(self, guard: Guard, step: Step, fault: Fault | None, seconds: float) -> None:
        self._said[guard.kind, guard.name] = step, fault
        self._seconds += seconds

    def recall(self, guard: Guard) -> tuple[Step, Fault | None] | None:
        """What the guard said while it still took part, without its effects."""
        if (said := self._said.get((guard.kind, guard.name))) is None:
            return None
        return msgspec.structs.replace(said[0], effects=(), memo=None), said[1]

    def end_evaluation(self, draft: Draft, *, call_writes: bool) -> None:
        self.call_writes = call_writes
        if draft.writes and not call_writes and not draft.durable:
            longest = min(_LONGEST_WAIT, self._patience)
            draft.deadline = min(draft.deadline, time.monotonic() + longest)

    def leave(self) -> float:
        """Take no further part, and return a deadline that makes up for the time they cost."""
        self.taking_part = False
        return max(self._started + self._timeout + self._seconds, time.monotonic() + self._patience)


def owners_in(phase: Phase, shadows: Shadows | None) -> Set[str]:
    """Whose state an evaluation needs."""
    return phase.owners if shadows is None or shadows.taking_part else phase.enforcing_owners


Work = Callable[[Shadows | None, Draft], Awaitable[T]]


def transact(
    engine: Engine, phase: Phase, work: Work[T], keys: Collection[str], *, slow: bool
) -> Awaitable[T]:
    """Run and commit the evaluation of a phase. `slow` work must not run in the writer."""
    if phase.has_shadows:
        return _with_shadows(engine, phase, work, keys, slow)
    if phase.quick and not slow:
        return engine.run_quick(partial(work, None), keys, likely_writes=phase.likely_writes)

    def evaluate(draft: Draft) -> Awaitable[T]:
        draft.tolerance = SHADOWS_MAY_WRITE  # another tool, or another host, may have shadows
        return work(None, draft)

    return engine.run_slow(
        evaluate, keys, likely_writes=phase.likely_writes, build_on_previous=True
    )


async def _with_shadows(
    engine: Engine, phase: Phase, work: Work[T], keys: Collection[str], slow: bool
) -> T:
    def evaluate(draft: Draft) -> Awaitable[T]:
        shadows.begin_evaluation(draft)
        return work(shadows, draft)

    shadows = Shadows(engine.reader.timeout)
    try:
        if phase.quick and not slow:  # it runs inside the writer, where it loses no race
            return await engine.run_quick(evaluate, keys, likely_writes=phase.likely_writes)
        return await engine.try_once(evaluate, keys)
    except StoreError as error:
        if error.code == "commit_unknown" and shadows.call_writes:
            raise  # to go on could charge the call twice
    except Exception:
        pass  # if no shadow was the cause, it happens again
    likely_writes, deadline = phase.likely_writes, shadows.leave()
    if phase.quick_without_shadows and not slow:
        return await engine.run_quick(
            evaluate, keys, likely_writes=likely_writes, deadline=deadline
        )
    return await engine.run_slow(
        evaluate, keys, likely_writes=likely_writes, build_on_previous=True, deadline=deadline
    )
