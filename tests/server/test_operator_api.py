"""Approvals, decisions, sessions and plugins over HTTP."""

import time

import anyio
import pytest

from plugward.host import Host, PluginConfig
from plugward.sdk import plugin
from plugward.server import _decisions, create_app
from tests.server.support import OPERATOR, TOKENS, check, client_for, failure, shop
from tests.support import KEY, Clock
from tests.support.stores import Meddled

pytestmark = pytest.mark.anyio


async def pages(client, path, **query):
    found, cursor = [], ""
    while cursor is not None:
        page = (await client.get(path, params={**query, "cursor": cursor})).json()
        found.append(page["items"])
        cursor = page["next"]
    return found


async def test_an_approval_from_pending_to_used(client):
    params = {"password": "hunter2!", "amount": 2**64 + 1}
    path = f"/v1/approvals/{(await check(client, 'pay', params))['approval_id']}"
    [waiting] = (await client.get("/v1/approvals")).json()["items"]
    assert waiting["params"] == params | {"currency": "EUR"}

    answer = await client.post(f"{path}/resolve", json={"allow": True, "by": "on-call"})
    assert (answer.json()["status"], answer.json()["by"]) == ("granted", "on-call")
    late = await client.post(f"{path}/resolve", json={"allow": False})
    assert failure(late) == (409, "approval_closed")
    assert (await check(client, "pay", params))["outcome"] == "allow"

    closed = await client.get(path)
    assert closed.json()["status"] == "used" and "hunter2!" not in closed.text
    assert await pages(client, "/v1/approvals") == [[]]
    assert await pages(client, "/v1/approvals", status="all") == [[closed.json()]]


@pytest.mark.parametrize(
    ("path", "query", "field", "order"),
    [
        ("approvals", {}, "session_key", 1),
        ("approvals", {"status": "all"}, "session_key", 1),
        ("decisions", {}, "session_key", -1),
        ("sessions", {}, "key", 1),
    ],
)
async def test_lists_are_paged(store, path, query, field, order):
    keys = [f"s{n} +&é/" for n in range(6)]
    async with Host(store, plugins=[shop]) as host, client_for(host) as client:
        for key in keys:
            await host.check(key, "pay", {})
        found = await pages(client, f"/v1/{path}", limit=2, **query)
    assert [len(page) for page in found] == [2, 2, 2]
    assert [item[field] for page in found for item in page] == keys[::order]


async def test_a_page_of_large_approvals_ends_early_and_cuts_none(host, client):
    for letter in "abc":
        await host.check(KEY, "pay", {"text": letter * 2**21})
    found = await pages(client, "/v1/approvals")
    assert [[len(a["params"]["text"]) for a in page] for page in found] == [[2**21] * 2, [2**21]]


async def test_an_unchanged_answer_is_not_sent_again(client):
    same = {"If-None-Match": (await client.get("/v1/approvals")).headers["ETag"]}
    assert (await client.get("/v1/approvals", headers=same)).status_code == 304
    await check(client, "pay")
    assert (await client.get("/v1/approvals", headers=same)).status_code == 200


async def test_filters():
    clock = Clock()
    async with Host(":memory:", plugins=[shop], clock=clock) as host, client_for(host) as client:
        for tool in ("look", "steal", "crash", "pay"):
            await host.check(f"s-{tool}", tool, {}, principal=f"p-{tool}")
            clock.advance(60)

        async def tools(path="decisions", **query):
            [page] = await pages(client, f"/v1/{path}", **query)
            return [item["tool"] for item in page]

        assert await tools(outcome="deny") == ["crash", "steal"]
        assert await tools(outcome="deny", fault="false") == await tools(code="denied") == ["steal"]
        assert await tools(tool="P*") == await tools(principal="p-pay") == ["pay"]
        assert await tools(session_key="s-look", tool="") == ["look"]
        assert await tools(plugin_id="shop") == ["pay", "crash", "steal"]
        assert await tools(since="2030-01-01T00:01:00Z", until="2030-01-01T00:02:00Z") == ["steal"]
        for status in ("pending", "all"):
            assert await tools("approvals", status=status, session_key="s-pay") == ["pay"]
            assert await tools("approvals", status=status, session_key="s-look") == []


async def test_outcomes_are_counted_in_buckets(monkeypatch):
    monkeypatch.setattr(_decisions, "_COUNTING_STEP", 2)
    monkeypatch.setattr(_decisions, "_COUNTING_TIME", 60)
    day, start, age = 86_400, time.time(), 0
    host = Host(":memory:", plugins=[shop], clock=lambda: start - age * day)
    async with host, client_for(host) as client:
        for age, tool in [(9, "look"), (2, "look"), (2, "look"), (2, "steal"), (0, "pay")]:  # noqa: B007
            await host.check(KEY, tool, {})

        async def count(**query):
            query |= {"step": day, "buckets": 5}
            found = (await client.get("/v1/outcomes", params=query)).json()
            rows = [(b["allow"], b["deny"], b["pending"]) for b in found["buckets"]]
            return [row for row in rows if any(row)], found["complete"]

        assert await count() == ([(2, 1, 0), (0, 0, 1)], True)
        assert await count(tool="steal") == ([(0, 1, 0)], True)
        monkeypatch.setattr(_decisions, "_MOST_COUNTED", 2)
        assert await count() == ([(0, 1, 0), (0, 0, 1)], False)


@pytest.mark.parametrize("key", [KEY, "../a/b?c#d %2F+\n", ".."])
async def test_an_action_changes_a_slot(host, client, key):
    await host.sessions.upsert(key)
    [action] = (await client.get("/v1/actions")).json()["items"]
    assert action["schema"]["required"] == ["text"]
    body = {"session_key": key, "plugin_id": "shop", "name": "label", "params": {"text": "vip"}}
    answer = await client.post("/v1/actions/run", json=body)
    assert answer.json() == {"result": {"by": "operator"}}
    entry = (await client.get("/v1/session", params={"key": key})).json()
    assert entry["slots"] == {"shopLabel": "vip x1 red"}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"params": {"text": "refuse"}}, (400, "invalid_input")),
        ({"params": {"text": 1}}, (400, "invalid_value")),
        ({"params": {"text": "crash"}}, (502, "plugin_error")),
        ({"name": "lable"}, (404, "unknown_action")),
        ({"session_key": "other"}, (404, "unknown_session")),
    ],
)
async def test_an_action_that_fails(host, client, change, expected):
    await host.sessions.upsert(KEY)
    body = {"session_key": KEY, "plugin_id": "shop", "name": "label", "params": {"text": "vip"}}
    response = await client.post("/v1/actions/run", json=body | change)
    assert failure(response) == expected and "private" not in response.text


async def test_plugins_show_their_health():
    failed = anyio.Event()

    @plugin("ailing")
    def ailing(api):
        @api.service("sync")
        async def sync():
            failed.set()
            raise OSError("no route")

    plugins = [shop, ailing, PluginConfig("absent", optional=True)]
    async with Host(":memory:", plugins=plugins) as host, client_for(host) as client:
        await failed.wait()
        await anyio.wait_all_tasks_blocked()
        found = (await client.get("/v1/plugins")).json()
    health = {item["plugin"]["id"]: item["health"] for item in found["items"]}
    assert health == {"shop": "ok", "ailing": "degraded"}
    assert "OSError" in found["items"][1]["services"][0]["last_error"]
    assert [diagnostic["plugin_id"] for diagnostic in found["skipped"]] == ["absent"]


async def test_reload_reads_the_file_again_or_keeps_the_old_plugins(tmp_path):
    config = tmp_path / "plugward.toml"
    config.write_text("")
    async with Host.from_config(config) as host, client_for(host) as client:
        config.write_text("[plugins.budget.settings]\nlimits = [{ calls = 0 }]")
        [loaded] = (await client.post("/v1/reload")).json()["items"]
        assert loaded["plugin"]["id"] == "budget"
        for text, code in [("[plugins", "invalid_config"), ("[plugins.absent]", "load_failed")]:
            config.write_text(text)
            assert failure(await client.post("/v1/reload")) == (409, code)
            assert (await check(client, "look"))["outcome"] == "deny"


async def test_a_search_stops_when_its_client_leaves():
    class Endless(Meddled):
        async def read_log(self, **page):
            searching.set()
            try:
                await anyio.sleep_forever()
            finally:
                stopped.append(True)

    async def receive():
        await searching.wait()
        return {"type": "http.disconnect"}

    async def send(message):
        pass

    searching, stopped = anyio.Event(), []
    headers = [(b"host", b"plugward.test"), (b"authorization", OPERATOR["Authorization"].encode())]
    scope = {"type": "http", "method": "GET", "path": "/v1/decisions", "headers": headers}
    async with Host(Endless(":memory:"), check_timeout=600, background=False) as host:
        app = create_app(host, authenticate=TOKENS)
        with anyio.fail_after(30):
            await app(scope | {"query_string": b"code=rare"}, receive, send)
    assert stopped == [True]
