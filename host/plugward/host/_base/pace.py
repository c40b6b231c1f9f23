"""Keeping long work, such as a search or a sweep, from slowing the calls that are being judged."""

import math
import time

import anyio
import anyio.lowlevel

_QUIET_AFTER = 10.0  # seconds without a call, after which long work runs at full speed
_REST_FACTOR = 4
_LONGEST_STEP = 0.01  # seconds; a longer one has mostly waited, and left the loop to others


class Pace:
    """While calls come, all long work together gets about a fifth of the event loop."""

    def __init__(self) -> None:
        self.last_call = -math.inf
        """On the monotonic clock."""
        self._one_at_a_time = anyio.Lock()

    async def rest(self, since: float) -> None:
        """Call this between two steps. The last one began at `since`."""
        worked = min(time.monotonic() - since, _LONGEST_STEP)
        async with self._one_at_a_time:
            if time.monotonic() - self.last_call < _QUIET_AFTER:
                await anyio.sleep(_REST_FACTOR * worked)
            else:
                await anyio.lowlevel.checkpoint()
