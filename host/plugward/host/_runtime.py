"""What the parts of one host share.

The gate and the loader use nearly all of it. Every other part is handed only the pieces it needs.
"""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct

from plugward.host._base.callback import Fault
from plugward.host._base.clock import Clock
from plugward.host._base.config import RecordOptions
from plugward.host._base.stalls import Stalls
from plugward.host._base.values import Json
from plugward.host._model.redaction import Redactor
from plugward.host._storage.engine import Engine
from plugward.sdk.text import visible
from plugward.stores import Store

logger = logging.getLogger("plugward")

MAX_RECENT_DIAGNOSTICS = 200
_MAX_MESSAGE = 1000


class Diagnostic(Struct, frozen=True):
    """Something wrong with a plugin that did not stop the host."""

    plugin_id: str
    code: str
    message: str


class Diagnostics:
    """Takes plugins' faults outside the gate, where there is no decision record to carry them."""

    def __init__(self, redactor: Redactor) -> None:
        self.redactor = redactor
        self.recent: deque[Diagnostic] = deque(maxlen=MAX_RECENT_DIAGNOSTICS)

    def warn(self, plugin_id: str, what: str, fault: Fault, inputs: Sequence[Json] = ()) -> None:
        """The error may quote a secret of the `inputs` that the plugin was given."""
        message = f"{what} {fault.summary}"
        diagnostic = Diagnostic(plugin_id, fault.code, message)
        if diagnostic not in self.recent:
            self.recent.append(diagnostic)
        scrubber = self.redactor.scrubber(inputs)
        details = f"\n{scrubber.traceback(fault.error)}" if fault.error else ""
        logger.warning("plugin %s: %s%s", plugin_id, visible(message), details)

    def forget(self, plugin_id: str, what: str) -> None:
        """Of something that works again."""
        for each in list(self.recent):
            if each.plugin_id == plugin_id and each.message.startswith(f"{what} "):
                self.recent.remove(each)

    def message_of(self, error: BaseException) -> str:
        texts = (f"{type(each).__name__}: {each}" for each in islice(_leaves(error), 5))
        return self.redactor.scrubber(()).text("; ".join(texts), _MAX_MESSAGE)

    def describe(self, fault: Fault, inputs: Sequence[Json] = ()) -> str:
        """The fault with its error's own message, for an operator."""
        detail = f": {fault.error}" if fault.error else ""
        return self.redactor.scrubber(inputs).text(fault.summary + detail)


def _leaves(error: BaseException) -> Iterator[BaseException]:
    """A task group wraps the real errors in one that says only how many there were."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error


class Runtime:
    def __init__(
        self,
        store: Store,
        *,
        policy_timeout: float,
        check_timeout: float,
        clock: Clock,
        records: RecordOptions,
    ) -> None:
        self.engine = Engine(store, check_timeout, records.buffer)
        self.clock, self.policy_timeout, self.records = clock, policy_timeout, records
        self.redactor = Redactor(records)
        self.diagnostics = Diagnostics(self.redactor)
        self.stalls = Stalls()
