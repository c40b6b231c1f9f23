"""Bad input gets a JSON error that names the cause."""

import json

import httpx
import pytest

from plugward.host import Host
from tests.server.support import client_for, failure

pytestmark = pytest.mark.anyio

JSON = {"Content-Type": "application/json"}
CALL = '{"session_key": "s", "tool": "look", %s}'


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("", "truncated"),
        ("[]", "Expected `object`"),
        ('{"tool": "look"}', "session_key"),
        (CALL % '"principle": "p"', "did you mean 'principal'"),
        (CALL % '"params": []', "$.params"),
        (CALL % '"params": {"a": NaN}', "malformed"),
        (CALL % '"params": {"a": 1e999}', "out of range"),
        (CALL % f'"params": {{"a": {"9" * 5000}}}', "out of range"),
        (CALL % '"params": {"a": "\\ud800 alone"}', "surrogate"),
        (CALL % '"wait": 301', "<= 300"),
        (CALL % f'"params": {"[" * 100_000}', "nested too deeply"),
        (b'{"tool": "caf\xe9"}', "not valid UTF-8"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "bytes",
)
async def test_a_bad_body(client, body, cause):
    response = await client.post("/v1/check", content=body, headers=JSON)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_body_from_a_file_saved_on_windows(client, encoding):
    body = json.dumps(json.loads(CALL % '"params": {"a": "é"}'), indent=1, ensure_ascii=False)
    content = body.replace("\n", "\r\n").encode(encoding)
    response = await client.post("/v1/check", content=content, headers=JSON)
    assert response.json()["params"] == {"a": "é"}


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("decisions?outcom=deny", "did you mean 'outcome'"),
        ("decisions?outcome=denied", "$.outcome"),
        ("decisions?limit=0", ">= 1"),
        ("decisions?limit=1&limit=2", "more than once"),
        ("decisions?cursor=" + "9" * 30, "$.cursor"),
        ("decisions?since=2030-01-01T00:00:00", "timezone"),
        ("decisions?since=0001-01-01T00:00:00%2B23:00", "since"),
        ("sessions?prefix=%00", "NUL"),
        ("session", "`key`"),
    ],
)
async def test_a_bad_query(client, target, cause):
    response = await client.get(f"/v1/{target}")
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


async def test_a_body_is_read_no_further_than_the_limit(host):
    class Endless(httpx.AsyncByteStream):
        sent = 0

        def __aiter__(self):
            return self

        async def __anext__(self):
            self.sent += 100
            return b" " * 100

    async def post(**headers):
        headers = {**client.headers, **JSON, **headers}
        url = client.base_url.join("/v1/check")
        return failure(await client.send(httpx.Request("POST", url, headers=headers, stream=body)))

    body = Endless()
    async with client_for(host, max_body=1000) as client:
        assert (await post(**{"Content-Length": "1001"}), body.sent) == ((413, "body_too_large"), 0)
        assert (await post(), body.sent) == ((413, "body_too_large"), 1100)


async def test_unknown_routes_and_things(client):
    assert failure(await client.get("/v2/check")) == (404, "not_found")
    assert failure(wrong := await client.get("/v1/check")) == (405, "method_not_allowed")
    assert wrong.headers["Allow"] == "POST"
    assert failure(await client.get("/v1/decisions/x")) == (404, "unknown_decision")
    assert failure(await client.get("/v1/approvals/x")) == (404, "unknown_approval")
    assert failure(await client.get("/v1/session?key=x")) == (404, "unknown_session")


async def test_a_host_that_is_not_running(sqlite_location):
    async with client_for(Host(sqlite_location)) as client:
        call = {"session_key": "s", "tool": "look"}
        assert failure(await client.get("/health")) == (503, "not_running")
        assert (await client.post("/v1/check", json=call)).status_code == 503
