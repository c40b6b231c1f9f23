"""`expand_env`: `${NAME}` in the config."""

import os

import pytest

from plugward.host import Host, Remember
from tests.support import cli, gather

RULES = """
[plugins.rules.settings]
rules = [
  { tools = "pay", when = "params.to == '${BOSS}'", action = "deny", reason = "Not to ${BOSS}" },
  { tools = "echo", when = "params.text == '$${BOSS}'", action = "deny" },
]
"""
ENV = os.environ | {"BOSS": "Ada@Example.com"}


def run(folder, config, *words, env=ENV):
    (folder / "plugward.toml").write_text(config)
    return cli(*words, cwd=folder, env=env)


def test_a_variable_is_expanded_and_its_value_stays_out_of_output(tmp_path):
    config = "expand_env = true\n" + RULES
    params = '{"to": "Ada@Example.com"}'  # the caller's own words, which its record shows
    denied = run(tmp_path, config, "check", "pay", params, "--session", "s")
    assert denied.returncode == 3 and "Not to ${BOSS}" in denied.stdout
    literal = run(tmp_path, config, "check", "echo", '{"text": "${BOSS}"}', "--session", "s")
    assert literal.returncode == 3
    for words in (["plugins", "list", "--json"], ["doctor"], ["decisions", "list"]):
        done = run(tmp_path, config, *words)
        shown = (done.stdout + done.stderr).replace(params, "")
        assert done.returncode == 0 and "example.com" not in shown.lower()


@pytest.mark.parametrize(
    "rest",
    [
        'plugins.rules.mode = "${BOSS}"',
        'plugins.rules.settings.rules = [{ action = "deny", when = "${BOSS} ((" }]',
        'plugins.rules.settings.rules = [{ action = "deny", tools = "${BOSS}, b" }]',
    ],
)
def test_an_error_does_not_quote_a_value(tmp_path, rest):
    done = run(tmp_path, f"expand_env = true\n{rest}", "check", "pay", "--session", "s")
    assert done.returncode == 1 and "example.com" not in done.stderr.lower()


@pytest.mark.parametrize("value", [None, ""])
def test_a_missing_variable_is_an_error(tmp_path, value):
    env = os.environ if value is None else os.environ | {"BOSS": value}
    done = run(tmp_path, "expand_env = true\n" + RULES, "check", "pay", "--session", "s", env=env)
    assert done.returncode == 1 and "BOSS is not set" in done.stderr


def test_without_the_key_a_reference_gets_a_diagnostic(tmp_path):
    assert "${BOSS} is taken as it is written" in run(tmp_path, RULES, "doctor").stdout


@pytest.mark.anyio
async def test_a_call_that_holds_a_variables_value_is_recorded_as_it_came(tmp_path, monkeypatch):
    monkeypatch.setenv("TENANT", "acme-corp")
    rule = """{ when = "attrs.tenant == '${TENANT}'", action = "ask" }"""
    config = tmp_path / "plugward.toml"
    config.write_text(f"expand_env = true\nplugins.rules.settings.rules = [{rule}]")
    params, attrs = {"memo": "a password for acme-corp"}, {"tenant": "acme-corp"}
    async with Host.from_config(config) as host:
        asked = await host.check("s", "pay", params, attrs=attrs)
        await host.approvals.resolve(
            asked.approval_id, allow=True, by="ada", remember=Remember(calls=5)
        )
        for _ in range(3):
            assert await host.check("s", "pay", params, attrs=attrs)
        record = await host.decisions.get(asked.id)
        assert (record.params, record.attrs) == (params, attrs)
        assert (await host.erase(attrs=attrs)).decisions == 4


QUOTING = """
from plugward.sdk import Deny, Rewrite, plugin

@plugin("quoting", settings=dict[str, str])
def quoting(api):
    boss = api.settings["boss"]
    api.trusted_tool_policy("no", description=f"Not {boss}", tools="pay")(
        lambda call, ctx: Deny(f"Not {boss}")
    )
    api.before_tool_call("copy", tools="mail")(lambda call, ctx: Rewrite({"cc": f"<{boss}>"}))

    @api.session_action("ping", description=f"Ping {boss}")
    async def ping(params: dict, ctx): ...
"""


def test_what_a_plugin_does_with_a_value_does_not_show_it(tmp_path):
    (tmp_path / "quoting.py").write_text(QUOTING)
    config = 'expand_env = true\n[plugins.quoting]\nsource = "quoting.py"\ntrusted = true\n'
    config += 'settings.boss = "${BOSS}"'
    run(tmp_path, "", "check", "pay", "--session", "s")
    run(tmp_path, config, "check", "mail", "--session", "s")
    for words, instead in [
        ("replay --against plugward.toml", "Not ${BOSS}"),
        ("plugins inspect quoting", "Not ${BOSS}"),
        ("decisions list --json", "<[redacted]>"),
    ]:
        shown = run(tmp_path, config, *words.split()).stdout
        assert instead in shown and "example.com" not in shown.lower()


def test_a_halt_needs_none_of_the_plugins_variables(tmp_path):
    config = "expand_env = true\n" + RULES
    assert run(tmp_path, config, "halt", "Leak", env=os.environ).returncode == 0
    assert "Leak" in run(tmp_path, config, "check", "pay", "--session", "s").stdout
    assert "halt nothing" in run(tmp_path, 'store = ":memory:"', "halt").stderr


DESCRIBING = """
from typing import Annotated
from msgspec import Meta, Struct
from plugward.sdk import plugin

@plugin("describing", settings=dict[str, str])
def describing(api):
    about = f"For {api.settings['boss']}"
    api.session_extension("notes", description=about)
    api.trusted_tool_policy("no", description=about, tools=about, models=about)(lambda *_: None)

    class Params(Struct):
        title: Annotated[str, Meta(description=about)] = api.settings["boss"]

    @api.tool("mail", description=about)
    @api.session_action("ping", description=about)
    async def ping(params: Params, ctx): ...

    @api.command("show", description=about)
    async def show(ctx): ...
"""


@pytest.mark.anyio
async def test_no_description_or_pattern_shows_a_value(tmp_path, monkeypatch):
    monkeypatch.setenv("BOSS", "Ada@Example.com")
    monkeypatch.setenv("KIND", "string")
    (tmp_path / "describing.py").write_text(DESCRIBING)
    (config := tmp_path / "plugward.toml").write_text(
        'expand_env = true\nstore = ":memory:"\n[plugins.describing]\nsource = "describing.py"\n'
        'trusted = true\nsettings = { boss = "${BOSS}", kind = "${KIND}" }'
    )
    async with Host.from_config(config) as host:
        [info] = host.plugins
        [guard] = info.guards
        described = guard, *info.extensions, *host.tools, *host.actions.list(), *host.commands
        assert [each.description for each in described] == ["For ${BOSS}"] * 5
        assert guard.tools == guard.models == ("For ${BOSS}",)
        param = {"type": "string", "description": "For ${BOSS}", "default": "${BOSS}"}
        for offered in (*host.tools, *host.actions.list()):
            assert offered.schema["properties"] == {"title": param}


LATE = """
import anyio
from plugward.sdk import Deny, plugin

@plugin("late", settings=dict[str, str])
def late(api):
    begun, go_on = anyio.Event(), anyio.Event()
    api.expose((begun, go_on))

    @api.trusted_tool_policy("no", description="Denies when it is told to")
    async def no(call, ctx):
        begun.set()
        await go_on.wait()
        return Deny(f"Not {api.settings['boss']}")
"""


@pytest.mark.anyio
async def test_a_value_stays_hidden_from_a_call_that_began_before_a_reload(tmp_path, monkeypatch):
    (tmp_path / "late.py").write_text(LATE)
    (config := tmp_path / "plugward.toml").write_text(
        'expand_env = true\nstore = ":memory:"\n[plugins.late]\nsource = "late.py"\n'
        'trusted = true\nsettings.boss = "${BOSS}"'
    )
    monkeypatch.setenv("BOSS", "Ada@Example.com")
    async with Host.from_config(config) as host:
        begun, go_on = host.facade("late")

        async def reload():
            await begun.wait()
            monkeypatch.setenv("BOSS", "Bob@Example.com")
            await host.reload(config=config)
            go_on.set()

        denied, _ = await gather(lambda: host.check("s", "pay", {}), reload)
        assert denied.reason == "Not ${BOSS}"
