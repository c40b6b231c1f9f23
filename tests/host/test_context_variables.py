"""All plugin code sees the context variables of whoever it runs for."""

from contextvars import ContextVar
from functools import partial

import pytest

from plugward.host import Host
from plugward.sdk import Allow, Deny
from plugward.sdk.events import SessionCreated
from tests.support import KEY, gather, trusted
from tests.support.probe import probing

pytestmark = pytest.mark.anyio

ROLE = ContextVar("role", default=None)
ROLES = ["admin", "guest"] * 20


async def as_each_role(call):
    async def as_role(number, role):
        ROLE.set(role)
        return await call(number)

    return await gather(*(partial(as_role, *each) for each in enumerate(ROLES)))


@pytest.mark.parametrize("kind", ["plain", "async", "blocking"])
async def test_a_policy_on_the_callers_role_holds_under_load(store, kind):
    @trusted("roles")
    def roles(api):
        count = api.session_extension("count", int, description="N", default=0)

        def judge(call, ctx):
            if ROLE.get() != "admin":
                return Deny("no")
            return Allow(count.becomes(ctx.get(count) + 1))

        async def judge_later(call, ctx):
            return judge(call, ctx)

        declare = api.trusted_tool_policy("role", description="R", blocking=kind == "blocking")
        declare(judge_later if kind == "async" else judge)

    async with Host(store, plugins=[roles]) as host:
        decisions = await as_each_role(lambda _: host.check(KEY, "pay", {}))
    assert [decision.allowed for decision in decisions] == [role == "admin" for role in ROLES]


async def test_so_do_after_hooks_updates_projectors_and_event_handlers(store):
    heard = {}

    def declare(api):
        seen = api.session_extension("seen", list[str], description="S", default=[])
        api.after_tool_call("note")(
            lambda call, outcome, ctx: seen.becomes(
                [*ctx.get(seen), f"{call.call_id} {ROLE.get()}"]
            )
        )
        api.on(SessionCreated)(lambda event: heard.update({event.session_key: ROLE.get()}))
        shown = api.session_extension(
            "shown", str, description="S", slot_key="role", project=lambda _: ROLE.get()
        )
        return {"seen": seen, "shown": shown}

    async def work(number):
        await p.host.report(await p.host.check(KEY, "pay", {}, call_id=str(number)))
        await p.host.sessions.upsert(str(number))
        updated = await p.shown.update(str(number), lambda _: ROLE.get())
        return updated, (await p.host.sessions.get(str(number))).slots["role"]

    async with probing(store, declare) as p:
        assert await as_each_role(work) == [(role, role) for role in ROLES]
        assert set(await p.seen.get(KEY)) == {f"{n} {role}" for n, role in enumerate(ROLES)}
        await p.host.flush()
    assert [heard[str(number)] for number in range(len(ROLES))] == ROLES


async def test_what_one_callers_plugin_code_sets_reaches_no_other_caller():
    def bump(count):
        leaked = ROLE.get()
        ROLE.set("leaked")
        return leaked or "clean"

    declare = lambda api: {"state": api.keyed_state("state", str)}  # noqa: E731
    async with probing(":memory:", declare) as p:
        assert await gather(*[partial(p.state.update, "key", bump)] * 3) == ["clean"] * 3
