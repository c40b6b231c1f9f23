"""Slow work may await anything, so it runs in its caller, and the writer only checks its reads.

If they have gone stale it runs again, but first lines up for the keys that it lost the race for.
Without the line, n callers on one record would need n² attempts between them.
"""

from collections.abc import Collection, Set
from typing import TypeVar

from plugward.host._model import layout
from plugward.host._storage import attempt
from plugward.host._storage.attempt import Work
from plugward.host._storage.draft import Draft
from plugward.host._storage.reader import Reader
from plugward.host._storage.turns import Turn, Turns
from plugward.host._storage.writer import Writer, busy
from plugward.sdk import StoreError
from plugward.stores import Conflict

T = TypeVar("T")

_LONG_LINE = 16


class SlowWork:
    """One piece of work, from its first attempt to its commit.

    With `build_on_previous`, work in a line starts from what the work before it has sent to the
    writer, instead of waiting for that commit. A scan would not see those writes, so such work must
    not scan.
    """

    def __init__(
        self, reader: Reader, writer: Writer, turns: Turns, deadline: float, build_on_previous: bool
    ) -> None:
        self._reader, self._writer, self._turns, self._deadline = reader, writer, turns, deadline
        self._build_on_previous = build_on_previous
        self._turn: Turn | None = None
        self._conflicts = 0

    async def run(self, work: Work[T], keys: Collection[str], line_up_for: Set[str]) -> T:
        try:
            while True:
                draft = await self._next_draft(line_up_for)
                try:
                    return await self.attempt(work, draft, keys)
                except Conflict as conflict:
                    lost = conflict.keys
                if self._turn is not None:
                    self._turn.discard_handover()
                    self._build_on_previous = False  # hold the next turn until it has committed
                keys = attempt.keys_for_retry(draft, keys)
                if lost <= line_up_for:  # it had its turn, so the rival is another process
                    self._conflicts += 1
                    await attempt.back_off(self._conflicts)
                line_up_for = line_up_for | lost
                attempt.require_time(self._deadline)
        finally:
            if self._turn is not None:
                self._turn.end()

    async def attempt(self, work: Work[T], draft: Draft, keys: Collection[str]) -> T:
        """Run the work once. Raises `Conflict` if it loses a race."""
        contended = bool(self._turn or self._conflicts)
        try:
            result = await attempt.evaluate(self._reader, work, draft, keys)
            if contended:
                attempt.require_time(self._deadline)
            if draft.writes or draft.durable:
                await self._commit(draft)
            else:
                await attempt.end_without_commit(self._reader, self._writer, draft)
            return result
        except StoreError as error:
            if contended:
                attempt.blame_contention(error, self._deadline)
            raise

    async def _next_draft(self, line_up_for: Set[str]) -> Draft:
        draft, turn = Draft(self._reader, self._deadline), self._turn
        if line_up_for and (turn is None or turn.held != line_up_for):
            if turn is not None:
                turn.end()
            turn = self._turn = await self._turns.take(line_up_for, self._deadline)
            if turn is None:
                raise busy()
            if self._build_on_previous:
                draft.assume(turn.take_handover())
        return draft

    async def _commit(self, draft: Draft) -> None:
        async def adopt(current: Draft) -> None:
            if changed := current.changed_since(draft):
                current.require_unchanged(draft, changed)
            current.adopt(draft, changed)

        turn = self._turn
        if others_wait_for := self._turns.contended(draft.writes) - (turn.held if turn else set()):
            raise Conflict(others_wait_for)  # it may not jump their line
        followed = turn is not None and turn.hand_over(draft.writes, _shared(draft)) >= _LONG_LINE
        await self._writer.submit(adopt, list(draft.reads), draft.deadline, followed=followed)


def _shared(draft: Draft) -> dict[str, bytes | None]:
    """Every check reads the halts. The next in line need not, since its commit checks them."""
    return {layout.HALTS: draft.peek(layout.HALTS)} if layout.HALTS in draft.reads else {}
