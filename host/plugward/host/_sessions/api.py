"""`host.sessions`."""

import builtins
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import UNSET, Raw

from plugward.host._base.shapes import refuse_unknown_keys
from plugward.host._base.values import check_name
from plugward.host._model import layout
from plugward.host._registry import Registry
from plugward.host._sessions import activity, children, ending, injections, transcripts
from plugward.host._sessions.cleanup import CleanupResult
from plugward.host._sessions.entry import (
    MAX_FIELDS,
    SessionEntry,
    check_field,
    check_field_name,
    check_session_id,
    entry_of,
    shared_part,
)
from plugward.host._sessions.injections import Injection
from plugward.host._sessions.transfer import restore, sources
from plugward.host._sessions.transfer.copies import SessionCopy
from plugward.host._sessions.transfer.restore import Restored
from plugward.host._sessions.transfer.sources import SourceEvent
from plugward.host._state import acts, audit, sessions
from plugward.host._state.declared import Extension
from plugward.host._state.family import Family
from plugward.host._state.keeper import Keeper
from plugward.host._storage.draft import Draft
from plugward.sdk import Message, NotFoundError, UsageError
from plugward.sdk.text import did_you_mean


class Sessions:
    def __init__(self, keeper: Keeper, registry: Registry) -> None:
        self._keeper, self._registry = keeper, registry
        self._engine, self._clock = keeper.engine, keeper.clock

    async def upsert(
        self,
        key: str,
        *,
        parent: str | None = None,
        kind: str | None = None,
        session_id: str | None = None,
        fields: Mapping[str, Any] | None = None,
    ) -> SessionEntry:
        """Create the session or update what is given. Plugin state is never touched.

        `parent` can be set once, to a session that exists. `session_id` can be chosen only at
        creation. `fields` are merged into the entry's own, and `UNSET` removes one. `kind` is
        `interactive` by default, and `subagent` for a child.
        """
        kind = None if kind is None else check_name(kind, "the kind")
        session_id = None if session_id is None else check_session_id(session_id)
        changes = {name: _field(name, value) for name, value in (fields or {}).items()}

        async def work(draft: Draft) -> SessionEntry:
            now = self._clock.now()
            family = await Family.ensure(
                self._keeper, draft, key, now, parent=parent, session_id=session_id
            )
            session = await sessions.require(draft, family.key, None)
            if session_id not in (None, session.session_id):
                raise UsageError(f"{key!r} already has another session_id; only a reset changes it")
            session.kind = kind or session.kind
            if changes:
                session.fields = _merged(session.fields, changes)
            sessions.save(draft, key, session, now)
            return entry_of(key, session)

        return await self._engine.write(work, (sessions.store_key(key),))

    async def get(self, key: str) -> SessionEntry | None:
        session = await sessions.read_whole(self._engine, key)
        return None if session is None else entry_of(key, session)

    async def list(
        self, prefix: str = "", *, after: str | None = None, limit: int | None = None
    ) -> builtins.list[SessionEntry]:
        """Sessions in key order. To page, give a `limit` and pass the last key as `after`."""
        page = await sessions.scan(self._engine.reader, prefix, after, limit)
        entries = []
        for key, session in page:
            if whole := await sessions.read_whole(self._engine, key) if session.apart else session:
                entries.append(entry_of(key, whole))
        return entries

    async def children(
        self, key: str, *, after: str | None = None, limit: int | None = None
    ) -> builtins.list[SessionEntry]:
        """The sessions whose parent is `key`, in key order. It pages like `list`."""
        check_name(key, "the session key")
        await children.complete_lists(self._engine)
        keys = await children.keys_of(self._engine.reader, key, after, limit)
        return [entry for child in keys if (entry := await self.get(child))]

    async def inherited(self, key: str) -> SessionEntry | None:
        """A child's root, with only the state and the slots that the two share.

        That includes all state of plugins that this host has not loaded, which may be shared.
        """
        family = await Family.load(self._keeper, self._engine.view(), key, ())
        if family.root_key == key or not (
            root := await sessions.read_whole(self._engine, family.root_key)
        ):
            return None
        return shared_part(entry_of(family.root_key, root), self._keeper.shared_state(root))

    async def last_active(self, key: str) -> datetime:
        """When the session last had a check, a message or a write. `updated_at` is only writes."""
        await self._engine.try_to_flush()
        draft = self._engine.view()
        written = await activity.last_write(draft, await sessions.require(draft, key))
        return (await activity.last_checks(self._engine.reader, [key], written)).get(key, written)

    async def patch_extension(
        self, key: str, plugin_id: str, namespace: str, value: Any, *, by: str | None = None
    ) -> None:
        """Replace a plugin's state in an existing session, and refresh its slot.

        Here and below, an act with `by` is an operator's, and goes into `host.audit`.
        """
        extension = self._extension(plugin_id, namespace)
        refuse_unknown_keys(value, extension.type, f"the state {extension.name}")
        if extension.remote is not None:
            value = await extension.remote.accept(extension, value) or UNSET
        encoded = extension.encode(value)
        act = acts.Acting(self._registry.generation.plugin(plugin_id).version, None)

        async def work(draft: Draft) -> None:
            acts.put(act, await Family.load(self._keeper, draft, key, ()), extension, encoded)
            self._audit(draft, "patch", by, key, extension.name)

        await self._engine.write(work, (sessions.store_key(key),))

    async def unset_extension(
        self, key: str, plugin_id: str, namespace: str, *, by: str | None = None
    ) -> None:
        await self.patch_extension(key, plugin_id, namespace, UNSET, by=by)

    async def reset(self, key: str, *, by: str | None = None) -> CleanupResult:
        """Start the session afresh, with a new `session_id` and no plugin state or approvals."""

        async def work(draft: Draft) -> None:
            await ending.reset(draft, key, await sessions.require(draft, key), self._clock.now())
            self._audit(draft, "reset", by, key)

        await self._engine.write(work, ending.reads(key))
        return await ending.finish(self._keeper, self._registry.generation, "reset", [key])

    async def delete(self, key: str, *, by: str | None = None) -> CleanupResult:
        """Remove the session and its transcript. Its decisions stay on record."""
        generation = self._registry.generation
        leave_trace = await ending.needs_trace(self._engine.reader, generation)

        async def work(draft: Draft) -> None:
            session = await sessions.require(draft, key)
            await ending.delete(draft, key, session, leave_trace=leave_trace)
            self._audit(draft, "delete", by, key)

        await self._engine.write(work, ending.reads(key))
        return await ending.finish(self._keeper, generation, "delete", [key])

    async def append_message(
        self,
        key: str,
        *,
        role: str,
        content: str | builtins.list[dict[str, Any]],
        timestamp: datetime | float | None = None,
        owner: bool = False,
        provenance: dict[str, Any] | None = None,
        sender: str | None = None,
        idempotency_key: str | None = None,
    ) -> Message:
        """Add to the transcript, creating the session on first use.

        `owner` is the embedder's word that the agent's owner sent the message. If the transcript
        has a message with this `idempotency_key`, that one is returned and nothing is added.
        """
        if idempotency_key is not None:
            check_name(idempotency_key, "the idempotency key")
        when = self._clock.now() if timestamp is None else timestamp
        message = transcripts.prepare(role, content, when, sender, owner, provenance)

        async def work(draft: Draft) -> Message:
            now = self._clock.now()
            family = await Family.ensure(self._keeper, draft, key, now)
            return await transcripts.append(
                draft, key, family.session, message, now, idempotency_key
            )

        return await self._engine.write(work, (sessions.store_key(key),))

    async def messages(
        self, key: str, *, after: int = 0, limit: int | None = None, earlier: bool = False
    ) -> builtins.list[Message]:
        """The messages after `seq` number `after`. `earlier` adds those from before a reset."""
        return await transcripts.read(self._engine, key, after=after, limit=limit, earlier=earlier)

    async def injections(self, key: str) -> builtins.list[Injection]:
        """Look at what is queued for the next turn, without taking it."""
        sessions.store_key(key)
        return await injections.live(self._engine.view(), key, self._clock.now())

    async def drain_injections(
        self, key: str, *, ids: Collection[str] | None = None
    ) -> builtins.list[Injection]:
        """Take what is queued for the next turn, oldest first. Each goes to exactly one caller.

        `ids` limits that to some which you have looked at and delivered.
        """
        generation = self._registry.generation
        return await injections.drain(self._engine, self._clock, generation, key, ids)

    # Moving sessions in and out. `plugward.openclaw` is built on these four.

    async def dump(self, key: str) -> SessionCopy:
        """The session without its transcript and keyed state. No plugin need be loaded."""
        return await restore.dump(self._engine, key)

    async def restore(
        self, copy: SessionCopy, *, restore_deleted: bool = False, dry_run: bool = False
    ) -> Restored:
        """Create the session, or take over what changed in the copy since it was last restored.

        Whatever was changed here meanwhile stays, and is named in the result. So does a delete,
        unless `restore_deleted` is set. State is stored as it is, without a check against its
        plugin's type.
        """
        return await restore.restore(self._keeper, copy, restore_deleted, dry_run)

    async def append_events(
        self, key: str, events: Sequence[SourceEvent], *, dry_run: bool = False
    ) -> builtins.list[bool]:
        """Add up to 1,000 events in one commit, and say of each whether it was new."""
        return await sources.append(self._engine, self._clock.now(), key, events, dry_run)

    def events(self, key: str) -> AsyncIterator[SourceEvent]:
        """The whole transcript as of the first step, with imported events that are no messages."""
        return sources.read(self._engine, key)

    def _audit(self, draft: Draft, act: str, by: str | None, key: str, detail: str = "") -> None:
        if audit.checked(by):
            audit.note(draft, self._clock, act, by, detail, session_key=key)

    def _extension(self, plugin_id: str, namespace: str) -> Extension:
        plugins = self._registry.generation.plugins.values()
        declared = {e.name: e for plugin in plugins for e in plugin.extensions.values()}
        if (name := f"{plugin_id}/{namespace}") not in declared:
            message = f"unknown plugin session extension: {name}{did_you_mean(name, declared)}"
            raise NotFoundError(message, code="unknown_extension")
        return declared[name]


def _field(name: str, value: object) -> Raw | None:
    check_field_name(name)
    return None if value is UNSET else check_field(name, value)


def _merged(fields: dict[str, Raw], changes: dict[str, Raw | None]) -> dict[str, Raw]:
    merged = {name: json for name, json in {**fields, **changes}.items() if json is not None}
    if len(layout.encode(merged)) > MAX_FIELDS:
        message = f"a session's fields are limited to {MAX_FIELDS:,} bytes"
        raise UsageError(message, code="over_limit")
    return merged
