"""How long a writer pauses when other processes want the same records."""

import random
from collections.abc import Collection

_LONGEST_ATTEMPT = 0.004  # seconds; a longer one has waited for something else
_MEMORY = 20  # commits


class Rivalry:
    """The process that has just committed would be first again, and the others would starve.

    So a winner gives way for about one attempt, and a loser waits less each time that it loses.
    """

    def __init__(self) -> None:
        self._contested: frozenset[str] = frozenset()
        self._losses = self._commits_left = 0

    def lost(self, keys: frozenset[str], seconds: float) -> float:
        self._contested, self._commits_left = keys, _MEMORY
        self._losses += 1
        return random.uniform(0, 2 * min(seconds, _LONGEST_ATTEMPT) / self._losses)

    def won(self, written: Collection[str], seconds: float) -> float:
        if not self._commits_left:
            return 0
        self._commits_left -= 1
        if self._contested.isdisjoint(written):
            return 0
        self._losses = 0
        return random.uniform(1, 2) * min(seconds, _LONGEST_ATTEMPT)
