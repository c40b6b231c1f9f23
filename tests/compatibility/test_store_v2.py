"""Format 2 as it is pinned, on SQLite and on PostgreSQL. `write_history` wrote the pins."""

from datetime import timedelta

import msgspec
import pytest

from plugward.host import Decision, Host, Remember, SessionCopy
from plugward.host._model import layout
from plugward.sdk import Ask
from plugward.sdk.events import ApprovalResolved
from tests.compatibility import pins
from tests.support import Clock, budget, trusted
from tests.support.postgres import opened

pytestmark = pytest.mark.anyio

LARGE = "x" * 4100


@trusted("notes")
def notes(api):
    api.session_extension("large", str, description="Kept apart")
    api.keyed_state("seen", bool, scope="session")
    api.keyed_state("brief", int, ttl=3600)

    @api.on_erase
    async def erase(subject):
        if subject.principal == "stuck":
            raise OSError


@trusted("team")
def team(api):
    ran = []

    async def note(payload):
        ran.append(payload)

    api.job("daily", every="0 0 * * *")(note)
    api.on(ApprovalResolved, durable=True)(note)
    api.trusted_tool_policy("ask", description="Ask", tools="send")(lambda *_: Ask("Send?"))
    api.expose((api.job("note")(note), ran))


def host_on(location, clock):
    plugins = [budget(2, tools="pay", name="calls", refund_on=["error"]), notes, team]
    return Host(location, plugins=plugins, clock=clock, background=False)


async def write_history(location):
    clock = Clock()
    async with host_on(location, clock) as host:
        await host.check("root", "pay", {}, principal="ada", attrs={"tenant": "acme"})
        await host.sessions.append_message("root", role="user", content="Pay", owner=True)
        await host.sessions.append_message("gone", role="user", content="Hello")
        await host.check("gone", "pay", {}, principal="ada")
        await host.sessions.delete("gone")
        clock.advance(60)
        await host.decisions.prune(clock.now)
        await host.check(
            "child",
            "pay",
            {},
            parent="root",
            principal="bob",
            call_id="c1",
            attrs={"tenant": "globex"},
        )
        await host.session_extension("notes", "large").set("root", LARGE)
        await host.sessions.patch_extension("root", "notes", "large", LARGE)
        await host.keyed_state("notes", "seen").of("child").set("a", True)
        await host.keyed_state("notes", "brief").set("b", 1)
        await host.sessions.restore(SessionCopy(key="in", session_id="1", updated_at=clock.now))
        await host.erase(session_key="in")
        await host.check("other", "pay", {}, principal="stuck")
        await host.erase(principal="stuck")
        await host.jobs.run_due()
        await host.facade("team")[0].enqueue("queued", key="k")
        await host.operators.add("mia", roles=["manager"])
        id = (await host.check("team", "send", {"to": "all"})).approval_id
        answer = {"params": {"to": "bob"}, "remember": Remember(calls=1)}
        await host.approvals.resolve(id, allow=True, by="mia", **answer)
        await host.fleet.halt("Under review", by="mia", tools="wire*", principal="eve")
        await host.fleet.reload(by="mia")
        await host.store.index_log()


@pytest.fixture
async def host(durable_store, clock):
    pins.load(2, durable_store)
    async with host_on(durable_store, clock) as host:
        yield host


@pytest.fixture
def clock():
    clock = Clock()
    clock.advance(120)
    return clock


def test_the_pins_hold_every_kind_of_record():
    named = {v for name, v in vars(layout).items() if name.isupper() and isinstance(v, str)}
    named |= {"keyed/budget/", "keyed/memory/", "keyed/channels/", "transcript/", "ticket/"}
    named |= {"source/", "server/"}
    named -= {layout.FEATURES, layout.CHILDREN_LISTED}  # for a later release, and a large store
    text = "".join((pins.FOLDER / f"store-v{n}.sql").read_text("utf-8") for n in (1, 2))
    text = text.replace("VALUES (", "VALUES(")
    assert [prefix for prefix in named if f"VALUES('{prefix}" not in text] == []


@pytest.mark.parametrize("origin", ["new", "upgraded"])
async def test_every_store_has_the_pinned_shape(request, durable_store, origin, anyio_backend):
    pinned = durable_store + "x"
    if "://" in pinned:
        request.addfinalizer(lambda: pins.postgres.sql(pinned, "DROP SCHEMA {schema} CASCADE"))
    pins.load(2, pinned)
    if origin == "upgraded":
        pins.load(1, durable_store)
    async with opened(durable_store):
        pass
    assert pins.shape(durable_store) == pins.shape(pinned)


async def test_its_halt_holds_and_its_audit_reads(host):
    assert (await host.check("s", "wire", {}, principal="eve")).code == "halted"
    assert [entry.act for entry in await host.audit.list(limit=3)] == ["reload", "halt", "allow"]


async def test_its_state_is_whole(host, clock):
    await host.verify()
    assert (await host.check("root", "pay", {})).code == "denied"
    assert (await host.sessions.get("root")).extensions["notes"] == {"large": LARGE}
    assert [child.key for child in await host.sessions.children("root")] == ["child"]
    assert await host.keyed_state("notes", "seen").of("root").scan() == [("a", True)]
    assert await host.keyed_state("notes", "brief").get("b") == 1
    clock.advance(3540)
    assert await host.keyed_state("notes", "brief").get("b") is None


async def test_its_index_finds_its_decisions(host, clock):
    assert not await host.store.index_log()
    since = clock.now - timedelta(seconds=60)
    filters = {"session_key": "child", "principal": "bob", "call_id": "c1", "since": since}
    [record] = await host.decisions.list(tool="PAY", outcome="allow", **filters)
    assert record.parent == "root"


async def test_it_remembers_what_an_erasure_needs(host, clock):
    assert (await host.erase(principal="ada", dry_run=True)).sessions == 2
    assert (await host.erase(principal="stuck")).failures
    copy = SessionCopy(key="in", session_id="1", updated_at=clock.now)
    assert (await host.sessions.restore(copy)).outcome == "deleted"


async def test_a_pinned_memo_refunds_and_a_pruned_tenant_is_found(host):
    [record] = await host.decisions.list(attrs={"tenant": "globex"})
    await host.report(Decision.from_json(msgspec.to_builtins(record)), error="declined")
    assert [bool(await host.check("root", "pay", {})) for _ in range(2)] == [True, False]
    assert (await host.erase(attrs={"tenant": "acme"})).sessions == 2


async def test_its_edit_grant_operator_and_jobs_still_work(host, clock):
    assert (await host.check("team", "send", {"to": "all"})).params == {"to": "bob"}
    assert [bool(await host.check("team", "send", {"to": "bob"})) for _ in range(2)] == [
        True,
        False,
    ]
    assert (await host.operators.get("mia")).roles == ("manager",)
    clock.advance(86_400)
    await host.jobs.run_due()
    kinds = sorted(type(payload).__name__ for payload in host.facade("team")[1])
    assert kinds == ["ApprovalResolved", "datetime", "str"]
