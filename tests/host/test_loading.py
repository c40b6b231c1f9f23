"""Finding plugins, trusting them, and refusing them by name."""

import contextlib
import re
import sys
from pathlib import Path

import pytest
from msgspec import Struct

from plugward.host import Host, LoadError, PluginConfig, installed_plugins
from plugward.plugins.budget import budget as bundled_budget
from plugward.sdk import ConfigError, Deny, PluginError, hookimpl, plugin
from tests.support import KEY, extension, trusted

pytestmark = pytest.mark.anyio

SOURCE = """
from __future__ import annotations
from msgspec import Struct
from plugward.sdk import Deny, plugin

class Words(Struct):
    reason: str = "café"

class Settings(Struct):
    words: Words | None = None

@plugin("veto", settings=Settings)
def veto(api):
    reason = (api.settings.words or Words()).reason
    api.trusted_tool_policy("all", description="No")(lambda call, ctx: Deny(reason))
"""


def deny(call, ctx):
    return Deny("no")


def veto(api):
    api.trusted_tool_policy("all", description="No")(deny)


async def failure(*plugins, **options):
    with pytest.raises(LoadError) as raised:
        await Host(":memory:", plugins=plugins, **options).__aenter__()
    [diagnostic] = raised.value.diagnostics
    assert f"{diagnostic.plugin_id!r}: {diagnostic.message}" in str(raised.value)
    return diagnostic


async def reason(*plugins, **options):
    async with Host(":memory:", plugins=plugins, **options) as host:
        return (await host.check(KEY, "t", {})).reason


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(name, entry_points, source=SOURCE):
        info = tmp_path / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[plugward]\n{entry_points}\n")
        (tmp_path / f"{name}.py").write_text(source, encoding="utf-8")
        monkeypatch.syspath_prepend(tmp_path)
        names.append(name)

    names = []
    yield install
    for name in names:
        sys.modules.pop(name, None)


@pytest.mark.parametrize("target", ["acme", "acme:veto"])
async def test_an_installed_plugin_loads_only_when_named(install, target):
    install("acme", f"veto = {target}")
    install("broken", "broken = broken", "raise SystemExit('imported')")
    assert installed_plugins()["veto"] == "acme 1.0"
    assert await reason() is None
    assert await reason("veto", trust=["veto"]) == "café"


async def test_no_other_package_can_pass_for_a_bundled_plugin(install):
    install("fake", "budget = fake:veto", SOURCE.replace('"veto"', '"budget"'))
    settings = {"budget": {"limits": [{"calls": 0}]}}
    assert "budget spent" in await reason("budget", settings=settings)
    assert "budget spent" in await reason(bundled_budget, settings=settings)
    assert (await failure(plugin("budget")(veto))).code == "untrusted_plugin"


async def test_two_packages_cannot_share_an_id(install):
    install("first", "veto = first")
    install("second", "veto = second")
    assert (await failure("veto")).code == "duplicate_plugin"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_source_file_loads_and_leaves_nothing_behind(tmp_path, encoding):
    path = tmp_path / "anything.py"
    path.write_bytes(SOURCE.replace("\n", "\r\n").encode(encoding))
    assert await reason(path, trust=["veto"]) == "café"
    settings = {"words": {"reason": "typed"}}
    assert (
        await reason(PluginConfig("veto", source=path, trusted=True, settings=settings)) == "typed"
    )
    assert not [name for name in sys.modules if name.startswith("_plugward_source")]
    assert (await failure(PluginConfig("other", source=path))).code == "id_mismatch"


async def test_a_source_file_may_declare_its_encoding(tmp_path):
    path = tmp_path / "veto.py"
    path.write_bytes(f"# coding: latin-1\n{SOURCE}".encode("latin-1"))
    assert await reason(path, trust=["veto"]) == "café"
    path.write_bytes(SOURCE.encode("latin-1"))
    assert re.search(r"veto\.py, line \d+: .*(utf|UTF)-8", (await failure(path)).message)
    assert not (tmp_path / "__pycache__").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def broken(:\n", r"bad\.py, line 1"),
        ("\nimport nowhere\n", r"ModuleNotFoundError.*bad\.py, line 2"),
        ("x = 1\n", "declares no plugin"),
        (None, "cannot read"),
    ],
)
async def test_a_bad_source_file_is_named_with_its_line(tmp_path, source, message):
    if source:
        (tmp_path / "bad.py").write_text(source)
    assert re.search(message, (await failure(tmp_path / "bad.py")).message)


async def test_the_long_form_is_a_pluggy_hook():
    class Long:
        id = "long"

        @hookimpl
        def plugward_register(self, api):
            veto(api)

    class Wrong:
        @hookimpl
        def plugward_register(self, api, host): ...

    assert await reason(Long(), trust=["long"]) == "no"
    assert (await failure(Wrong())).code == "invalid_hook"


def swallowing(api):
    with contextlib.suppress(PluginError):
        api.trusted_tool_policy("p", description="d", tools=[])(deny)


async def asynchronous(api): ...


@pytest.mark.parametrize(
    ("register", "message"),
    [
        (lambda api: 1 / 0, "ZeroDivisionError"),
        (lambda api: sys.exit(3), "SystemExit"),
        (asynchronous, "must be synchronous"),
        (swallowing, "empty `tools`"),
        (lambda api: [veto(api), veto(api)], "already registered"),
        (lambda api: api.trusted_tool_policy("p", description="d"), "use it as a decorator"),
        (lambda api: api.trusted_tool_policy("p", description=" ")(deny), "needs a description"),
        (lambda api: api.trusted_tool_policy("p", description="d", timeout=0)(deny), "timeout"),
        (lambda api: api.before_tool_call("")(deny), "is blank"),
        (lambda api: api.before_tool_call("h", tools=[""])(deny), "is blank"),
        (lambda api: api.before_tool_call("h", tools="{a,b}")(deny), "give a list of globs"),
        (lambda api: api.before_tool_call(deny), 'needs an id; add ("deny")'),
        (lambda api: api.service(asynchronous), "needs an id"),
        (lambda api: api.before_tool_call("h")(lambda call: None), "must take (call, ctx)"),
        (lambda api: api.after_tool_call("h")(deny), "must take (call, outcome, ctx)"),
        (lambda api: api.tool("has space", description="d")(deny), "letters, digits"),
    ],
)
async def test_a_rejected_registration_stops_the_host(register, message):
    diagnostic = await failure(trusted("bad")(register))
    assert diagnostic.plugin_id == "bad"
    assert message in diagnostic.message


async def test_a_load_failure_creates_no_store_and_names_every_culprit(tmp_path):
    with pytest.raises(LoadError) as raised:
        await Host(tmp_path / "state.db", plugins=["budgte", plugin("sly")(veto)]).__aenter__()
    unknown, untrusted = raised.value.diagnostics
    assert "did you mean 'budget'" in unknown.message
    assert (untrusted.plugin_id, untrusted.code) == ("sly", "untrusted_plugin")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"namespace": " "}, "session extension registration requires namespace and description"),
        ({"project": 3}, "session extension projector must be a function"),
        ({"project": asynchronous}, "session extension projector must be synchronous"),
        ({"cleanup": 3}, "session extension cleanup must be a function"),
        ({"slot_key": 3}, "sessionEntrySlotKey must be a string"),
        ({"slot_key": " "}, "sessionEntrySlotKey cannot be empty"),
        ({"slot_key": "__proto__"}, "sessionEntrySlotKey must be an identifier-style field name"),
        ({"slot_key": "slots"}, "sessionEntrySlotKey is reserved by SessionEntry: slots"),
        ({"type": int, "default": "0"}, "default is refused"),
        ({"type": dict[int, str]}, "keys that are not strings"),
    ],
)
async def test_a_rejected_extension_is_a_diagnostic_and_the_plugin_loads(options, message):
    async with Host(":memory:", plugins=[extension(**options)[0]]) as host:
        [diagnostic], [loaded] = host.diagnostics, host.plugins
        assert (diagnostic.plugin_id, loaded.extensions) == ("plug", [])
        assert message in diagnostic.message


async def test_the_first_of_two_namespaces_stays_and_registration_closes():
    apis = []

    @plugin("plug")
    def twice(api):
        apis.append(api)
        api.session_extension("n", description="first")
        api.session_extension(" n ", description="second")

    async with Host(":memory:", plugins=[twice]) as host:
        assert [e.description for e in host.plugins[0].extensions] == ["first"]
        assert host.diagnostics[0].message == "session extension already registered: n"
        with pytest.raises(PluginError, match="after `register` had returned"):
            apis[0].before_tool_call("late")


async def test_an_optional_plugin_may_fail_and_leaves_nothing_registered():
    @plugin("half")
    def half(api):
        api.session_extension("state", description="State", slot_key="shown")
        raise ValueError("halfway")

    plugins = [PluginConfig(half, optional=True), extension(slot_key="shown")[0]]
    async with Host(":memory:", plugins=plugins) as host:
        assert [d.plugin_id for d in host.diagnostics] == ["half"]
        assert [(p.id, len(p.extensions)) for p in host.plugins] == [("plug", 1)]


async def test_an_enforcing_guard_cannot_be_optional(tmp_path):
    hooks = plugin("hooks")(lambda api: api.before_tool_call("h")(deny) and None)
    for config in (
        PluginConfig(hooks, optional=True),
        PluginConfig(plugin("veto")(veto), optional=True, trusted=True),
        PluginConfig("budget", optional=True),
    ):
        assert (await failure(config)).code == "optional_guard"
    await failure(PluginConfig("gone", source=tmp_path / "gone.py", optional=True, trusted=True))
    assert await reason(PluginConfig("budget", optional=True, mode="shadow")) is None


class Settings(Struct):
    limit: int = 5
    folder: Path = Path()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"folder": " "}, "blank"),
        ({"limt": 1}, "did you mean 'limit'"),
        ({"limit": "1"}, "Expected `int`, got `str`"),
    ],
)
async def test_bad_settings_name_the_key(given, message):
    quiet = plugin("plug", settings=Settings)(lambda api: None)
    diagnostic = await failure(quiet, settings={"plug": given})
    assert diagnostic.code == "invalid_settings"
    assert message in diagnostic.message


@pytest.mark.parametrize("options", [{"trust": ["plgu"]}, {"settings": {"plgu": {}}}])
async def test_trust_or_settings_for_a_plugin_that_is_not_listed_is_a_typo(options):
    with pytest.raises(ConfigError, match="did you mean 'plug'"):
        await reason(extension()[0], **options)


async def test_a_config_files_relative_paths_start_at_the_file(tmp_path):
    folder = tmp_path / "conf"
    folder.mkdir()
    (folder / "where.py").write_text(
        "from pathlib import Path\nfrom msgspec import Struct\nfrom plugward.sdk import plugin\n"
        "class Settings(Struct):\n    folder: Path\n"
        "where = plugin('where', settings=Settings)(lambda api: api.expose(api.settings.folder))\n"
    )
    (folder / "plugward.toml").write_text(
        'store = "data/s.db"\n[plugins.where]\nsource = "where.py"\nsettings = {folder = "x"}\n'
        "[plugins.missing]\nenabled = false\n"
    )
    async with Host.from_config(folder / "plugward.toml") as host:
        assert host.facade("where") == folder / "x"
    assert (folder / "data/s.db").exists()


async def test_the_fingerprint_follows_what_decides():
    async def fingerprint(calls, **options):
        config = PluginConfig("budget", settings={"limits": [{"calls": calls}]}, **options)
        async with Host(":memory:", plugins=[config]) as host:
            return host.fingerprint

    assert await fingerprint(1) == await fingerprint(1)
    assert (
        len({await fingerprint(1), await fingerprint(2), await fingerprint(1, mode="shadow")}) == 3
    )


@pytest.mark.parametrize(
    ("store", "options", "message"),
    [
        ("plugward.toml", {}, "use Host.from_config"),
        (":memory:", {"plugins": ["quota.py"]}, "write Path('quota.py')"),
        (":memory:", {"trust": [plugin("veto")(veto)]}, "trust holds the ids"),
        (":memory:", {"settings": Settings()}, "settings go by plugin id"),
        (":memory:", {"records": {"durable": True}}, "RecordOptions(durable=True)"),
    ],
)
async def test_an_embedders_slip_says_what_to_write(store, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((ConfigError, LoadError)) as raised:
        await Host(store, **options).__aenter__()
    assert message in str(raised.value)
    assert list(tmp_path.iterdir()) == []
