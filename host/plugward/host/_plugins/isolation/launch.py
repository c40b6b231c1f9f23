"""From the config of an isolated plugin to its running process, and a plugin to load for it."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import anyio
import msgspec

from plugward.host._base.clock import Clock
from plugward.host._base.config import Allowance, PluginConfig, RecordOptions
from plugward.host._base.shapes import fit
from plugward.host._plugins import discovery, signatures
from plugward.host._plugins.discovery import Found
from plugward.host._plugins.isolation import failures, locate
from plugward.host._plugins.isolation import messages as m
from plugward.host._plugins.isolation.stand_in import StandIn
from plugward.host._plugins.isolation.supervisor import Supervisor
from plugward.host._plugins.selection import Selection
from plugward.host._registry import Generation, Isolation
from plugward.host._runtime import Runtime
from plugward.host._state.keeper import Keeper
from plugward.sdk import ConfigError, InvalidValueError, PluginError
from plugward.stores import MemoryStore, SqliteStore


async def launch(
    runtime: Runtime,
    keeper: Keeper,
    selection: Selection,
    load: Callable[[Mapping[int, Found | Exception]], Generation],
) -> Generation:
    """Start all at once, and `load`. Only the processes of that generation are left running."""
    launched: dict[int, Found | Exception] = {}
    children: list[Supervisor] = []
    store = runtime.engine.reader.store
    private = [selection.file, store.path if isinstance(store, SqliteStore) else None]
    folder = selection.file.parent if selection.file else Path.cwd()

    async def start(config: PluginConfig, source: m.Source) -> Found:
        settings = selection.settings.get(source.id or "", config.settings)
        children.append(child := _child(runtime, source, config, settings, folder, private))
        await child.start()
        if (id := _id_of(child, source)) != source.id and id in selection.settings:
            # It is a file that was given without an id, so only now are its settings known.
            return await start(config, msgspec.structs.replace(source, id=id))
        digest = discovery.digest_of(source.text) if source.text is not None else ""
        stand_in = StandIn(runtime, keeper, child, _isolation(child))
        return Found(id, stand_in, source.origin, digest, child)

    async def try_to_start(place: int, config: PluginConfig) -> None:
        try:
            launched[place] = await start(config, locate.source_of(config))
        except Exception as error:
            launched[place] = error

    generation = None
    try:
        async with anyio.create_task_group() as group:
            for place, config in enumerate(selection.plugins):
                if isinstance(config, PluginConfig) and config.isolated is True:
                    group.start_soon(try_to_start, place, config)
        generation = load(launched)
        return generation
    finally:
        for child in children:
            if generation is None or child not in generation.children:
                await child.close()


async def inspect(config: PluginConfig) -> dict[str, Any]:
    runtime = Runtime(
        MemoryStore(),
        policy_timeout=5,
        check_timeout=30,
        clock=Clock(None),
        records=RecordOptions(),
    )
    source = locate.source_of(config, or_project=True)
    child = _child(runtime, source, config, config.settings, Path.cwd(), ())
    try:
        await child.start()
    finally:
        await child.close()
    manifest, scrubber = child.manifest, runtime.redactor.scrubber(())
    found: dict[str, Any] = json.loads(msgspec.json.encode(manifest))
    del found["declares_guard"]
    if manifest.id:  # it goes into a config that the operator may paste
        _id_of(child, source)
    return found | {
        "id": manifest.id or source.id or discovery.label(config),
        "origin": source.origin,
        "needs_trust": any(guard.kind == "policy" for guard in manifest.guards),
        "grants": manifest.grants,
        "isolation": msgspec.to_builtins(_isolation(child)),
        "failure": manifest.failure and scrubber.text(manifest.failure.message),
    }


def _child(
    runtime: Runtime,
    source: m.Source,
    config: PluginConfig,
    settings: object,
    folder: Path,
    private: Iterable[Path | None],
) -> Supervisor:
    if sys.platform == "win32":
        message = "isolation needs Linux or macOS; on Windows, run the host under WSL 2"
        raise ConfigError(message, code="confinement_unavailable")
    try:
        allow: Allowance = fit(config.allow or {}, Allowance, "allow", folder=folder)
    except InvalidValueError as error:
        raise ConfigError(str(error)) from None
    plain = msgspec.to_builtins(settings, enc_hook=_plain_setting, str_keys=True)
    load = m.Load(source, json.dumps(plain), str(folder))
    name = source.id or discovery.label(config)
    return Supervisor(
        runtime, name, load, locate.rules_for(source, allow, filter(None, private)), allow
    )


def _plain_setting(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    message = f"its settings hold a {type(value).__name__}, which cannot cross to another process"
    raise ConfigError(message, code="not_isolable")


def _id_of(child: Supervisor, source: m.Source) -> str:
    """The operator's word, if there is one: state is kept under the id."""
    claimed, failure = child.manifest.id, child.manifest.failure
    if failure is not None and not claimed:
        raise failures.from_child(failure)
    if source.id not in (None, claimed):
        raise PluginError(f"it calls itself {claimed!r}", code="id_mismatch")
    child.name = signatures.identifier(claimed, "the id")
    return claimed


def _isolation(child: Supervisor) -> Isolation:
    allow = child.allow
    allowed = [
        *(f"read {path}" for path in allow.read),
        *(f"write {path}" for path in allow.write),
        *["use the network"] * allow.network,
        *(f"see ${name}" for name in allow.env),
    ]
    return Isolation(
        in_force=child.confined.in_force, missing=child.confined.missing, allowed=allowed
    )
