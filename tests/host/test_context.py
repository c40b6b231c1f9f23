"""What a guard's context knows: ids, declared keys, and the owner's words."""

from functools import partial

import anyio
import pytest

from plugward.host import Host, LoadError, SourceEvent
from plugward.sdk import Allow, Deny, Rewrite
from tests.support import KEY, gather, trusted

pytestmark = pytest.mark.anyio


async def test_the_ids_are_the_same_in_a_policy_its_after_hook_and_a_replay():
    seen = []

    def note(*arguments):
        ctx = arguments[-1]
        seen.append((ctx.decision_id, ctx.session_key, ctx.session_id, ctx.root_session_key))

    @trusted("ids")
    def ids(api):
        api.trusted_tool_policy("before", description="Note")(note)
        api.after_tool_call("after")(note)

    async with Host(":memory:", plugins=[ids]) as host:
        await host.sessions.upsert("root")
        await host.sessions.upsert("middle", parent="root")
        decision = await host.check("leaf", "pay", {}, parent="middle")
        await host.sessions.reset("leaf")
        await host.report(decision)
        async with host.decisions.replay([ids]) as results:
            assert [result.changed async for result in results] == [False]
    assert seen == [(decision.id, "leaf", decision.session_id, "root")] * 3


def seats(most, reads=None, **options):
    @trusted("seats")
    def register(api):
        taken = api.keyed_state("taken", int, **options)

        def row(call):
            return reads(taken) if reads else [taken.at(call.params["row"])]

        @api.before_tool_call("alias", tools="book_front")
        def alias(call, ctx):
            return Rewrite({"row": "A"})

        @api.trusted_tool_policy("take", description="Take a seat", reads=row)
        def take(call, ctx):
            key = taken.at(call.params["row"])
            count = ctx.get(key) or 0
            return Allow(key.becomes(count + 1)) if count < most else Deny("full")

        @api.after_tool_call("leave", reads=row)
        def leave(call, outcome, ctx):
            return taken.at(call.params["row"]).becomes(ctx.get(taken, call.params["row"]) - 1)

    return register


async def test_a_plain_policy_on_a_shared_key_is_exact_and_its_calls_share_commits(store):
    async with Host(store, plugins=[seats(150)]) as host:
        calls = (partial(host.check, f"s{n}", "book", {"row": "A"}) for n in range(200))
        allowed = [decision for decision in await gather(*calls) if decision]
        assert len(allowed) == 150
        assert host.statistics().commits < 50
        await gather(*(partial(host.report, decision) for decision in allowed[:40] * 2))
        assert await host.keyed_state("seats", "taken").get("A") == 110


@pytest.mark.parametrize("scope", ["global", "session"])
async def test_the_keys_follow_the_params_after_a_rewrite(scope):
    async with Host(":memory:", plugins=[seats(1, scope=scope)]) as host:
        assert await host.check(KEY, "book", {"row": "A"})
        for params in ({}, {"row": "B"}):
            assert (await host.check(KEY, "book_front", params)).reason == "full"


@pytest.mark.parametrize(
    ("reads", "code"),
    [
        (lambda taken: [], "undeclared_read"),
        (lambda taken: [taken.at("B")], "undeclared_read"),
        (lambda taken: taken.at("A"), "plugin_error"),
        (lambda taken: ["A"], "plugin_error"),
        (lambda taken: 1 / 0, "plugin_error"),
        (lambda taken: [taken.at(" ")], "invalid_input"),
        (lambda taken: [taken.get("A")], "untracked_access"),
        (lambda taken: (taken.at(str(n)) for n in range(10**9)), "over_limit"),
    ],
)
async def test_a_wrong_declaration_denies_and_names_the_policy(reads, code):
    async with Host(":memory:", plugins=[seats(1, reads)]) as host:
        decision = await host.check(KEY, "book", {"row": "A"})
    assert (decision.code, decision.policy_id) == (code, "take")


async def test_reads_must_be_synchronous():
    @trusted("late")
    def late(api):
        api.before_tool_call("hook", reads=anyio.sleep)(lambda call, ctx: None)

    with pytest.raises(LoadError, match="synchronous"):
        await Host(":memory:", plugins=[late]).__aenter__()


def listener(heard, grants=("transcripts",), then=None):
    @trusted("listener", grants=grants)
    def register(api):
        @api.trusted_tool_policy("listen", description="Listen")
        async def listen(call, ctx):
            heard[:] = await ctx.owner_said()
            if then:
                await then()
            return Deny("you said stop") if "stop" in heard else None

    return register


async def test_the_owners_words_are_those_since_the_reset_and_a_child_hears_them(store):
    async with Host(store, plugins=[listener(heard := [])]) as host:
        say = partial(host.sessions.append_message, KEY, role="user")
        await say(content="before", owner=True)
        await host.sessions.reset(KEY)
        await host.check(KEY, "pay", {})
        assert heard == []
        await say(content="a stranger")
        await host.check(KEY, "pay", {})
        assert heard == []
        await say(content=[{"type": "image"}, {"type": "text", "text": "one"}], owner=True)
        await say(content="an answer", role="assistant")
        await say(content="two", owner=True)
        await host.check("child", "pay", {}, parent=KEY)
        assert heard == ["one", "two"]
        assert len(await host.sessions.messages(KEY, earlier=True)) == 5
        await host.verify()
        async with host.decisions.replay([listener(again := [])]) as results:
            assert not any([result.unfaithful async for result in results])
        assert again == heard


async def test_imported_words_count_and_the_oldest_go_at_the_limit():
    async with Host(":memory:", plugins=[listener(heard := [])]) as host:
        model = await host.sessions.append_message("other", role="user", content="old", owner=True)
        entry = await host.sessions.upsert(KEY)
        await host.sessions.append_events(
            KEY, [SourceEvent(session_id=entry.session_id, message=model, text="{}")]
        )
        await host.check(KEY, "pay", {})
        assert heard == ["old"]
        for text in ("a" * 70_000, "b" * 70_000, "c" * 200_000, "new"):
            await host.sessions.append_message(KEY, role="user", content=text, owner=True)
        await host.check(KEY, "pay", {})
        assert [text[:3] for text in heard] == ["old", "bbb", "new"]


async def test_words_that_come_during_a_check_have_it_judged_again():
    read, said = anyio.Event(), anyio.Event()

    async def wait():
        read.set()
        await said.wait()

    async def interrupt():
        await read.wait()
        await host.sessions.append_message(KEY, role="user", content="stop", owner=True)
        said.set()

    async with Host(":memory:", plugins=[listener([], then=wait)]) as host:
        await host.sessions.upsert(KEY)
        decision, _ = await gather(partial(host.check, KEY, "pay", {}), interrupt)
    assert decision.reason == "you said stop"


async def test_the_owners_words_need_the_grant():
    async with Host(":memory:", plugins=[listener([], grants=())]) as host:
        assert (await host.check(KEY, "pay", {})).code == "not_granted"
