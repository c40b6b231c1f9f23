"""Spans and metrics for checks, through the OpenTelemetry API.

Attributes hold ids, names and codes. Params, reasons, principals and session keys can carry secrets
or personal data, so they stay in the decision record, which a span names by its id.
"""

import logging
import os
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.metrics import Meter
    from opentelemetry.trace import Span, Tracer

    from plugward.host._model.decision import Decision
    from plugward.host._model.records import Step
    from plugward.host._storage.writer import Writer

logger = logging.getLogger("plugward")

_PROVIDER_VARIABLES = ("OTEL_PYTHON_TRACER_PROVIDER", "OTEL_PYTHON_METER_PROVIDER")
_SECONDS = (1e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 1, 5, 30)
_DEPTHS = (0, 1, 4, 16, 64, 256, 1024, 4096, 16_384)


class Watch:
    """What the gate notes about one check. Spans are made from it later, outside the writer."""

    def __init__(self) -> None:
        self.evaluations = 0
        self.began = 0
        self.steps: Sequence[Step] = ()

    def evaluating(self, steps: "Sequence[Step]") -> None:
        """An evaluation starts, and will fill `steps`. After a conflict there is another."""
        self.evaluations += 1
        self.began, self.steps = time.time_ns(), steps


class Telemetry:
    def __init__(self, tracer: "Tracer", meter: "Meter", writer: "Writer") -> None:
        self._tracer = tracer
        self._metrics = _Metrics(meter, writer)
        self._failed = False

    @classmethod
    def detect(cls, writer: "Writer") -> "Telemetry | None":
        """`None` unless the process has a provider. Whoever set one has imported the API."""
        if "opentelemetry" not in sys.modules and not any(map(os.getenv, _PROVIDER_VARIABLES)):
            return None
        try:
            from opentelemetry import metrics, trace

            tracers, meters = trace.get_tracer_provider(), metrics.get_meter_provider()
            if _is_placeholder(tracers) and _is_placeholder(meters):
                return None
            return cls(tracers.get_tracer("plugward"), meters.get_meter("plugward"), writer)
        except Exception as error:
            logger.warning("OpenTelemetry could not be set up, so nothing is exported: %r", error)
            return None

    async def observe(self, check: "Callable[[Watch], Awaitable[Decision]]") -> "Decision":
        watch, started, span = Watch(), time.perf_counter(), None
        scope = ExitStack()
        with self._harmless():
            span = scope.enter_context(self._tracer.start_as_current_span("plugward.check"))
            self._metrics.note_arrival()
        try:
            decision = await check(watch)
            with self._harmless():
                self._metrics.note_decision(decision, watch, time.perf_counter() - started)
                if span is not None and span.is_recording():
                    self._describe(span, decision, watch)
            return decision
        finally:
            with self._harmless():
                scope.close()

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        """A broken exporter must not cost the caller a decision that is already committed."""
        try:
            yield
        except Exception:
            if not self._failed:
                logger.exception("OpenTelemetry failed; checks go on, and this is logged once")
            self._failed = True

    def _describe(self, span: "Span", decision: "Decision", watch: Watch) -> None:
        from opentelemetry.trace import StatusCode

        names = {
            "plugward.decision.id": decision.id,
            "plugward.session.id": decision.session_id,
            "plugward.approval.id": decision.approval_id,
            "gen_ai.tool.name": decision.tool,
            "gen_ai.tool.call.id": decision.call_id,
        }
        span.set_attributes({**_outcome(decision), **_present(names)})
        span.set_attribute("plugward.evaluations", watch.evaluations)
        if decision.code is not None and _is_fault(decision, watch.steps):
            span.set_status(StatusCode.ERROR, decision.code)
        start = watch.began
        for step in watch.steps:
            name = f"plugward.{step.kind} {step.plugin_id}/{step.id}"
            child = self._tracer.start_span(name, attributes=_verdict(step), start_time=start)
            if step.verdict == "fault":
                child.set_status(StatusCode.ERROR, step.code)
            start += step.micros * 1000
            child.end(start)


class _Metrics:
    """No instrument is observable: a meter keeps only the first host's callback, and for ever."""

    def __init__(self, meter: "Meter", writer: "Writer") -> None:
        def histogram(name: str, unit: str, about: str) -> Callable[..., None]:
            bounds = _SECONDS if unit == "s" else _DEPTHS
            return meter.create_histogram(
                f"plugward.{name}", unit, about, explicit_bucket_boundaries_advisory=bounds
            ).record

        def counter(name: str, unit: str, about: str) -> Callable[..., None]:
            return meter.create_counter(f"plugward.{name}", unit, about).add

        self._writer = writer
        self._conflicts_counted = writer.conflicts
        self._decisions = counter("decisions", "{decision}", "Decisions, by outcome")
        self._check_time = histogram("check.duration", "s", "From a call to its decision")
        self._policy_time = histogram("policy.duration", "s", "One run of a hook or policy")
        self._retries = counter("check.retries", "{evaluation}", "Evaluations after the first")
        self._conflicts = counter("writer.conflicts", "{conflict}", "Commits that lost a race")
        self._queued = histogram("writer.queued", "{write}", "Writes that a check found waiting")
        self._buffered = histogram("writer.buffered", "{record}", "Records that it found waiting")

    def note_arrival(self) -> None:
        self._queued(self._writer.queued)
        self._buffered(self._writer.buffered)

    def note_decision(self, decision: "Decision", watch: Watch, seconds: float) -> None:
        self._decisions(1, _outcome(decision))
        self._check_time(seconds, {"plugward.outcome": decision.outcome})
        for step in watch.steps:
            self._policy_time(step.micros / 1e6, _verdict(step))
        if watch.evaluations > 1:
            self._retries(watch.evaluations - 1)
        if fresh := self._writer.conflicts - self._conflicts_counted:
            self._conflicts_counted += fresh
            self._conflicts(fresh)


def _is_placeholder(provider: object) -> bool:
    """The API's own providers drop everything."""
    return type(provider).__module__.startswith(("opentelemetry.trace", "opentelemetry.metrics"))


def _is_fault(decision: "Decision", steps: "Sequence[Step]") -> bool:
    """Whether something failed. A denial on purpose is the gate at work, and no error."""
    if decision.plugin_id is None and decision.approval_id is None:
        return True
    return any(step.verdict == "fault" and not step.shadow for step in steps)


def _outcome(decision: "Decision") -> dict[str, str]:
    return _present(
        {
            "plugward.outcome": decision.outcome,
            "plugward.code": decision.code,
            "plugward.plugin.id": decision.plugin_id,
            "plugward.policy.id": decision.policy_id,
        }
    )


def _verdict(step: "Step") -> dict[str, str | bool]:
    return {
        "plugward.plugin.id": step.plugin_id,
        "plugward.policy.id": step.id,
        "plugward.verdict": step.verdict,
        "plugward.shadow": step.shadow,
    }


def _present(attributes: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in attributes.items() if value is not None}
