"""Removing plugin state on request, and bringing slots in line with what is declared."""

from collections.abc import Awaitable, Callable, Collection, Iterable
from functools import partial
from typing import Literal, get_args

from msgspec import Struct

from plugward.host._base.callback import Fault
from plugward.host._base.values import check_name
from plugward.host._jobs.api import forget_plugin
from plugward.host._model import layout
from plugward.host._model.layout import Session, Value
from plugward.host._registry import Generation, LoadedPlugin
from plugward.host._runtime import Diagnostics
from plugward.host._sessions import injections
from plugward.host._state import sessions, slots
from plugward.host._state.declared import Checked, Extension
from plugward.host._state.keeper import Keeper
from plugward.host._storage import purge
from plugward.host._storage.draft import Draft
from plugward.host._storage.engine import Engine
from plugward.sdk import CleanupContext, PlugwardError, StoreError, UsageError

Reason = Literal["disable", "reset", "delete", "restart"]
Revise = Callable[[Draft, str, Session], Awaitable[bool]]
"""Changes a session in place, and says whether it did."""

_FEW = 16


class CleanupFailure(Struct, frozen=True):
    plugin_id: str | None
    hook_id: str
    """`session:NAMESPACE` for an extension's callback, or `session-store`."""
    error: str


class CleanupResult(Struct):
    sessions: int = 0
    """How many sessions changed."""
    callbacks: int = 0
    """How many cleanup callbacks succeeded."""
    failures: list[CleanupFailure] = []


async def cleanup(
    keeper: Keeper,
    generation: Generation,
    reason: Reason,
    plugin_id: str | None,
    session_key: str | None,
) -> CleanupResult:
    if reason not in get_args(Reason):
        raise UsageError(f"the reason must be one of {', '.join(get_args(Reason))}, not {reason!r}")
    if plugin_id is not None and "/" in check_name(plugin_id, "the plugin id"):
        raise UsageError(f"{plugin_id!r} is not a plugin id")
    if session_key is not None:
        await sessions.require(keeper.engine.view(), session_key)
    plugins = [p for p in generation.plugins.values() if plugin_id in (None, p.id)]
    if reason == "restart":
        owners = [plugin_id] if plugin_id else [plugin.id for plugin in plugins]
        result = await sweep_slots(keeper, generation, owners, session_key)
    elif plugin_id is None and session_key is None:
        return CleanupResult()  # forgetting the scope must never mean everything
    else:
        result = await sweep(keeper, partial(remove_state, plugin_id), session_key)
        if plugin_id is not None and session_key is None:
            await _remove_keyed(keeper.engine, plugin_id, result)
    if not result.failures:  # a callback may free what the state still points to
        await run_callbacks(
            keeper.diagnostics, plugins, CleanupContext(reason, session_key), result
        )
    return result


async def remove_state(plugin_id: str | None, draft: Draft, key: str, session: Session) -> bool:
    """Remove one plugin's state, slots and injections from a session, or every plugin's."""
    draft.author = "a cleanup"
    owners = (
        layout.both_owners(plugin_id)
        if plugin_id
        else [*session.state, *session.slot_keys, *session.scopes]
    )
    had_state = [sessions.drop_state(draft, session, owner) for owner in owners]
    queued = await injections.remove(draft, key, lambda i: plugin_id in (None, i.plugin_id))
    return any(had_state) or bool(queued)


async def refresh_slots(
    keeper: Keeper,
    generation: Generation,
    plugin_ids: Collection[str],
    kept: Collection[tuple[str, str]],
    draft: Draft,
    key: str,
    session: Session,
) -> bool:
    """Clear these plugins' slots that are no longer declared, and project the others again.

    `kept` are slot keys, each with the `PLUGIN/NAMESPACE` that fills it on another worker.
    """
    before = layout.encode([session.slots, session.slot_keys])
    for owner, namespace, slot_key in slots.claims(session):
        name, ours = f"{owner}/{namespace}", keeper.slots.get(slot_key)
        if owner in plugin_ids and ours != name and (ours or (slot_key, name) not in kept):
            slots.withdraw(session, owner, namespace)
    for plugin in filter(None, map(generation.plugins.get, plugin_ids)):
        for namespace, value in session.state.get(plugin.id, {}).items():
            extension = plugin.extensions.get(namespace)
            if extension and extension.slot_key and value.version <= extension.version:
                keeper.refresh_slot(session, extension, await _to_project(extension, value))
    return layout.encode([session.slots, session.slot_keys]) != before


async def _to_project(extension: Extension, value: Value) -> Value | None:
    if extension.remote is None:
        return value
    try:
        return await extension.remote.current(extension, value)
    except PlugwardError as error:
        return Checked(value.version, value.json).with_slot(Fault.of(error))


async def sweep_slots(
    keeper: Keeper,
    generation: Generation,
    plugin_ids: Collection[str],
    session_key: str | None,
    kept: Collection[tuple[str, str]] = (),
) -> CleanupResult:
    revise = partial(refresh_slots, keeper, generation, plugin_ids, kept)
    waits = any(p.isolation and p.id in plugin_ids for p in generation.plugins.values())
    return await sweep(keeper, revise, session_key, waits=waits)


async def sweep(
    keeper: Keeper, revise: Revise, session_key: str | None, *, waits: bool = False
) -> CleanupResult:
    """Apply `revise` to one session or to all, a page to a commit. It is safe to repeat.

    One that `waits` for another process is kept out of the writer, and takes few at a time.
    """
    result = CleanupResult()

    async def work(keys: list[str], draft: Draft) -> tuple[int, list[StoreError]]:
        changed, damaged = 0, []
        for key in keys:
            try:
                session = await sessions.find(draft, key, None)
                if session is not None and await revise(draft, key, session):
                    sessions.save(draft, key, session, keeper.clock.now())
                    changed += 1
            except StoreError as error:
                damaged.append(error)
        return changed, damaged

    async def visit(keys: list[str]) -> None:
        records = [*map(sessions.store_key, keys), *(layout.INJECTIONS + key for key in keys)]
        run = keeper.engine.run_slow if waits else keeper.engine.write
        changed, damaged = await run(partial(work, keys), records)
        result.sessions += changed
        result.failures += map(_store_failure, damaged)

    try:
        if session_key is not None:
            await visit([session_key])
        else:
            async for page in sessions.all_keys(keeper.engine.reader):
                step = _FEW if waits else len(page) or 1
                for start in range(0, len(page), step):
                    await visit(page[start : start + step])
        await purge.finish(keeper.engine)
    except StoreError as error:
        result.failures.append(_store_failure(error))
    return result


async def run_callbacks(
    diagnostics: Diagnostics,
    plugins: Iterable[LoadedPlugin],
    why: CleanupContext,
    result: CleanupResult,
) -> CleanupResult:
    """In reverse order of registration, and past any failure."""
    extensions = [extension for plugin in plugins for extension in plugin.extensions.values()]
    for extension in reversed(extensions):
        if extension.cleanup is None:
            continue
        try:
            await extension.cleanup.run(why)
            result.callbacks += 1
        except Fault as fault:
            diagnostics.warn(extension.plugin_id, f"the cleanup of {extension.namespace!r}", fault)
            hook_id, error = f"session:{extension.namespace}", diagnostics.describe(fault)
            result.failures.append(CleanupFailure(extension.plugin_id, hook_id, error))
    return result


async def _remove_keyed(engine: Engine, plugin_id: str, result: CleanupResult) -> None:
    try:
        for owner in layout.both_owners(plugin_id):
            await purge.delete_prefix(engine, layout.keyed_root(owner))
        await forget_plugin(engine, plugin_id)
    except StoreError as error:
        result.failures.append(_store_failure(error))


def _store_failure(error: StoreError) -> CleanupFailure:
    return CleanupFailure(None, "session-store", str(error))
