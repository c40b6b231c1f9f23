"""Transcripts, and the grant under which plugins read them."""

from datetime import UTC, datetime, timedelta, timezone
from functools import partial

import pytest

from plugward.host import Host, LoadError
from plugward.sdk import Message, NotFoundError, PluginError, UsageError
from plugward.sdk.events import Event, MessageAppended, SessionCreated
from tests.support import KEY, Clock, gather
from tests.support.probe import probe, probing

pytestmark = pytest.mark.anyio

reading = partial(probing, grants=["transcripts"])


def say(host, text, key=KEY, **details):
    return host.sessions.append_message(key, role="user", content=text, **details)


async def test_a_message_keeps_all_that_it_was_given(store):
    clock = Clock()
    blocks = [{"type": "text", "text": "a\0"}, {"type": "image"}, {"type": "text", "text": "😀"}]
    details = {"sender": "ann", "owner": True, "provenance": {"channel": "chat"}}
    noon = datetime(2029, 5, 1, 14, tzinfo=timezone(timedelta(hours=2)))
    async with Host(store, clock=clock) as host:
        appended = [await say(host, blocks, timestamp=noon, **details), await say(host, "Hello")]
    async with reading(store) as p:
        first, second = await p.api.transcripts.messages(KEY)
        common = {"session_id": (await p.host.sessions.get(KEY)).session_id, "role": "user"}

    assert [first, second] == appended
    assert first == Message(seq=1, content=blocks, timestamp=noon, **common, **details)
    assert second == Message(seq=2, content="Hello", timestamp=clock.now, **common)
    assert (first.text, first.timestamp.tzinfo) == ("a\0\n😀", UTC)
    assert second.blocks == [{"type": "text", "text": "Hello"}]


async def test_a_cursor_misses_nothing_that_two_hosts_append(store):
    async with reading(store) as p, Host(store) as other:
        appends = [partial(say, h, f"{n}") for n, h in enumerate([p.host, other] * 12)]
        appended = sorted(await gather(*appends), key=lambda message: message.seq)
        read = []
        while page := await p.api.transcripts.messages(KEY, after=len(read), limit=5):
            assert len(page) <= 5
            read += page
    assert read == appended
    assert [message.seq for message in read] == list(range(1, 25))


async def test_a_cursor_survives_a_reset_and_a_delete_ends_the_transcript(store):
    async with reading(store) as p:
        transcripts = p.api.transcripts
        before, first = await say(p.host, "before"), await transcripts.session(KEY)
        await p.host.sessions.reset(KEY)
        after = await say(p.host, "after")

        assert await p.host.sessions.messages(KEY) == [after]
        assert await transcripts.messages(KEY) == [before, after]
        assert before.session_id != after.session_id
        assert (await transcripts.session(KEY)).transcript_id == first.transcript_id

        await p.host.sessions.delete(KEY)
        assert await transcripts.session(KEY) is None
        with pytest.raises(NotFoundError):
            await transcripts.messages(KEY)
        anew = await say(p.host, "anew")
        assert (await transcripts.messages(KEY), anew.seq) == ([anew], 1)
        assert (await transcripts.session(KEY)).transcript_id != first.transcript_id


async def test_sessions_are_listed_with_their_kind_and_parent(store):
    async with reading(store) as p:
        await p.host.sessions.upsert("a:main")
        await p.host.sessions.upsert("a:sub", parent="a:main")
        await p.host.sessions.upsert("b:nightly", kind="cron")
        listed = await p.api.transcripts.sessions()

        assert [(s.key, s.kind, s.parent) for s in listed] == [
            ("a:main", "interactive", None),
            ("a:sub", "subagent", "a:main"),
            ("b:nightly", "cron", None),
        ]
        assert await p.api.transcripts.sessions("a:", after="a:main") == [listed[1]]
        assert await p.api.transcripts.sessions(limit=1) == [listed[0]]


async def test_only_the_embedders_flag_marks_the_owner():
    async with reading(":memory:") as p:
        claim = {"owner": True}
        await say(p.host, [{"type": "text", **claim}], sender="owner", provenance=claim)
        with pytest.raises(UsageError, match="owner"):
            await say(p.host, "Hello", owner="false")

        assert [message.owner for message in await p.api.transcripts.messages(KEY)] == [False]
        verbs = {name for name in dir(p.api.transcripts) if not name.startswith("_")}
        assert verbs == {"messages", "session", "sessions"}  # none of which writes


async def test_trust_is_not_a_grant():
    heard = []
    async with probing(":memory:", lambda api: api.on(Event)(heard.append)) as p:
        await say(p.host, "private")
        await p.host.flush()
        assert [type(event) for event in heard[1:]] == [SessionCreated]
        for verb in ("messages", "session", "sessions"):
            with pytest.raises(PluginError, match=r'grants = \["transcripts"\]') as raised:
                await getattr(p.api.transcripts, verb)(KEY)
            assert raised.value.code == "not_granted"

        with pytest.raises(LoadError, match="may not read transcripts"):
            await p.host.reload(plugins=[probe(lambda api: api.on(MessageAppended)(print))])


@pytest.mark.parametrize(
    "change",
    [
        {"role": " "},
        {"content": None},
        {"content": ["text"]},
        {"content": [{"n": float("nan")}]},
        {"timestamp": datetime(2030, 1, 1)},  # noqa: DTZ001
        {"timestamp": 1_900_000_000_000},
        {"provenance": "chat"},
    ],
    ids=str,
)
async def test_a_bad_message_is_refused_and_creates_no_session(change):
    async with Host(":memory:") as host:
        with pytest.raises(UsageError):
            await host.sessions.append_message(KEY, **{"role": "user", "content": "Hi", **change})
        assert await host.sessions.list() == []
