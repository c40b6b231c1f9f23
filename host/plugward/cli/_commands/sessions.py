"""`plugward sessions`."""

from contextlib import suppress
from functools import partial
from typing import Annotated

import click
from msgspec import structs

from plugward.cli import _output
from plugward.cli._commands.cleanup import conclude
from plugward.cli._common import (
    ByOption,
    ConfigOption,
    JsonOption,
    StoreOption,
    host_for,
    operator_name,
    parse_json,
    parse_object,
    synchronous,
)
from plugward.cli._parser import Argument, Commands, Option
from plugward.host import Host, LoadError, SessionEntry
from plugward.sdk import NotFoundError

Key = Annotated[str, Argument(metavar="KEY", help="The session's key.")]
PluginId = Annotated[str, Argument(metavar="PLUGIN", help="The plugin's id.")]

_PAGE = 500


def register(app: Commands) -> None:
    group = app.add_group("sessions", "Look at sessions, and change their state.")
    group.add(list_sessions, "list")
    for command in (show, patch, reset, delete, actions, act):
        group.add(command)


@synchronous
async def list_sessions(
    prefix: Annotated[str, Option(help="Only keys that start with this.")] = "",
    parent: Annotated[
        str | None, Option(metavar="KEY", help="Only this session's children.")
    ] = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List sessions with their slots."""
    table = _output.Table(["key", "updated", "state of", "slots"], empty="No sessions.")
    async with host_for(config, store, plugins=False) as host:
        with _output.JsonList() if as_json else table as output:
            sessions, after = host.sessions, None
            fetch = (
                partial(sessions.list, prefix)
                if parent is None
                else partial(sessions.children, parent)
            )
            while page := await fetch(after=after, limit=_PAGE):
                after = page[-1].key
                for entry in (entry for entry in page if entry.key.startswith(prefix)):
                    if isinstance(output, _output.JsonList):
                        output.add(entry)
                    else:
                        slots = _output.brief(entry.slots, 80) if entry.slots else ""
                        owners = ", ".join(entry.extensions)
                        output.add(entry.key, _output.when(entry.updated_at), owners, slots)


@synchronous
async def show(
    key: Key, config: ConfigOption = None, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """Show a session, with every plugin's state, what it inherits, and up to 500 children.

    Like `list`, it works even while a plugin fails to load.
    """
    async with host_for(config, store, plugins=False) as host:
        entry, active = await _entry(host, key), await host.sessions.last_active(key)
        children = [child.key for child in await host.sessions.children(key, limit=_PAGE)]
        inherited = await host.sessions.inherited(key)
    if inherited:  # only its plugins know which state is shared; without them, all may be
        with suppress(LoadError):
            async with host_for(config, store) as host:
                inherited = await host.sessions.inherited(key)
    if as_json:
        family = {"last_active": active, "inherited": inherited, "children": children}
        return _output.dump(structs.asdict(entry) | family)
    rows = _rows(entry)
    rows.insert(3, ("last active", _output.when(active)))
    if inherited:
        rows += ((f"{what}, from {inherited.key}", value) for what, value in _state(inherited))
    rows += (("child", child) for child in children)
    return _output.table(["what", "value"], rows)


@synchronous
async def patch(
    key: Key,
    plugin: PluginId,
    namespace: Annotated[str, Argument(metavar="NAMESPACE")],
    value: Annotated[str | None, Argument(metavar="VALUE_JSON")] = None,
    unset: Annotated[bool, Option("--unset", help="Remove the value instead.")] = False,
    by: ByOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replace one piece of a plugin's state in a session."""
    if unset == (value is not None):
        raise click.BadParameter("give either VALUE_JSON or --unset")
    parsed = None if value is None else parse_json(value, "VALUE_JSON")
    async with host_for(config, store) as host:
        if unset:
            await host.sessions.unset_extension(key, plugin, namespace, by=operator_name(by))
        else:
            await host.sessions.patch_extension(
                key, plugin, namespace, parsed, by=operator_name(by)
            )
        _show(await _entry(host, key), as_json)


@synchronous
async def reset(
    key: Key,
    by: ByOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> int:
    """Give a session a new id, and remove its plugin state and approvals."""
    async with host_for(config, store) as host:
        return conclude(
            await host.sessions.reset(key, by=operator_name(by)), f"Reset {key}.", as_json
        )


@synchronous
async def delete(
    key: Key,
    by: ByOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> int:
    """Remove a session with its state and transcript. Its decisions stay on record."""
    async with host_for(config, store) as host:
        return conclude(
            await host.sessions.delete(key, by=operator_name(by)), f"Deleted {key}.", as_json
        )


@synchronous
async def actions(
    config: ConfigOption = None, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """List the actions that plugins offer on a session."""
    async with host_for(config, ":memory:") as host:
        offered = host.actions.list()
    if as_json:
        _output.dump(offered)
        return
    rows = (
        [a.plugin_id, a.name, ", ".join(a.schema.get("properties", ())), a.description]
        for a in offered
    )
    _output.table(["plugin", "action", "params", "description"], rows, empty="No actions.")


@synchronous
async def act(
    key: Key,
    plugin: PluginId,
    action: Annotated[str, Argument(metavar="ACTION")],
    params: Annotated[str, Argument(metavar="PARAMS_JSON")] = "{}",
    by: ByOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a plugin's action on a session."""
    parsed = parse_object(params, "PARAMS_JSON")
    by = operator_name(by)
    async with host_for(config, store) as host:
        result = await host.actions.run(key, plugin, action, parsed, by=by)
    if as_json:
        _output.dump(result)
    else:
        _output.line("Done." if result is None else _output.brief(result))


async def _entry(host: Host, key: str) -> SessionEntry:
    if (entry := await host.sessions.get(key)) is None:
        raise NotFoundError(f"unknown session key: {key}", code="unknown_session")
    return entry


def _show(entry: SessionEntry, as_json: bool) -> None:
    _output.dump(entry) if as_json else _output.table(["what", "value"], _rows(entry))


def _rows(entry: SessionEntry) -> list[tuple[str, str]]:
    return [
        ("key", entry.key),
        ("session_id", entry.session_id),
        ("updated", _output.when(entry.updated_at)),
        ("kind", entry.kind),
        *([("parent", entry.parent)] if entry.parent else []),
        *((f"field {name}", _output.brief(value)) for name, value in entry.fields.items()),
        *_state(entry),
    ]


def _state(entry: SessionEntry) -> list[tuple[str, str]]:
    return [
        *((f"slot {name}", _output.brief(value)) for name, value in entry.slots.items()),
        *(
            (f"state {plugin}/{namespace}", _output.brief(value))
            for plugin, namespaces in entry.extensions.items()
            for namespace, value in namespaces.items()
        ),
    ]
