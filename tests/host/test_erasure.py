"""After an erasure nothing about its subject can be read, and all about others still can."""

import random
from functools import partial
from pathlib import Path

import pytest

from plugward.host import Host, SessionCopy
from plugward.sdk import Allow, Ask, StoreError, UsageError
from tests.support import Clock, budget, gather, policy, trusted
from tests.support.stores import Meddled

pytestmark = pytest.mark.anyio


@trusted("diary")
def diary(api):
    """Keeps each call's params in every place that a plugin has."""
    last = api.session_extension("last", description="The last call", slot_key="lastCall")
    scoped = api.keyed_state("texts", bool, scope="session")
    by_session = api.keyed_state("by session", str, keyed_by="session")
    told = []
    api.expose((api, told))

    @api.trusted_tool_policy("keep", description="Keep")
    def keep(call, ctx):
        text = call.params.get("text", "nothing")
        effects = last.becomes(text * 300), scoped.at(text).becomes(True)
        effects += (by_session.at(call.session_key).becomes(text),)
        return Ask(text, *effects) if call.tool == "ask" else Allow(*effects)

    @api.after_tool_call("keep")
    def after(call, outcome, ctx):
        return by_session.at(call.session_key).becomes(str(outcome.error))

    @api.on_erase
    async def erase(subject):
        told.append(subject)


PLUGINS = [diary, budget(10**6, per="principal")]


def host_on(store, *plugins, **options):
    return Host(store, plugins=[*PLUGINS, *plugins], background=False, **options)


async def live(host, name, key=None, parent=None):
    """Leave `name` in every kind of record."""
    key = key or f"{name}-session"
    check = partial(host.check, key, params={"text": f"{name}-text"}, principal=name, parent=parent)
    await host.report(await check("pay", call_id=f"{name}-call"), error=f"{name}-error")
    await check("ask", call_id="waits")
    granted = await check("ask", call_id="granted")
    await host.approvals.resolve(granted.approval_id, allow=True, by="operator", reason=name)
    await check("pay", params={"bad": float("nan")})
    await host.sessions.append_message(key, role="user", content=f"{name}-message")
    await host.sessions.upsert(key, fields={"label": name})
    await host.facade("diary")[0].inject(key, f"{name}-injection")


async def everything(host):
    await host.flush()
    records, log = await host.store.scan("", limit=10**5), await host.store.read_log(limit=10**5)
    lines = [key.encode() + b"=" + record.value for key, record in records.items()]
    return [*lines, *(entry.body for entry in log)]


def mentions(lines, name):
    return [line for line in lines if name.encode() in line]


async def test_a_principal_goes_whole_and_nobody_else_loses_anything(store):
    async with host_on(store) as host:
        await live(host, "zelda")
        await live(host, "zelda", "zelda-child", parent="zelda-session")
        await host.sessions.upsert("zelda-silent", parent="zelda-child")
        await live(host, "zelda", "zelda-deleted")
        await host.sessions.delete("zelda-deleted")
        await live(host, "bob")
        before = await everything(host)

        planned = await host.erase(principal="zelda", dry_run=True)
        assert await everything(host) == before
        assert host.facade("diary")[1] == []
        done = await host.erase(principal="zelda")
        for result in (planned, done):
            counts = result.sessions, result.messages, result.approvals, result.decisions
            assert (counts, result.plugins) == ((3, 2, 6, 12), {"budget": 1, "diary": 3})
            assert result.failures == result.shared == result.unasked == []

        after = await everything(host)
        assert mentions(after, "zelda") == []
        assert mentions(after, "bob") == mentions(before, "bob")
        kinds = {line.partition(b"/")[0] for line in set(after) - set(mentions(after, "bob"))}
        assert not kinds & {b"purge", b"erasing", b"callers", b"children"}
        again = await host.erase(principal="zelda")
        assert (again.sessions, again.decisions, again.plugins, again.failures) == (0, 0, {}, [])
        await host.verify()


async def test_a_session_goes_with_its_descendants_and_its_earlier_lives(store):
    async with host_on(store) as host:
        await host.sessions.upsert("root")
        await live(host, "ada", "secret")
        await live(host, "ada", "helper-1", parent="secret")
        await host.sessions.delete("helper-1")
        await host.sessions.delete("secret")
        await live(host, "ada", "secret", parent="root")
        await live(host, "ada", "helper-2", parent="secret")
        await live(host, "ada", "secrecy")
        result = await host.erase(session_key="secret")
        assert (result.sessions, result.decisions, result.failures) == (2, 16, [])
        after = await everything(host)
        assert mentions(after, "secret") == mentions(after, "helper-") == []
        assert [entry.key for entry in await host.sessions.list()] == ["root", "secrecy"]
        assert await host.sessions.children("root") == []
        assert await host.keyed_state("budget", "principals").get("ada")


async def test_a_shared_session_is_shown_and_erased(store):
    async with host_on(store) as host:
        for key, principal in [
            ("ours", "zelda"),
            ("ours", "bob"),
            ("hers", "zelda"),
            ("his", "bob"),
        ]:
            await host.check(key, "pay", {}, principal=principal)
        assert (await host.erase("zelda", dry_run=True)).shared == ["ours"]
        assert (await host.erase("zelda")).decisions == 3
        assert [entry.key for entry in await host.sessions.list()] == ["his"]


async def test_whoever_uses_a_key_after_the_subject_keeps_their_session(store):
    clock = Clock()
    async with host_on(store, clock=clock) as host:
        for name in ("zelda", "bob", "carol"):
            clock.advance(1)
            await host.check("desk", "pay", {}, principal=name)
            await host.sessions.upsert(f"{name}-helper", parent="desk")
            await host.check(f"{name}-helper", "pay", {}, principal="robot")
            for key in (f"{name}-helper", "desk") if name != "carol" else ():
                await host.sessions.delete(key)
        await host.erase("zelda")
        assert [record.session_key async for record in host.decisions.stream()] == [
            *("desk", "bob-helper", "desk", "carol-helper")
        ]
        assert [entry.key for entry in await host.sessions.list()] == ["carol-helper", "desk"]


@pytest.mark.parametrize("order", ["prune, delete", "delete, prune"])
async def test_a_principals_sessions_are_found_after_the_log_is_pruned(store, order):
    clock = Clock()
    async with host_on(store, clock=clock) as host:
        for key in ("zelda-kept", "zelda-deleted"):
            await live(host, "zelda", key)
        await host.check("zelda-kept", "pay", {}, principal="bob")
        clock.advance(86_400)
        steps = [
            partial(host.decisions.prune, clock.now),
            partial(host.sessions.delete, "zelda-deleted"),
        ]
        for step in steps if order.startswith("prune") else reversed(steps):
            await step()
        assert await host.decisions.list() == []
        result = await host.erase("zelda")
        assert (result.sessions, result.shared) == (1, ["zelda-kept"])
        [subject] = host.facade("diary")[1]
        assert sorted(subject.session_keys) == ["zelda-deleted", "zelda-kept"]
        assert mentions(await everything(host), "zelda") == []


async def test_a_failing_plugin_is_reported_and_asked_again_about_the_same_sessions(store):
    told, failures = [], [OSError("the disk is full")]

    @trusted("flaky")
    def flaky(api):
        @api.on_erase
        async def erase(subject):
            if failures:
                raise failures.pop()
            told.extend(subject.session_keys)
            return len(subject.session_keys)

    async with host_on(store, flaky) as host:
        keys = [f"zelda-{number:03}" for number in range(130)]
        await gather(*(partial(host.check, key, "pay", {}, principal="zelda") for key in keys))
        first = await host.erase("zelda")
        assert [(f.plugin_id, f.error) for f in first.failures] == [
            ("flaky", "raised OSError: the disk is full")
        ]
        assert (first.sessions, await host.decisions.list()) == (130, [])
        told.clear()
        second = await host.erase("zelda")
        assert (sorted(told), second.plugins, second.failures) == (keys, {"flaky": 130}, [])
        assert mentions(await everything(host), "zelda") == []


class Erasable(Meddled):
    async def remove_log(self, ids):
        if self.before_commit:
            await self.before_commit()
        await self.inner.remove_log(ids)

    async def reclaim(self, *, scrub=False):
        pass


async def test_an_erasure_that_stops_at_any_commit_is_finished_by_the_next():
    for allowed in range(100):
        store, left = Erasable(":memory:"), iter(range(allowed))

        async def fail_in_the_end(left=left):
            if next(left, None) is None:
                raise StoreError("gone")

        async with host_on(store) as host:
            await live(host, "zelda")
            await live(host, "bob", "zelda-child", parent="zelda-session")
            await host.flush()
            store.before_commit = fail_in_the_end
            if not (await host.erase("zelda")).failures:
                break
            store.before_commit = None
            assert (await host.erase("zelda")).failures == []
            assert mentions(await everything(host), "zelda") == []
    assert 5 < allowed < 99


async def test_a_store_that_cannot_remove_decisions_says_so():
    async with host_on(Meddled(":memory:")) as host:
        await live(host, "zelda")
        result = await host.erase("zelda")
        [failure] = result.failures
        assert (result.sessions, "remove_log" in failure.error) == (1, True)


async def test_a_late_report_brings_nothing_back(store):
    async with host_on(store) as host:
        running = await host.check("zelda-session", "pay", {}, principal="zelda")
        await host.erase("zelda")
        assert await host.report(running, result="ok", error="zelda-error") == "ok"
        assert mentions(await everything(host), "zelda") == []


async def test_an_import_does_not_undo_an_erasure(store):
    copy = SessionCopy(key="zelda", session_id="1", updated_at=Clock().now, notes="zelda")
    async with Host(store) as host:
        for delete_first in (False, True):
            assert (await host.sessions.restore(copy, restore_deleted=True)).outcome == "created"
            if delete_first:
                await host.sessions.delete("zelda")
            await host.erase(session_key="zelda")
            assert (await host.sessions.restore(copy)).outcome == "deleted"
            assert mentions(await everything(host), "zelda") == []


async def test_state_that_nobody_looked_into_is_named_and_a_shadows_budget_goes():
    @trusted("silent")
    def silent(api):
        api.keyed_state("users", bool)

    plugins = [silent, diary, budget(9, per="principal", mode="shadow")]
    async with Host(":memory:", plugins=plugins) as host:
        await host.check("s", "pay", {}, principal="zelda")
        await host.check("t", "pay", {}, principal="bob")
        await host.keyed_state("silent", "users").set("zelda", True)
        await host.reload(plugins=[silent, budget(9, per="principal")])
        result = await host.erase("zelda")
        assert (result.plugins, result.unasked) == ({"budget": 1}, ["diary", "silent"])


@pytest.mark.parametrize(
    "subject", [{}, {"principal": "a", "session_key": "b"}, {"principal": " "}, {"session_key": 7}]
)
async def test_it_takes_exactly_one_subject(subject):
    async with Host(":memory:") as host:
        with pytest.raises(UsageError):
            await host.erase(**subject)


async def test_no_byte_stays_in_sqlites_files_once_the_hosts_have_closed(sqlite_location):
    dice = random.Random(2)
    async with host_on(sqlite_location) as host, Host(sqlite_location) as other:
        # Rows of many sizes in no order, so that SQLite moves them about between its pages.
        for _ in range(6):
            names = [dice.choice(["zelda", "bob"]) for _ in range(300)]
            await gather(
                *(
                    partial(
                        host.check,
                        f"{dice.randrange(400)}{name}",
                        "pay",
                        {"text": name * dice.randrange(1, 3)},
                        principal=name,
                    )
                    for name in names
                )
            )
        await host.tidy()
        assert not (await host.erase("zelda")).failures
        assert await other.check("bob", "pay", {})
    data = b"".join(path.read_bytes() for path in Path(sqlite_location).parent.iterdir())
    assert (data.count(b"zelda"), b"bob" in data) == (0, True)


async def test_a_key_that_someone_else_has_had_is_shown_as_shared():
    clock = Clock()
    async with host_on(":memory:", clock=clock) as host:
        await host.check("desk", "pay", {}, principal="zelda")
        await host.sessions.delete("desk")
        clock.advance(1)
        await host.check("desk", "pay", {}, principal="bob")
        await host.check("desk", "pay", {"never judged": float("nan")}, principal="bob")
        result = await host.erase("zelda")
        assert (result.shared, result.decisions, len(await host.decisions.list())) == (
            ["desk"],
            1,
            2,
        )


async def test_a_plugin_that_is_not_loaded_gets_its_turn_later(store):
    clock = Clock()
    async with host_on(store, clock=clock) as full, Host(store, clock=clock) as bare:
        await live(full, "zelda")
        await full.flush()
        await bare.sessions.delete("zelda-session")
        clock.advance(86_400)
        await bare.decisions.prune(clock.now)
        assert [failure.plugin_id for failure in (await bare.erase("zelda")).failures] == [
            "budget",
            "diary",
        ]
        assert (await full.erase("zelda")).failures == []
        assert mentions(await everything(full), "zelda") == []


async def test_a_report_that_a_prune_cut_off_from_its_decision_goes_too(store):
    clock = Clock()
    async with host_on(store, clock=clock) as host:
        slow = await host.check("s", "pay", {}, principal="zelda")
        clock.advance(60)
        await host.report(await host.check("t", "pay", {}, principal="bob"), error="bob-error")
        await host.report(slow, error="zelda-error")
        assert await host.decisions.prune(clock.now) == 1
        await host.erase("zelda")
        assert mentions(await everything(host), "zelda") == []
        assert (await host.decisions.list())[0].report.error == "bob-error"


@pytest.mark.parametrize("ending", ["reset", "delete"])
async def test_a_decision_in_another_hosts_buffer_is_not_taken_for_erased(store, ending):
    @trusted("meter")
    def meter(api):
        count = api.keyed_state("count", int)
        api.after_tool_call("count")(lambda *_: count.at("all").becomes(1))

    slow = Meddled(store)
    async with Host(slow, plugins=[meter]) as one, Host(store, plugins=[meter]) as two:
        await two.sessions.upsert("s")
        _, release = slow.hold_next_commit()
        decision = await one.check("s", "read", {})
        await getattr(two.sessions, ending)("s")
        await two.report(decision)
        release.set()
        assert await two.keyed_state("meter", "count").get("all") == 1


async def test_a_replay_knows_that_shared_state_may_rest_on_erased_calls():
    plugins = [budget(1, per="principal")]
    async with Host(":memory:", plugins=plugins) as host:
        for key in ("erased", "kept"):
            await host.check(key, "pay", {}, principal="ada")
        await host.erase(session_key="erased")
        for other, changed in (plugins, False), ([*plugins, policy(lambda *_: None)], True):
            async with host.decisions.replay(other) as results:
                [result] = [result async for result in results]
            assert result.changed == changed
            assert "calls that were erased" in result.unfaithful
