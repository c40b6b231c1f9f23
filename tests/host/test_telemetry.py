"""Spans and metrics, read back through the real OpenTelemetry SDK."""

import subprocess
import sys

import anyio
import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from plugward.host import Host
from plugward.sdk import Allow, Ask, Deny
from plugward.stores import Conflict, MemoryStore
from tests.support import KEY, budget, gather, policy, trusted

pytestmark = pytest.mark.anyio


class Collected:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)

    def spans(self):
        return {span.name: span for span in self.exporter.get_finished_spans()}

    def points(self, name):
        [scope] = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return [p for m in scope.metrics if m.name == name for p in m.data.data_points]


@pytest.fixture
def otel(monkeypatch):
    """A process can set its providers only once, so the getters are replaced instead."""
    collected = Collected()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: collected.tracers)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: collected.meters)
    return collected


async def test_a_check_and_its_policies_are_spans_in_the_callers_trace(otel):
    tracer = otel.tracers.get_tracer("agent")

    async def look_up(call, ctx):
        with tracer.start_as_current_span("lookup"):
            await anyio.sleep(0.002)
        return Deny("no")

    async with Host(":memory:", plugins=[budget(5, name="cap"), policy(look_up)]) as host:
        with tracer.start_as_current_span("turn"):
            decision = await host.check(KEY, "pay", {}, call_id="c1")
    spans = otel.spans()
    check, cap = spans["plugward.check"], spans["plugward.policy budget/cap"]
    guard = spans["plugward.policy guard/check"]
    assert check.parent == spans["turn"].context
    assert cap.parent == guard.parent == spans["lookup"].parent == check.context
    assert check.start_time <= cap.start_time <= cap.end_time <= guard.start_time
    assert guard.start_time + 1_000_000 < guard.end_time <= check.end_time
    assert [span.attributes["plugward.verdict"] for span in (cap, guard)] == ["allow", "deny"]
    assert dict(check.attributes) == {
        "plugward.outcome": "deny",
        "plugward.code": "denied",
        "plugward.plugin.id": "guard",
        "plugward.policy.id": "check",
        "plugward.decision.id": decision.id,
        "plugward.session.id": decision.session_id,
        "plugward.evaluations": 1,
        "gen_ai.tool.name": "pay",
        "gen_ai.tool.call.id": "c1",
    }


@pytest.mark.parametrize(
    ("key", "verdict", "is_error"),
    [
        (KEY, None, False),
        (KEY, Deny("no"), False),
        (KEY, Ask("ok?"), False),
        (KEY, "not a verdict", True),
        ("", None, True),
    ],
)
async def test_only_a_failure_is_an_error(otel, key, verdict, is_error):
    async with Host(":memory:", plugins=[policy(lambda call, ctx: verdict)]) as host:
        await host.check(key, "pay", {})
    assert (otel.spans()["plugward.check"].status.status_code is StatusCode.ERROR) == is_error


async def test_nothing_private_is_exported(otel):
    def quote(call, ctx):
        if call.tool == "raise":
            raise ValueError(call.params["note"])
        return Deny(call.params["note"])

    async with Host(":memory:", plugins=[policy(quote)]) as host:
        for tool in ("raise", "deny"):
            await host.check("PRIVATE key", tool, {"note": "PRIVATE"}, principal="PRIVATE name")
    spans = [span.to_json() for span in otel.exporter.get_finished_spans()]
    assert len(spans) == 4
    assert "PRIVATE" not in "".join(spans) + otel.reader.get_metrics_data().to_json()


async def test_the_metrics_of_two_hosts_add_up(otel):
    for _ in range(2):
        async with Host(":memory:", plugins=[budget(2)]) as host:
            for _ in range(3):
                await host.check(KEY, "pay", {})
    counts = {p.attributes["plugward.outcome"]: p.value for p in otel.points("plugward.decisions")}
    assert counts == {"allow": 4, "deny": 2}
    for name in ("check.duration", "policy.duration", "writer.queued", "writer.buffered"):
        assert sum(point.count for point in otel.points(f"plugward.{name}")) == 6


async def test_conflicts_and_queue_depth_are_measured(otel):
    class Contended(MemoryStore):
        async def commit(self, batch):
            if batch.writes and not committing.is_set():
                committing.set()
                await release.wait()
                raise Conflict(batch.writes)
            await super().commit(batch)

    async def second():
        await committing.wait()
        release.set()
        await host.check("other", "pay", {})

    committing, release = anyio.Event(), anyio.Event()
    async with Host(Contended(), plugins=[budget(9)], background=False) as host:
        await gather(lambda: host.check(KEY, "pay", {}), second)
    assert [point.value for point in otel.points("plugward.writer.conflicts")] == [1]
    assert [(p.min, p.max) for p in otel.points("plugward.writer.queued")] == [(0, 1)]


async def test_an_evaluation_that_is_repeated_is_counted(otel):
    handles = []

    @trusted("count")
    def count(api):
        handles.append(used := api.session_extension("n", int, description="N", default=0))

        @api.trusted_tool_policy("add", description="Add one")
        async def add(call, ctx):
            value = ctx.get(used)
            reading.set()
            await changed.wait()
            return Allow(used.becomes(value + 1))

    async def interfere():
        await reading.wait()
        await handles[0].set(KEY, 5)
        changed.set()

    reading, changed = anyio.Event(), anyio.Event()
    async with Host(":memory:", plugins=[count]) as host:
        await host.sessions.upsert(KEY)
        await gather(lambda: host.check(KEY, "pay", {}), interfere)
    assert otel.spans()["plugward.check"].attributes["plugward.evaluations"] == 2
    assert [point.value for point in otel.points("plugward.check.retries")] == [1]


@pytest.mark.parametrize("when", ["on_start", "on_end"])
async def test_a_broken_exporter_costs_no_decision(otel, caplog, when):
    broken = type("Broken", (SpanProcessor,), {when: lambda *_, **__: 1 / 0})
    otel.tracers.add_span_processor(broken())
    async with Host(":memory:", plugins=[budget(1)]) as host:
        assert [(await host.check(KEY, "pay", {})).outcome for _ in "12"] == ["allow", "deny"]
    assert caplog.text.count("OpenTelemetry failed") == 1
    assert not trace.get_current_span().is_recording()


async def test_a_provider_that_cannot_be_loaded_does_not_stop_the_host(monkeypatch, caplog):
    monkeypatch.setenv("OTEL_PYTHON_TRACER_PROVIDER", "misspelt")
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)  # another test's framework may set one
    async with Host(":memory:") as host:
        assert await host.check(KEY, "pay", {})
    assert "OpenTelemetry could not be set up" in caplog.text


SCRIPT = """
import sys, anyio
from plugward.host import Host

async def check():
    async with Host(":memory:") as host:
        assert await host.check("s", "t", {})
        return host._gate.telemetry

assert anyio.run(check) is None and "opentelemetry" not in sys.modules

from opentelemetry import trace
assert anyio.run(check) is None

from opentelemetry.sdk.trace import TracerProvider, export
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
anyio.run(check)
"""


def test_nothing_is_imported_or_built_until_a_provider_is_set():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout.count('"name": "plugward.check"') == 1
