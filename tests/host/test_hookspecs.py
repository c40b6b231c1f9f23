"""Hooks that an embedder declares and emits."""

import threading
from functools import partial

import anyio
import pytest

from plugward.host import Host, LoadError, hookspec
from plugward.sdk import ConfigError, NotFoundError, UsageError, hookimpl
from tests.support.probe import faults, probe

pytestmark = pytest.mark.anyio


class Specs:
    @hookspec
    def build_prompt(self, session_key, prompt):
        """Return text to add."""


def implementing(function, id="probe", name="build_prompt", **config):
    return probe(lambda api: api.hook(name)(function), id, **config)


def hosting(*plugins, **options):
    return Host(":memory:", plugins=plugins, hookspecs=[Specs], **options)


async def emit(host):
    results = await host.emit("build_prompt", session_key="s", prompt="p")
    return [(result.plugin_id, result.value, result.error) for result in results]


async def test_every_kind_of_implementation_answers_in_load_order():
    class Marked:
        id = "marked"

        @hookimpl
        def plugward_register(self, api): ...

        @hookimpl
        async def build_prompt(self, prompt, session_key):
            return prompt + session_key

        @hookimpl(optionalhook=True)
        def of_another_embedder(self, anything): ...

    async def slow(session_key):
        await anyio.sleep(0.01)
        return session_key

    plugins = [
        implementing(slow, "async"),
        implementing(lambda prompt: prompt, "sync"),
        implementing(lambda: 1 / 0, "shadow", mode="shadow"),
        probe(id="silent"),
        Marked(),
    ]
    async with hosting(*plugins) as host:
        assert await emit(host) == [
            ("async", "s", None),
            ("sync", "p", None),
            ("marked", "ps", None),
        ]
        await host.reload(plugins=[])
        assert await emit(host) == []


async def test_each_fails_alone_and_under_a_deadline():
    release = threading.Event()

    async def hang():
        await anyio.sleep_forever()

    async def answer():
        await anyio.sleep(0.01)
        return "fine"

    plugins = [
        implementing(lambda: {}["private"], "raises"),
        implementing(hang, "hangs"),
        implementing(lambda: release.wait(20), "blocks"),
        implementing(answer, "answers"),
    ]
    async with hosting(*plugins, policy_timeout=0.5) as host:
        try:
            results = await emit(host)
        finally:
            release.set()
        assert results == [
            ("raises", None, "raised KeyError"),
            ("hangs", None, "did not finish within 0.5 s"),
            ("blocks", None, "did not finish within 0.5 s"),
            ("answers", "fine", None),
        ]
        assert sorted(id for id, _ in faults(host)) == ["blocks", "hangs", "raises"]


def generator(prompt):
    yield prompt


@pytest.mark.parametrize(
    ("plugin", "why"),
    [
        (implementing(lambda: None, name="build_promt"), "did you mean 'build_prompt'"),
        (implementing(lambda promt: None), "promt"),
        (implementing(lambda *, prompt: None), "'prompt' by position"),
        (implementing(lambda prompt="": None), "'prompt' by position, and with no default"),
        (implementing(generator), "must return, not yield"),
        (implementing(partial(print)), "must be a function"),
    ],
)
async def test_an_implementation_that_could_not_be_called_fails_at_load(plugin, why):
    with pytest.raises(LoadError, match=why) as raised:
        await hosting(plugin).__aenter__()
    assert [diagnostic.code for diagnostic in raised.value.diagnostics] == ["invalid_hook"]


async def test_the_embedders_own_mistakes_are_named():
    class Unmarked:
        def build_prompt(self): ...

    class First:
        @hookspec(firstresult=True)
        def choose(self): ...

    for specs, why in [([Unmarked], "mark each"), ([Specs, Specs], "once"), ([First], "choose")]:
        with pytest.raises(ConfigError, match=why):
            await Host(":memory:", hookspecs=specs).__aenter__()
    async with hosting() as host:
        with pytest.raises(NotFoundError, match="did you mean 'build_prompt'"):
            await host.emit("build_promt")
        with pytest.raises(UsageError, match=r"exactly \(session_key, prompt\)"):
            await host.emit("build_prompt", prompt="p")
