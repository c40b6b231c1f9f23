"""Policies judge the values that the tool will get, and after-hooks see what it really gave."""

import dataclasses
import math
import uuid
from decimal import Decimal
from typing import Literal

import anyio
import pytest
from msgspec import Struct

from plugward.host import Host, PluginConfig
from plugward.sdk import Ask, Replace, Rewrite
from tests.adapters.drivers import PACKAGES, SECRET, Run, Tools, group, load, only, tools_of
from tests.support import KEY, after, budget, policy, trusted

pytestmark = pytest.mark.anyio

# A hook of Claude Code is told neither a tool's schema nor how to change its error.
typed = only([name for name in PACKAGES if name != "claude_code"])
validating = only(["pydantic_ai", "langchain", "openai_agents", "adk", "fastmcp"])


@pytest.fixture
def driver(name):
    return load(name)


def denying(*conditions):
    rules = [{"when": when, "action": "deny"} for when in conditions]
    return PluginConfig("rules", settings={"rules": rules})


@typed
async def test_no_other_spelling_gets_past_a_rule(driver):
    async def wipe(account: int, force: bool, tags: list[str]) -> str:
        ran.append((account, force, tags))
        return "wiped"

    ran, harmless = [], {"account": 3, "force": False, "tags": []}
    spellings = [
        *({"force": force} for force in (True, "true", "True", "yes", "on", 1, "1", 1.0)),
        *({"account": account} for account in (1, "1", 1.0, "1.0", " 1", "+1", True)),
        {"tags": '["live"]'},
        {"force": "false", "account": "4"},
    ]
    rules = denying("params.force == true", "params.account in [1, 2]", "params.tags == ['live']")
    async with Host(":memory:", plugins=[rules]) as host:
        calls = [("wipe", harmless | spelling) for spelling in spellings]
        await driver.run(host, tools_of(wipe), calls[-1:])
        for call in calls[:-1]:
            await attempt(driver.run(host, tools_of(wipe), [call]))
    assert repr(ran) == "[(4, False, [])]"


async def attempt(run):
    try:
        await run
    except RuntimeError as error:  # pydantic-ai ends a run whose model keeps to invalid args
        assert "exceeded max retries" in str(error)


@typed
async def test_a_default_is_judged(driver):
    async def wipe(target: Literal["live", "test"] = "live", note: str | None = None) -> str:
        ran.append(target)
        return "wiped"

    ran = []
    async with Host(":memory:", plugins=[denying("params.?target.orValue('') == 'live'")]) as host:
        await driver.run(host, tools_of(wipe), [("wipe", {}), ("wipe", {"target": "test"})])
    assert ran == ["test"]


@only(["langchain", "openai_agents", "adk", "fastmcp", "mcp_proxy"])
async def test_a_rule_on_an_optional_param_holds_when_its_default_is_null(driver):
    async def send(cc: str | None = None, size: int | None = None) -> str:
        return "sent"

    rules = denying("has(params.cc)", "params.?size.orValue(0) > 9", "params.size == 5")
    calls = [
        ("send", args) for args in ({}, {"size": 9}, {"size": 10}, {"cc": "x"}, {"size": None})
    ]
    async with Host(":memory:", plugins=[rules]) as host:
        run = await driver.run(host, tools_of(send), calls)
        records = await host.decisions.list()
    assert [ok for ok, _ in run.results] == [True, True, False, False, False]
    assert {"cc": None, "size": None} in [r.params for r in records if r.outcome == "allow"]


@typed
async def test_a_decimal_fits_budget_and_rules(driver):
    async def pay(amount: Decimal) -> str:
        paid.append(Decimal(str(amount)))
        return "paid"

    paid, plugins = [], [denying("params.amount > 100"), budget(param="amount", total="200.3")]
    async with Host(":memory:", plugins=plugins) as host:
        for amount in ("0.10", 0.2, "100.01", "1e3", "100", 100, "0.01"):
            await driver.run(host, tools_of(pay), [("pay", {"amount": amount})])
    assert paid == [Decimal("0.1"), Decimal("0.2"), 100, 100]


@validating
async def test_a_models_validators_run_before_the_policies_and_once_on_a_value(driver):
    from pydantic import BaseModel, Field, field_validator

    class Order(BaseModel):
        euros: int
        hidden: bool = Field(False, exclude=True)
        id: str = Field(default_factory=lambda: uuid.uuid4().hex)

        @field_validator("euros")
        @classmethod
        def to_cents(cls, euros):
            return euros * 100

    async def pay(order: Order, note: str) -> str:
        paid.append((order.euros, order.model_fields_set, note))
        return "paid"

    def note(call, ctx):
        judged.append(call.params["order"])
        return Rewrite(call.params | {"note": "seen"})

    paid, judged = [], []
    hook = trusted("notes")(lambda api: api.before_tool_call("note")(note))
    async with Host(":memory:", plugins=[hook]) as host:
        await driver.run(host, tools_of(pay), [("pay", {"order": {"euros": "3"}, "note": ""})])
    assert judged == [{"euros": 300, "hidden": False}]
    assert paid == [(300, {"euros"}, "seen")]


@only(["pydantic_ai", "langchain", "openai_agents", "fastmcp"])
async def test_awkward_defaults_survive_a_rewrite_and_an_approval(driver):
    from pydantic import Field, SecretStr

    @dataclasses.dataclass
    class Order:
        amount: int
        id: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)

    async def pay(
        order: Order,
        note: str,
        limit: int = None,  # noqa: RUF013 - as people write it
        patience: float = math.inf,
        dsn: SecretStr = SecretStr("real"),  # noqa: B008
        key: str = Field(default_factory=lambda: uuid.uuid4().hex),
    ) -> str:
        paid.append((note, limit, patience, dsn.get_secret_value(), len(order.id + key)))
        return "paid"

    def note(call, ctx):
        return Rewrite(call.params | {"note": "seen"})

    paid, call = [], [("pay", {"order": {"amount": 1}, "note": ""})]
    plugins = [
        trusted("n")(lambda api: api.before_tool_call("n")(note)),
        policy(lambda *_: Ask("?")),
    ]
    options = {"wait": 0, "pause": False} if driver.PAUSES else {"wait": 0}
    async with Host(":memory:", plugins=plugins) as host:
        await driver.run(host, tools_of(pay), call, **options)
        [approval] = await host.approvals.pending()
        await host.approvals.resolve(approval.id, allow=True, by="olga")
        await driver.run(host, tools_of(pay), call, **options)
    assert paid == [("seen", None, math.inf, "real", 64)]
    assert "real" not in str(approval.params)


@typed
async def test_a_rewrite_is_read_as_the_tool_would_read_it(driver):
    hook = trusted("r")(lambda api: api.before_tool_call("r")(lambda *_: Rewrite({"amount": "7"})))
    async with Host(":memory:", plugins=[hook, denying("params.amount == 7")]) as host:
        [(ok, text)] = (await driver.run(host, Tools(), [("pay", {"amount": 3})])).results
    assert not ok
    assert "denied by rule 1" in text


@only(["langchain", "openai_agents", "adk", "fastmcp", "mcp_proxy"])
async def test_a_call_that_does_not_fit_is_neither_charged_nor_asked_about(driver):
    async with Host(":memory:", plugins=[policy(lambda *_: Ask("sure?"))]) as host:
        [(ok, text)] = (await driver.run(host, Tools(), [("pay", {"amount": "lots"})])).results
        [record] = await host.decisions.list()
    assert (ok, record.code) == (False, "invalid_value")
    assert "params.amount" in text


class Transfer(Struct):
    amount: Decimal
    urgent: bool = True


async def test_a_plugins_own_tool_is_judged_with_its_defaults_and_decimals():
    @trusted("bank")
    def bank(api):
        @api.tool("transfer", description="Send money")
        def transfer(params: Transfer, ctx):
            return params.amount

    plugins = [bank, denying("params.urgent && params.amount > 5")]
    async with Host(":memory:", plugins=plugins) as host:
        assert await host.call_tool(KEY, "transfer", {"amount": "0.10"}) == Decimal("0.1")
        denial = await host.check(KEY, "transfer", {"amount": "5.01"})
    assert (denial.code, denial.params) == ("denied", {"amount": 5.01, "urgent": True})


NODE = {"type": "object", "properties": {"on": {"type": "boolean"}, "next": {"$ref": "#/$defs/N"}}}
TAGGED = [
    {"properties": {"kind": {"const": kind}, "n": {"type": "integer", "default": n}}}
    for kind, n in (("a", 1), ("b", 2))
]
REFUSED = object()


@group("pydantic_ai")
@pytest.mark.parametrize(
    ("schema", "given", "judged"),
    [
        ({"type": "boolean"}, "TRUE", True),
        ({"type": "boolean"}, "y", REFUSED),
        ({"type": "integer"}, 2.0, 2),
        ({"type": "integer"}, True, REFUSED),
        ({"type": "number"}, "1.5", 1.5),
        ({"type": "number"}, "nan", REFUSED),
        ({"type": "string"}, 7, "7"),
        ({"type": "string"}, '["a"]', '["a"]'),
        ({"type": ["integer", "string"]}, "007", "007"),
        ({"type": ["array", "string"]}, '["a"]', ["a"]),
        ({"type": ["null", "string"]}, "null", "null"),
        ({"type": "string"}, None, None),
        ({"anyOf": [{"type": "number"}, {"type": "string"}]}, "12.50", 12.5),
        ({"anyOf": [{"type": "number"}, {"type": "string"}]}, "0042", REFUSED),
        ({"properties": {"dryRun": {"default": True}}}, {"dry_run": False}, REFUSED),
        ({"type": "string", "format": "uuid"}, "A" * 32, str(uuid.UUID("a" * 32))),
        ({"enum": [1, 2]}, "2", 2),
        ({"enum": ["live"]}, "LIVE", REFUSED),
        ({"items": {"type": "integer"}, "prefixItems": [{"type": "string"}]}, [1, "2"], ["1", 2]),
        ({"additionalProperties": {"type": "boolean"}}, {"k": "0"}, {"k": False}),
        ({"additionalProperties": False}, {"k": 1}, REFUSED),
        ({"$ref": "#/$defs/N"}, {"next": {"on": "true"}}, {"next": {"on": True}}),
        ({"$ref": "#/$defs/N"}, {"on": False, "ON": True}, REFUSED),
        ({"$ref": "#/properties/x"}, 1, REFUSED),
        ({"allOf": [{"type": "integer"}]}, "1", 1),
        ({"oneOf": TAGGED}, {"kind": "b"}, {"kind": "b", "n": 2}),
        ({"oneOf": TAGGED}, {"kind": "c"}, REFUSED),
        ({"type": 7, "properties": [], "required": True}, {"k": "1"}, {"k": "1"}),
    ],
)
async def test_a_bare_schema_is_followed(schema, given, judged):
    driver, got = load("pydantic_ai"), []
    from pydantic_ai import Tool

    whole = {"type": "object", "properties": {"x": schema}, "$defs": {"N": NODE}}
    tool = Tool.from_schema(lambda **args: got.append(args), "t", "A tool", whole)
    async with Host(":memory:") as host:
        model, gate = driver.scripted([("t", {"x": given})], Run()), driver.PlugwardCapability(host)
        await driver.Agent(model, tools=[tool], capabilities=[gate]).run("go", conversation_id=KEY)
        [record] = await host.decisions.list()
    if judged is REFUSED:
        assert (record.code, got) == ("invalid_value", [])
    else:
        assert repr(record.params) == repr({"x": judged})
        assert repr(got[0]["x"]) in (repr(judged), "{'kind': 'b'}")  # an inner default is its own


@typed
@pytest.mark.parametrize("kind", ["dict", "model", "dataclass", "json", "list", "number", "text"])
async def test_the_data_of_a_result_is_the_same_everywhere(driver, kind):
    from pydantic import create_model

    order, fields = {"id": "A1", "total": 20}, {"id": str, "total": int}
    value, data = {
        "dict": (order, order),
        "model": (create_model("Order", **fields)(**order), order),
        "dataclass": (dataclasses.make_dataclass("Order", fields.items())(**order), order),
        "json": ('{"id": "A1", "total": 20}', order),
        "list": ([order, order], [order, order]),
        "number": (20, 20),
        "text": ("sold out", "sold out"),
    }[kind]

    async def get():
        return value

    seen = []
    async with Host(":memory:", plugins=[after(lambda c, o, ctx: seen.append(o.data))]) as host:
        await driver.run(host, tools_of(get), [("get", {})])
    assert seen == [data]


@typed
async def test_a_replacement_covers_an_error_and_the_call_stays_failed(driver):
    async with Host(":memory:", plugins=[after(lambda *_: Replace("[masked]"))]) as host:
        [(ok, text)] = (await driver.run(host, Tools(), [("crash", {})])).results
        [record] = await host.decisions.list()
    assert (ok, record.report.status) == (False, "error")
    assert "[masked]" in text
    assert SECRET not in text


@typed
async def test_a_cancellation_reaches_the_after_hooks(driver):
    async def stall() -> str:
        started.set()
        await anyio.sleep_forever()

    def hook(call, outcome, ctx):
        seen.append(outcome.status)
        reported.set()

    started, reported, seen = anyio.Event(), anyio.Event(), []
    async with Host(":memory:", plugins=[after(hook)]) as host:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(driver.run, host, tools_of(stall), [("stall", {})])
            await started.wait()
            tasks.cancel_scope.cancel()
        await reported.wait()
    assert seen == ["cancelled"]
