"""Session actions: typed operations that a plugin offers to operators."""

import json
import sys
import threading
from datetime import datetime
from functools import partial
from typing import Annotated

import pytest
from msgspec import Meta, Struct

from plugward.host import Host, LoadError
from plugward.sdk import InvalidValueError, NotFoundError, PluginError, UsageError
from tests.support import KEY, Clock, cli, gather
from tests.support.probe import faults, probe, probing

pytestmark = pytest.mark.anyio


class TopUp(Struct):
    amount: Annotated[int, Meta(gt=0)]
    note: str = ""


class Receipt(Struct):
    credit: int
    by: str | None
    at: datetime


def declare(api):
    credit = api.session_extension("credit", int, description="Calls left", default=0)

    @api.session_action("top-up", description="Add credit")
    async def top_up(params: TopUp, ctx):
        total = await credit.update(ctx.session_key, lambda old: old + params.amount)
        return Receipt(total, ctx.by, ctx.now)

    @api.session_action("show", description="Show the credit")
    def show(params, ctx):
        return ctx.get(credit), threading.current_thread() is threading.main_thread()


async def test_an_action_takes_typed_params_and_returns_json(store):
    async with probing(store, declare, clock=Clock()) as p:
        await p.host.sessions.upsert(KEY)
        run = partial(p.host.actions.run, KEY, "probe")
        receipt = await run("top-up", {"amount": 2}, by="ann")
        await gather(*[partial(run, "top-up", {"amount": 1})] * 10)

        assert receipt == {"credit": 2, "by": "ann", "at": "2030-01-01T00:00:00Z"}
        assert await run("show") == [12, False]  # a synchronous one cannot block the loop


async def test_actions_are_listed_with_their_schemas():
    async with Host(":memory:", plugins=[probe(declare), probe(declare, "other")]) as host:
        top_up, show, *others = host.actions.list()
    assert (top_up.plugin_id, top_up.name, top_up.description) == ("probe", "top-up", "Add credit")
    assert top_up.schema["required"] == ["amount"]
    assert show.schema == {"type": "object"}
    assert [action.plugin_id for action in others] == ["other", "other"]


@pytest.mark.parametrize(
    ("arguments", "error", "why"),
    [
        ((KEY, "probe", "top-up", {"amount": 0}), InvalidValueError, "amount"),
        ((KEY, "probe", "top-up", {"amount": 1, "nose": ""}), InvalidValueError, "mean 'note'"),
        ((KEY, "probe", "top-up", [1]), InvalidValueError, "object"),
        ((KEY, "probe", "topup"), NotFoundError, "mean 'top-up'"),
        ((KEY, "prob", "show"), NotFoundError, "mean 'probe'"),
        (("nobody", "probe", "show"), NotFoundError, "unknown session"),
    ],
)
async def test_a_bad_request_never_reaches_the_action(arguments, error, why):
    async with probing(":memory:", declare) as p:
        await p.host.sessions.upsert(KEY)
        with pytest.raises(error, match=why):
            await p.host.actions.run(*arguments)
        assert [entry.extensions for entry in await p.host.sessions.list()] == [{}]


def refuse():
    raise UsageError("nothing to undo")


@pytest.mark.parametrize(
    ("body", "error", "why", "reported"),
    [
        (refuse, UsageError, "^nothing to undo$", False),
        (lambda: {}["private"], PluginError, "probe/act raised KeyError; see the log$", True),
        (sys.exit, PluginError, "raised SystemExit", True),
        (object, PluginError, "ran, but returned no JSON value", False),
        (lambda: float("nan"), PluginError, "ran, but returned no JSON value", False),
    ],
)
async def test_a_failure_says_whose_it_is(body, error, why, reported):
    def failing(api):
        api.session_action("act", description="Fail")(lambda params, ctx: body())

    async with probing(":memory:", failing) as p:
        await p.host.sessions.upsert(KEY)
        with pytest.raises(error, match=why):
            await p.host.actions.run(KEY, "probe", "act")
        assert faults(p.host) == [("probe", "plugin_error")] * reported


async def test_a_name_is_declared_once():
    def twice(api):
        for _ in range(2):
            api.session_action("act", description="Act")(lambda params, ctx: None)

    with pytest.raises(LoadError, match="already registered: act"):
        await Host(":memory:", plugins=[probe(twice)]).__aenter__()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_an_operator_runs_one_from_the_command_line(tmp_path):
    (tmp_path / "plugward.toml").write_text('[plugins.pause]\nsource = "pause.py"\n')
    (tmp_path / "pause.py").write_text("""
from plugward.sdk import plugin

@plugin("pause")
def pause(api):
    reason = api.session_extension("reason", str, description="Why it is paused")

    @api.session_action("set", description="Pause the session")
    async def act(params: dict[str, str], ctx):
        await reason.set(ctx.session_key, params["why"])
        return {"by": ctx.by}
""")
    async with Host.from_config(tmp_path / "plugward.toml") as host:
        await host.sessions.upsert(KEY)
        words = "sessions", "act", KEY, "pause", "set", '{"why": "x"}', "--json"
        assert json.loads(cli(*words, cwd=tmp_path).stdout)["by"]
        assert json.loads(cli(*words, "--by", "ada", cwd=tmp_path).stdout) == {"by": "ada"}
        assert await host.session_extension("pause", "reason").get(KEY) == "x"
