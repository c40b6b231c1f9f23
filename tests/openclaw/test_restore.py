"""The host's side of moving sessions, as an importer of another format would use it."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from plugward.host import Host, Injection, SessionCopy, SourceEvent
from plugward.sdk import InvalidValueError, Message, NotFoundError, UsageError, plugin
from tests.support import KEY

pytestmark = pytest.mark.anyio

NOW = datetime(2030, 1, 1, tzinfo=UTC)
COPY = SessionCopy(key=KEY, session_id="s1", updated_at=NOW)


def event(content, *marks):
    message = Message(seq=0, session_id="", role="user", content=content, timestamp=NOW)
    return SourceEvent(session_id="s1", message=message, marks=marks)


def queue(count):
    return [Injection(id=str(n), plugin_id="p", text="t", created_at=NOW) for n in range(count)]


@plugin("p")
def p(api):
    api.session_extension("n", description="N", slot_key="shown")
    api.expose(api)


@pytest.mark.parametrize(
    "part",
    [
        {"extensions": {"p": {"n": float("nan")}}},
        {"extensions": {"~p": {"n": 1}}},
        {"extensions": {"p": {"n": 1}}, "versions": {"p": {"n": 0}}},
        {"slot_keys": {"p": {"n": "sessionId"}}},
        {"slot_keys": {"p": {"n": "slot"}, "q": {"n": "slot"}}},
        {"fields": {"updatedAt": 1}},
        {"fields": {str(n): "x" * 60_000 for n in range(20)}},
        {"injections": queue(33)},
        {"injections": queue(1) * 2},
    ],
)
async def test_a_copy_that_breaks_a_rule_is_refused_until_it_is_checked(host, part):
    with pytest.raises(InvalidValueError):
        await host.sessions.restore(replace(COPY, **part))
    assert await host.sessions.get(KEY) is None
    checked, problems = replace(COPY, **part).checked()
    assert problems
    assert (await host.sessions.restore(checked)).outcome == "created"
    assert await host.sessions.dump(KEY) == checked


async def test_a_restore_takes_no_slot_and_no_room_from_what_is_here():
    async with Host(":memory:", plugins=[p]) as host:
        await host.sessions.restore(COPY)
        await host.sessions.patch_extension(KEY, "p", "n", "mine")
        await host.facade("p").inject(KEY, "mine")
        rival = {"extensions": {"q": {"n": 1}}, "slot_keys": {"q": {"n": "shown"}}}
        copy = replace(COPY, **rival, fields={"shown": 1}, injections=queue(32))
        assert (await host.sessions.restore(copy)).kept == ["injection p/31"]
        assert (await host.sessions.get(KEY)).slots == {"shown": "mine"}
        assert len(await host.sessions.injections(KEY)) == 32


async def test_a_parent_is_linked_only_if_it_exists_and_makes_no_cycle(host):
    assert (await host.sessions.restore(replace(COPY, parent="child"))).kept == ["parent"]
    await host.sessions.upsert("child", parent=KEY)
    assert (await host.sessions.restore(replace(COPY, parent="child"))).kept == ["parent"]
    assert await host.check("child", "tool", {})


async def test_an_event_is_added_unless_one_of_its_marks_is_known(host):
    append = host.sessions.append_events
    with pytest.raises(NotFoundError):
        await append(KEY, [event("x")])
    await host.sessions.restore(COPY)
    assert await append(KEY, [event("a", "1", "2"), event("b", "2")]) == [True, False]
    assert await append(KEY, [event("c", "3", "1"), event("d")]) == [False, True]
    assert [e.message.text async for e in host.sessions.events(KEY)] == ["a", "d"]
    with pytest.raises(UsageError, match="at most 1,000"):
        await append(KEY, [event("x")] * 1001)
    with pytest.raises(InvalidValueError, match="content"):
        event(7)
