"""What the parts of one host share."""

import itertools
import logging
import secrets
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from plugward._concurrency import Task
from plugward.host._base.callback import Fault
from plugward.host._base.config import RecordOptions
from plugward.host._base.stalls import Stalls
from plugward.host._model.redaction import Redactor
from plugward.host._storage.engine import Engine
from plugward.host._storage.reader import not_running
from plugward.sdk import UsageError
from plugward.sdk.text import visible
from plugward.stores import Store

if TYPE_CHECKING:
    from plugward.host._registry import Generation

logger = logging.getLogger("plugward")

Clock = Callable[[], datetime | float]

MAX_RECENT_DIAGNOSTICS = 200


class Diagnostic(Struct, frozen=True):
    """Something wrong with a plugin that did not stop the host."""

    plugin_id: str
    code: str
    message: str


class Runtime:
    def __init__(
        self,
        store: Store,
        *,
        policy_timeout: float,
        check_timeout: float,
        clock: Clock | None,
        records: RecordOptions,
    ) -> None:
        self.engine = Engine(store, check_timeout, records.buffer)
        self.policy_timeout = policy_timeout
        self.records = records
        self.redactor = Redactor(records)
        self.now: Callable[[], datetime] = (
            partial(datetime.now, UTC) if clock is None else lambda: as_utc(clock(), "the clock")
        )
        self.loaded: Generation | None = None
        self.recent: deque[Diagnostic] = deque(maxlen=MAX_RECENT_DIAGNOSTICS)
        self.stalls = Stalls()
        self.reports: set[Task[Any]] = set()
        """Reports that go on after their callers were cancelled."""
        self.reseed()

    @property
    def generation(self) -> "Generation":
        if self.loaded is None:
            raise not_running()
        return self.loaded

    def reseed(self) -> None:
        """Called at each start, since workers may have been forked from one constructed host."""
        self._serials = itertools.count(secrets.randbits(47))

    def new_id(self, now: datetime) -> str:
        """A unique id that sorts by time."""
        return f"{id_floor(now)}{next(self._serials):012x}"

    def warn(self, plugin_id: str, what: str, fault: Fault) -> None:
        """Report a fault outside the gate, where there is no decision record to carry it."""
        message = f"{what} {fault.summary}"
        diagnostic = Diagnostic(plugin_id, fault.code, message)
        if diagnostic not in self.recent:
            self.recent.append(diagnostic)
        details = f"\n{self.redactor.traceback(fault.error)}" if fault.error else ""
        logger.warning("plugin %s: %s%s", plugin_id, visible(message), details)


def id_floor(moment: datetime) -> str:
    """Sorts after every id made before `moment`, and before the rest."""
    return f"{max(0, int(moment.timestamp() * 1000)):011x}"


def as_utc(moment: object, what: str) -> datetime:
    if isinstance(moment, datetime) and moment.tzinfo is not None:
        with suppress(OverflowError):  # on the calendar's first or last day
            return moment.astimezone(UTC)
    if isinstance(moment, int | float) and 0 <= moment < 1e11:
        return datetime.fromtimestamp(moment, UTC)
    raise UsageError(f"{what} must be a datetime with a time zone, or epoch seconds: {moment!r}")
