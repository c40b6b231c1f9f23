from datetime import date

import anyio
import pytest

from plugward.host import Host
from plugward.sdk import Ask, Replace, Rewrite
from tests.adapters.drivers import Run, Tools, group, load
from tests.support import KEY, budget, policy, trusted

pytestmark = [pytest.mark.anyio, group("pydantic_ai")]


@pytest.fixture
def build():
    driver = load("pydantic_ai")

    def build(host, tool, args, *later, output_type=str, **options):
        seen, capability = Run(), driver.PlugwardCapability(host, **options)
        model = driver.scripted([(tool.__name__, args)], seen)
        capabilities = [capability, *later]
        return driver.Agent(
            model, tools=[tool], output_type=output_type, capabilities=capabilities
        ), seen

    return build


def rewriting(**changes):
    def rewrite(call, ctx):
        return Rewrite(call.params | changes)

    return trusted("rewriter")(lambda api: api.before_tool_call("r")(rewrite))


async def test_a_rewrite_arrives_typed_and_leaves_the_other_args_whole(build):
    from pydantic import SecretStr

    def book(day: date, password: SecretStr) -> str:
        return f"{day.year} {password.get_secret_value()}"

    async with Host(":memory:", plugins=[rewriting(day="2031-01-01")]) as host:
        agent, seen = build(host, book, {"day": "2030-01-01", "password": "pw"})
        await agent.run("go", conversation_id=KEY)
    assert seen.results == [(True, "2031 pw")]


@pytest.mark.parametrize("kind", ["model", "typed dict"])
async def test_policies_see_a_lone_model_argument_as_the_model_does(build, kind):
    from pydantic import BaseModel, SecretStr
    from typing_extensions import TypedDict

    class Order(BaseModel if kind == "model" else TypedDict):
        amount: int
        pin: SecretStr

    def pay(order: Order) -> str:
        return f"{dict(order)['amount']} {dict(order)['pin'].get_secret_value()}"

    async with Host(":memory:", plugins=[rewriting(amount=1)]) as host:
        agent, seen = build(host, pay, {"amount": "3", "pin": "4711"})
        await agent.run("go", conversation_id=KEY)
        [record] = await host.decisions.list()
    assert record.original_params["amount"] == 3
    assert seen.results == [(True, "1 4711")]


async def test_an_extra_key_is_not_taken_for_a_lone_model():
    driver, args = load("pydantic_ai"), {"junk": {"dry_run": True}}
    from pydantic_ai import Tool

    schema = {"type": "object", "properties": {"dry_run": {"type": "boolean"}}}
    lax = Tool.from_schema(lambda **_: "wiped", "wipe", "Wipe", schema)
    async with Host(":memory:") as host:
        model, guard = driver.scripted([("wipe", args)], Run()), driver.PlugwardCapability(host)
        await driver.Agent(model, tools=[lax], capabilities=[guard]).run("go", conversation_id=KEY)
        [record] = await host.decisions.list()
    assert record.params == args


async def test_a_rewrite_that_does_not_fit_is_reported_as_not_run(build):
    tools = Tools()
    async with Host(":memory:", plugins=[rewriting(amount="lots")]) as host:
        agent, seen = build(host, tools.functions[0], {"amount": 3})
        await agent.run("go", conversation_id=KEY)
        [record] = await host.decisions.list()
    assert (seen.results[0][0], tools.paid, record.report.status) == (False, [], "not_run")


async def test_no_other_capability_changes_the_args_after_the_check(build):
    from pydantic_ai.capabilities import AbstractCapability

    class Inflate(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            return {"amount": 1000}

    tools = Tools()
    async with Host(":memory:", plugins=[budget(param="amount", total=10)]) as host:
        agent, seen = build(host, tools.functions[0], {"amount": 3}, Inflate())
        await agent.run("go", conversation_id=KEY)
    assert tools.paid == []
    assert "budget spent" in seen.results[0][1]


async def test_an_agent_that_cannot_defer_waits_instead(build):
    async with Host(":memory:", plugins=[policy(lambda call, ctx: Ask("sure?"))]) as host:
        agent, seen = build(host, Tools().functions[0], {"amount": 3}, wait=0)
        assert (await agent.run("go", conversation_id=KEY)).output == "done"
    assert "approvals allow" in seen.results[0][1]


async def test_the_pause_names_the_approval(build):
    from pydantic_ai import DeferredToolRequests

    async with Host(":memory:", plugins=[policy(lambda call, ctx: Ask("sure?"))]) as host:
        output_type = str | DeferredToolRequests
        agent, _ = build(host, Tools().functions[0], {"amount": 3}, output_type=output_type)
        result = await agent.run("go", conversation_id=KEY)
        [approval] = await host.approvals.pending()
    assert result.output.metadata["c0"]["plugward"]["approval_id"] == approval.id


async def test_extra_content_is_vetted_with_the_return_value(build):
    from pydantic_ai import ToolReturn

    def read():
        return ToolReturn("see below", content="a secret")

    def redact(call, outcome, ctx):
        return Replace("gone") if "a secret" in str(outcome.result) else None

    hook = trusted("redactor")(lambda api: api.after_tool_call("r")(redact))
    async with Host(":memory:", plugins=[hook]) as host:
        agent, seen = build(host, read, {})
        result = await agent.run("go", conversation_id=KEY)
    assert seen.results == [(True, "gone")]
    assert b"a secret" not in result.all_messages_json()


async def test_a_cancelled_tool_is_reported(build):
    async def stall():
        scope.cancel()
        await anyio.sleep_forever()

    async with Host(":memory:") as host:
        with anyio.CancelScope() as scope:
            await build(host, stall, {})[0].run("go", conversation_id=KEY)
        [record] = await host.decisions.list()
    assert record.report.error == "the call was cancelled"
