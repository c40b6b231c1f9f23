"""Removing plugin state on request, and bringing slots in line with what is declared."""

from collections.abc import Awaitable, Callable, Collection, Iterable
from functools import partial
from typing import Literal, get_args

from msgspec import Struct

from plugward.host._base.callback import Fault
from plugward.host._base.values import check_name
from plugward.host._model import layout
from plugward.host._model.layout import Session
from plugward.host._registry import LoadedPlugin
from plugward.host._runtime import Runtime
from plugward.host._sessions import injections
from plugward.host._state import slots
from plugward.host._state.family import refresh_slot, session_record, unknown_session
from plugward.host._storage import purge
from plugward.host._storage.draft import Draft
from plugward.sdk import CleanupContext, StoreError, UsageError

Reason = Literal["disable", "reset", "delete", "restart"]
Change = Callable[[Draft, str, Session], Awaitable[bool]]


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
    runtime: Runtime, reason: Reason, plugin_id: str | None, session_key: str | None
) -> CleanupResult:
    if reason not in get_args(Reason):
        raise UsageError(f"the reason must be one of {', '.join(get_args(Reason))}, not {reason!r}")
    if plugin_id is not None and "/" in check_name(plugin_id, "the plugin id"):
        raise UsageError(f"{plugin_id!r} is not a plugin id")
    if session_key is not None and not await runtime.engine.view().get(
        session_record(session_key), Session
    ):
        raise unknown_session(session_key)
    plugins = [p for p in runtime.generation.plugins.values() if plugin_id in (None, p.id)]
    if reason == "restart":
        owners = [plugin_id] if plugin_id else [plugin.id for plugin in plugins]
        result = await sweep(runtime, partial(refresh_slots, runtime, owners), session_key)
    elif plugin_id is None and session_key is None:
        return CleanupResult()  # forgetting the scope must never mean everything
    else:
        result = await sweep(runtime, partial(erase, plugin_id), session_key)
        if plugin_id is not None and session_key is None:
            await _erase_keyed(runtime, plugin_id, result)
    if not result.failures:  # a callback may free what the state still points to
        await run_callbacks(runtime, plugins, CleanupContext(reason, session_key), result)
    return result


async def erase(plugin_id: str | None, draft: Draft, key: str, session: Session) -> bool:
    """Remove one plugin's state, slots and injections from a session, or every plugin's."""
    owners = _owners(plugin_id) if plugin_id else [*session.state, *session.slot_keys]
    claims = [claim for claim in slots.claims(session) if claim[0] in owners]
    for owner, namespace, _ in claims:
        slots.withdraw(session, owner, namespace)
    erased = [owner for owner in owners if session.state.pop(owner, None)]
    if erased:
        session.edited = session.edited or "a cleanup"
    dropped = await injections.remove(draft, key, lambda i: plugin_id in (None, i.plugin_id))
    return bool(claims or erased or dropped)


async def refresh_slots(
    runtime: Runtime, plugin_ids: Collection[str], draft: Draft, key: str, session: Session
) -> bool:
    """Clear these plugins' slots that are no longer declared, and project the others again."""
    before = layout.encode([session.slots, session.slot_keys])
    declared = runtime.generation.slots
    for owner, namespace, slot_key in slots.claims(session):
        if owner in plugin_ids and declared.get(slot_key) != f"{owner}/{namespace}":
            slots.withdraw(session, owner, namespace)
    for id in plugin_ids:
        plugin = runtime.generation.plugins.get(id)
        for namespace, value in session.state.get(id, {}).items() if plugin else ():
            extension = plugin.extensions.get(namespace) if plugin else None
            if extension and extension.slot_key and value.version <= extension.version:
                refresh_slot(runtime, session, extension, value)
    return layout.encode([session.slots, session.slot_keys]) != before


async def sweep(runtime: Runtime, change: Change, session_key: str | None) -> CleanupResult:
    """Apply `change` to one session or to all, a page to a commit. It is safe to repeat."""
    result = CleanupResult()

    async def work(keys: list[str], draft: Draft) -> tuple[int, list[StoreError]]:
        changed, damaged = 0, []
        for key in keys:
            try:
                session = await draft.get(layout.SESSIONS + key, Session)
                if session is not None and await change(draft, key, session):
                    session.updated_at = runtime.now()
                    draft.put(layout.SESSIONS + key, session)
                    changed += 1
            except StoreError as error:
                damaged.append(error)
        return changed, damaged

    async def visit(keys: list[str]) -> None:
        records = [kind + key for key in keys for kind in (layout.SESSIONS, layout.INJECTIONS)]
        changed, damaged = await runtime.engine.write(partial(work, keys), records)
        result.sessions += changed
        result.failures += map(_store_failure, damaged)

    try:
        if session_key is not None:
            await visit([session_key])
        else:
            async for page in runtime.engine.reader.pages(layout.SESSIONS):
                await visit([key.removeprefix(layout.SESSIONS) for key in page])
    except StoreError as error:
        result.failures.append(_store_failure(error))
    return result


async def run_callbacks(
    runtime: Runtime, plugins: Iterable[LoadedPlugin], why: CleanupContext, result: CleanupResult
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
            runtime.warn(extension.plugin_id, f"the cleanup of {extension.namespace!r}", fault)
            detail = f": {fault.error}" if fault.error else ""
            error = runtime.redactor.scrubber(()).text(fault.summary + detail)
            hook_id = f"session:{extension.namespace}"
            result.failures.append(CleanupFailure(extension.plugin_id, hook_id, error))
    return result


async def _erase_keyed(runtime: Runtime, plugin_id: str, result: CleanupResult) -> None:
    try:
        for owner in _owners(plugin_id):
            await purge.delete_prefix(runtime.engine, layout.keyed_root(owner))
    except StoreError as error:
        result.failures.append(_store_failure(error))


def _owners(plugin_id: str) -> list[str]:
    return [layout.owner_of(plugin_id, shadow=shadow) for shadow in (False, True)]


def _store_failure(error: StoreError) -> CleanupFailure:
    return CleanupFailure(None, "session-store", str(error))
