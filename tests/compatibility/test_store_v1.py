"""What a release stored opens, whole, in every later one.

`store-v1.sql` is a SQLite store at format version 1, written through the public API with the
plugins and settings below, on 1 January 2030. It holds every kind of record.
`store-v1.postgres.sql` has that release's tables, for the same rows.
"""

from datetime import timedelta
from pathlib import Path

import pytest

from plugward.host import Host, PluginConfig
from plugward.sdk import Replace
from plugward.stores import copy_store
from tests.compatibility import pins
from tests.support import KEY, Clock, trusted

pytestmark = pytest.mark.anyio

ODD_VALUE = {"big": 2**80, "text": "Zoë\0", "none": None}


@trusted("notes")
def notes(api):
    api.session_extension("odd", description="Any JSON", slot_key="oddSlot", version=2)
    runs = api.session_extension("runs", int, description="Reported calls", default=0)
    api.expose(api)

    @api.after_tool_call("count", tools="pay")
    def count(call, outcome, ctx):
        return [runs.becomes(ctx.get(runs) + 1), Replace("seen")]

    @api.service("idle")
    async def idle(): ...


@trusted("shade", mode="shadow")
def shade(api):
    api.session_extension("seen", int, description="Kept apart")


def plugins(folder):
    settings = {
        "budget": {
            "limits": [
                {"tools": "pay", "calls": 2},
                {"tools": "pay", "calls": 3, "per": "principal"},
            ]
        },
        "rules": {"rules": [{"tools": "deploy", "action": "ask", "reason": "Deploy?"}]},
        "taint": {"sources": ["fetch"], "sinks": ["mail"], "action": "deny"},
        "workflow": {"initial": "a", "transitions": [{"from": "a", "to": "b", "tools": ["pay"]}]},
        "memory": {"workspace": str(folder / "workspace"), "timezone": "UTC"},
        "channels": {"credentials_dir": str(folder / "tokens"), "tools": {"whatsapp": "wa_*"}},
    }
    return [*(PluginConfig(id, settings=given) for id, given in settings.items()), notes, shade]


def host_on(store, folder):
    clock = Clock()
    clock.now += timedelta(seconds=30)
    return Host(store, plugins=plugins(Path(folder)), clock=clock, background=False)


@pytest.fixture
async def host(store, tmp_path):
    """A store in memory stands for a user's own, which holds the same records."""
    if isinstance(store, str):
        pins.load(1, store)
    else:
        pins.load(1, old := str(tmp_path / "v1.db"))
        await copy_store(old, store)
    async with host_on(store, tmp_path) as host:
        yield host


async def test_sessions_and_state(host):
    entry = await host.sessions.get(KEY)
    assert entry.extensions["notes"] == {"odd": ODD_VALUE, "runs": 1}
    assert (
        entry.slots["oddSlot"] == await host.session_extension("notes", "odd").get(KEY) == ODD_VALUE
    )
    assert (entry.slots["approvalSnapshot"]["state"], entry.fields) == ("b", {"label": "Main"})
    assert await host.session_extension("shade", "seen").get(KEY) == 7
    assert (await host.sessions.get("child")).parent == KEY
    assert [injection.text for injection in await host.sessions.drain_injections(KEY)] == ["Hello"]
    [message] = await host.sessions.messages(KEY)
    assert (message.seq, message.owner, message.text) == (1, True, "Invoices go out on Fridays")
    assert [service.id for worker in await host.workers() for service in worker.services] == [
        "idle"
    ]


async def test_guards_go_on_where_they_were(host):
    async def pay(key):
        return (await host.check(key, "pay", {}, principal="ada")).allowed

    assert [await pay(key) for key in ("child", KEY, "new", "new")] == [True, False, True, False]
    assert (await host.check("child", "mail", {})).plugin_id == "taint"
    assert await host.check(KEY, "wa_send", {}, principal="on")
    assert "paused" in (await host.check(KEY, "wa_send", {}, principal="off")).reason


async def test_approvals_keep_their_meaning(host):
    [pending] = await host.approvals.pending()
    assert pending.params == {"b": 1, "password": "hunter2"}
    codes = [
        (await host.check(KEY, "deploy", {"password": "hunter2", "b": 1}, call_id=id)).code
        for id in ("pending", "granted", "granted", "refused", "used")
    ]
    assert codes == [
        "approval_required",
        None,
        "approval_used",
        "approval_refused",
        "approval_used",
    ]


async def test_the_log_is_readable(host):
    records = [record async for record in host.decisions.stream()]
    assert [record.tool for record in records] == ["pay", "fetch", "mail", *["deploy"] * 5]
    assert (records[0].report.status, records[0].report.steps[0].verdict) == ("ok", "replace")
    assert (records[-1].approver, records[-1].params["password"]) == ("operator", "[redacted]")


async def test_memory_and_imports_are_whole(host):
    memory = host.facade("memory")
    assert "Fridays" in (await memory.search("invoice"))[0].text
    assert (await memory.session_backfill()).candidate_count == 0
    imported = "agent:other:main"
    assert (await host.sessions.dump(imported)).session_id == "s1"
    assert len([event async for event in host.sessions.events(imported)]) == 3


async def test_what_format_2_adds_covers_the_old_records_too(host):
    await host.verify()
    assert len(await host.decisions.list(session_key=KEY, tool="dep*", outcome="pending")) == 4
    assert [child.key for child in await host.sessions.children(KEY)] == ["child"]
    assert (await host.sessions.last_active(KEY)).year == 2030
    assert (await host.erase("ada")).failures == []
    assert "Fridays" not in repr(await host.store.scan("", limit=1000))
