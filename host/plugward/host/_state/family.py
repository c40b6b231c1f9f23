"""A session together with its root, as one draft sees them."""

import uuid
from datetime import datetime

from plugward.host._base.callback import Fault
from plugward.host._base.values import check_name
from plugward.host._model import layout
from plugward.host._model.layout import Session, Value
from plugward.host._runtime import Runtime
from plugward.host._state import slots
from plugward.host._state.declared import Extension
from plugward.host._storage.draft import Draft
from plugward.sdk import NotFoundError, UsageError
from plugward.sdk.events import SessionCreated

MAX_ANCESTORS = 32


def session_record(key: str) -> str:
    """The store key of a session, whose own key comes from a caller."""
    return layout.SESSIONS + check_name(key, "the session key")


def unknown_session(key: str) -> NotFoundError:
    return NotFoundError(f"unknown session key: {key}", code="unknown_session")


def new_session_id() -> str:
    return str(uuid.uuid4())


class Family:
    """Changes are written to the draft at once. Load one anew after anything else wrote there."""

    __slots__ = ("ancestor_ids", "draft", "key", "root", "root_key", "runtime", "session")

    def __init__(self, runtime: Runtime, draft: Draft, key: str, session: Session) -> None:
        self.runtime, self.draft, self.key, self.session = runtime, draft, key, session
        self.root_key = key
        self.root: Session | None = session
        self.ancestor_ids: tuple[str, ...] = ()
        """The `session_id` of its parent, and so on up to the root."""

    @classmethod
    async def find(cls, runtime: Runtime, draft: Draft, key: str) -> "Family | None":
        session = await draft.get(layout.SESSIONS + key, Session)
        if session is None:
            return None
        family = cls(runtime, draft, key, session)
        if session.parent is not None:
            await family._find_root()
        return family

    @classmethod
    async def load(cls, runtime: Runtime, draft: Draft, key: str) -> "Family":
        if family := await cls.find(runtime, draft, key):
            return family
        raise unknown_session(key)

    @classmethod
    def blank(cls, runtime: Runtime, draft: Draft, key: str, now: datetime) -> "Family":
        """A session with no state, not yet in the draft."""
        session = Session(uid=runtime.new_id(now), session_id=new_session_id(), updated_at=now)
        return cls(runtime, draft, key, session)

    @classmethod
    async def ensure(
        cls,
        runtime: Runtime,
        draft: Draft,
        key: str,
        now: datetime,
        *,
        parent: str | None = None,
        session_id: str | None = None,
    ) -> "Family":
        """Load the session, creating it on first use."""
        family = await cls.find(runtime, draft, key)
        if family is None:
            family = cls.blank(runtime, draft, key, now)
            family.session.session_id = session_id or family.session.session_id
            family.save(now)
            draft.events.append(SessionCreated(key, family.session.session_id))
        if parent is not None and parent != family.session.parent:
            await family._set_parent(parent)
            family.save(now)
        return family

    def require_root(self) -> Session:
        if self.root is None:
            raise NotFoundError(
                f"the session {self.key!r} descends from {self.root_key!r}, which does not exist;"
                " create a parent before its children, and delete them with it",
                code="missing_root",
            )
        return self.root

    def stored(self, extension: Extension) -> Value | None:
        holder = self.require_root() if extension.inherit else self.session
        namespaces = holder.state.get(extension.owner)
        return namespaces.get(extension.namespace) if namespaces else None

    def put(
        self, extension: Extension, value: Value | None, now: datetime, *, edited: str | None
    ) -> None:
        """Change state and its slot together. `edited` names the writer if it is not a check."""
        extension.refuse_newer(self.stored(extension))
        key, holder = self.key, self.session
        if extension.inherit:
            key, holder = self.root_key, self.require_root()
        if value is None:
            slots.discard(holder.state, extension.owner, extension.namespace)
        else:
            holder.state.setdefault(extension.owner, {})[extension.namespace] = value
        refresh_slot(self.runtime, holder, extension, value)
        holder.edited = holder.edited or edited
        holder.updated_at = now
        self.draft.put(layout.SESSIONS + key, holder)

    def save(self, now: datetime) -> None:
        self.session.updated_at = now
        self.draft.put(layout.SESSIONS + self.key, self.session)

    async def _set_parent(self, parent: str) -> None:
        if self.session.parent is not None:
            raise UsageError(
                f"the session {self.key!r} already has the parent {self.session.parent!r}",
                code="invalid_parent",
            )
        if shared := shared_state(self.runtime, self.session):
            raise UsageError(
                f"the session {self.key!r} already has state of its own ({'/'.join(shared[0])}),"
                " which it would shed under a parent; name the parent from the first call, or"
                " reset the session",
                code="invalid_parent",
            )
        self.session.parent = check_name(parent, "the parent's key")
        if self.session.kind == "interactive":
            self.session.kind = "subagent"
        if self.session.state:
            self.session.edited = self.session.edited or "a change of parent"
        await self._find_root()
        self.require_root()

    async def _find_root(self) -> None:
        line = [self.key]
        while self.root is not None and self.root.parent is not None:
            self.root_key = self.root.parent
            if self.root_key in line or len(line) > MAX_ANCESTORS:
                raise UsageError(
                    f"the parents of {self.key!r} would form a cycle, or more than"
                    f" {MAX_ANCESTORS} levels",
                    code="invalid_parent",
                )
            line.append(self.root_key)
            self.root = await self.draft.get(layout.SESSIONS + self.root_key, Session)
            self.ancestor_ids += (self.root.session_id,) if self.root else ()


def shared_state(runtime: Runtime, session: Session) -> list[tuple[str, str]]:
    """The owner and namespace of each value that a parent's would take the place of.

    State of a plugin that this host has not loaded counts, since another host may inherit it.
    """
    plugins = runtime.generation.plugins.values()
    private = {
        (plugin.id, namespace)
        for plugin in plugins
        for namespace, extension in plugin.extensions.items()
        if not extension.inherit
    }
    return [
        (owner, namespace)
        for owner, namespaces in session.state.items()
        for namespace in namespaces
        if not layout.is_shadow(owner) and (owner, namespace) not in private
    ]


def refresh_slot(
    runtime: Runtime, session: Session, extension: Extension, value: Value | None
) -> None:
    """A projector that fails costs the slot its value, and never the write."""
    owner, namespace, slot_key = extension.owner, extension.namespace, extension.slot_key
    # A call that began before a reload must not bring back a slot that the reload cleared.
    if value is None or not slot_key or runtime.generation.slots.get(slot_key) != extension.name:
        slots.withdraw(session, owner, namespace)
        return
    try:
        shown = slots.project(extension, value)
    except Fault as fault:
        shown = None
        runtime.warn(extension.plugin_id, f"the projector of {namespace!r}", fault)
    slots.publish(session, owner, namespace, slot_key, shown)
