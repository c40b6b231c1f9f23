"""Check and report over HTTP."""

import base64
import json

import anyio
import pytest

from plugward.host import Host
from plugward.sdk import StoreError
from plugward.server import _gate, create_app
from plugward.stores import MemoryStore
from tests.server.support import AGENT, TOKENS, check, client_for, failure, shop
from tests.support import KEY, budget, gather

pytestmark = pytest.mark.anyio


def report(client, receipt, **fields):
    return client.post("/v1/report", json={"receipt": receipt, **fields}, headers=AGENT)


async def reported(host):
    return (await host.sessions.get(KEY)).extensions.get("shop", {}).get("seen", [])


async def first_pending(host):
    while not (pending := await host.approvals.pending()):  # noqa: ASYNC110
        await anyio.sleep(0.005)
    return pending[0]


async def test_a_budget_is_exact_across_two_servers(store):
    async with (
        Host(store, plugins=[budget(5)]) as one,
        Host(store, plugins=[budget(5)]) as two,
        client_for(one) as first,
        client_for(two) as second,
    ):
        decisions = await gather(*[lambda: check(first, "x"), lambda: check(second, "x")] * 10)
        receipts = [decision["receipt"] for decision in decisions if decision["receipt"]]
        assert len(receipts) == [d["outcome"] for d in decisions].count("allow") == 5
        # Both servers raced to make the signing key, and must have agreed on one.
        for client in (first, second):
            assert [(await report(client, r)).status_code for r in receipts] == [200] * 5


async def test_a_denied_or_pending_call_gets_its_reason_and_no_receipt(client):
    denied, pending = await check(client, "steal"), await check(client, "pay", {"amount": 3})
    assert (denied["outcome"], denied["reason"]) == ("deny", "that is not yours")
    assert (pending["outcome"], pending["params"]) == ("pending", {"amount": 3, "currency": "EUR"})
    assert denied["receipt"] is pending["receipt"] is None


async def test_after_hooks_get_the_exact_params_once_also_after_a_restart(store):
    params = {"password": "hunter2!", "id": 2**70 + 1, "text": "x" * 20_000}
    async with Host(store, plugins=[shop]) as host, client_for(host) as client:
        decision = await check(client, "look", params)
    assert decision["params"] == params
    async with Host(store, plugins=[shop]) as host, client_for(host) as client:
        for _ in range(2):
            answer = await report(client, decision["receipt"], result="secret")
            assert answer.json() == {"result": "***", "withheld": None}
        assert await reported(host) == [["look", params]]
        assert (await host.decisions.get(decision["id"])).report.status == "ok"


@pytest.mark.parametrize("change", [{"params": {"amount": 9}}, {"tool": "pay"}, {"id": "0" * 23}])
async def test_an_altered_receipt_is_refused(host, client, change):
    version, content, signature = (await check(client, "look"))["receipt"].split(".")
    altered = json.dumps(json.loads(base64.urlsafe_b64decode(content)) | change).encode()
    receipt = f"{version}.{base64.urlsafe_b64encode(altered).decode()}.{signature}"
    assert failure(await report(client, receipt)) == (403, "invalid_receipt")
    assert await reported(host) == []


async def test_only_a_receipt_from_this_store_is_taken(client):
    async with Host(":memory:") as other, client_for(other) as elsewhere:
        foreign = (await check(elsewhere, "steal"))["receipt"]
    for receipt in (foreign, (await check(client, "steal"))["id"], "", "..", "é.é"):
        assert failure(await report(client, receipt)) == (403, "invalid_receipt")


@pytest.mark.parametrize(("result", "code"), [("poison", "plugin_error"), ("odd", "invalid_value")])
async def test_a_result_that_cannot_be_handed_on_is_withheld(client, result, code):
    answer = (await report(client, (await check(client, "look"))["receipt"], result=result)).json()
    assert (answer["result"], answer["withheld"]["code"]) == (None, code)


@pytest.mark.parametrize(
    ("fields", "status"), [({"error": "timed out"}, "error"), ({"ran": False}, "not_run")]
)
async def test_a_failure_is_recorded(host, client, fields, status):
    decision = await check(client, "look")
    await report(client, decision["receipt"], **fields)
    assert (await host.decisions.get(decision["id"])).report.status == status


async def test_the_largest_call_can_still_be_reported(host):
    async with client_for(host, max_body=10_000) as client:
        decision = await check(client, "look", {"text": "x" * 9900})
        assert (await report(client, decision["receipt"], result="y" * 9900)).status_code == 200


@pytest.mark.parametrize(("allow", "outcome"), [(True, "allow"), (False, "deny")])
async def test_a_check_can_wait_for_the_answer(host, client, allow, outcome):
    async def answer():
        await host.approvals.resolve((await first_pending(host)).id, allow=allow, by="on-call")

    decision, _ = await gather(lambda: check(client, "pay", wait=60), answer)
    assert decision["outcome"] == outcome


async def test_a_wait_that_runs_out_is_still_pending(client):
    assert (await check(client, "pay", wait=0.01))["outcome"] == "pending"


async def test_only_so_many_checks_wait(host, client, monkeypatch):
    monkeypatch.setattr(_gate, "_MOST_WAITING", 1)

    async def one_more():
        approval = await first_pending(host)
        await anyio.wait_all_tasks_blocked()
        decision = await check(client, "pay", wait=300)
        await host.approvals.resolve(approval.id, allow=True, by="on-call")
        return decision

    for _ in range(2):  # the place is free again afterwards
        decisions = await gather(lambda: check(client, "pay", wait=300), one_more)
        assert [decision["outcome"] for decision in decisions] == ["allow", "pending"]


async def test_a_client_that_left_does_not_use_up_its_grant(host):
    body = json.dumps({"session_key": KEY, "tool": "pay", "wait": 60}).encode()
    messages = [{"type": "http.request", "body": body}]
    headers = [
        (b"authorization", AGENT["Authorization"].encode()),
        (b"content-type", b"application/json"),
    ]

    async def receive():
        if not messages:
            await anyio.sleep_forever()
        return messages.pop()

    async def send(message):
        pass

    async def leave_and_grant():
        approval = await first_pending(host)
        messages.append({"type": "http.disconnect"})
        return await host.approvals.resolve(approval.id, allow=True, by="on-call")

    app = create_app(host, authenticate=TOKENS)
    scope = {"type": "http", "method": "POST", "path": "/v1/check", "headers": headers}
    _, approval = await gather(lambda: app(scope, receive, send), leave_and_grant)
    assert (await host.approvals.get(approval.id)).status == "granted"


async def test_a_call_is_not_charged_if_no_receipt_could_be_made():
    class Flaky(MemoryStore):
        failing = True

        async def commit(self, batch):
            if self.failing and "server/receipt_key" in batch.writes:
                raise StoreError("the disk is full")
            await super().commit(batch)

    async with Host(store := Flaky(), plugins=[budget(1)]) as host, client_for(host) as client:
        response = await client.post("/v1/check", json={"session_key": KEY, "tool": "x"})
        assert failure(response) == (503, "store_unavailable")
        assert response.headers["Retry-After"] == "1"
        store.failing = False
        assert (await check(client, "x"))["outcome"] == "allow"


async def test_attrs_and_kind_reach_the_record_and_its_filters(client):
    decision = await check(client, "steal", attrs={"tenant": "acme"}, kind="model")
    assert (decision["outcome"], decision["attrs"]) == ("allow", {"tenant": "acme"})
    await check(client, "read", attrs={"tenant": "globex"})
    for query in ({"attr": "tenant=acme"}, {"kind": "model"}):
        page = (await client.get("/v1/decisions", params=query)).json()
        assert [record["id"] for record in page["items"]] == [decision["id"]]
    assert (await client.get("/v1/decisions", params={"attr": "tenant"})).status_code == 400
