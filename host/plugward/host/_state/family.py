"""A session together with its root, as one draft sees them."""

from collections.abc import Container
from datetime import datetime

from plugward.host._base.values import check_name
from plugward.host._model.layout import Session, Value
from plugward.host._state import sessions
from plugward.host._state.declared import Extension
from plugward.host._state.keeper import Keeper
from plugward.host._storage.draft import Draft
from plugward.sdk import NotFoundError, UsageError
from plugward.sdk.events import SessionCreated

MAX_ANCESTORS = 32


class Family:
    """Changes are written to the draft at once. Load one anew after anything else wrote there."""

    __slots__ = ("ancestor_ids", "draft", "keeper", "key", "root", "root_key", "session")

    def __init__(self, keeper: Keeper, draft: Draft, key: str, session: Session) -> None:
        self.keeper, self.draft, self.key, self.session = keeper, draft, key, session
        self.root_key = key
        self.root: Session | None = session
        self.ancestor_ids: tuple[str, ...] = ()
        """The `session_id` of its parent, and so on up to the root."""

    @classmethod
    async def find(
        cls, keeper: Keeper, draft: Draft, key: str, owners: Container[str]
    ) -> "Family | None":
        """Only the state of `owners` may be read from it."""
        session = await sessions.find(draft, key, owners)
        if session is None:
            return None
        family = cls(keeper, draft, key, session)
        if session.parent is not None:
            await family._find_root(owners)
        return family

    @classmethod
    async def load(cls, keeper: Keeper, draft: Draft, key: str, owners: Container[str]) -> "Family":
        if family := await cls.find(keeper, draft, key, owners):
            return family
        raise sessions.unknown(key)

    @classmethod
    async def ensure(
        cls,
        keeper: Keeper,
        draft: Draft,
        key: str,
        now: datetime,
        owners: Container[str] = (),
        *,
        parent: str | None = None,
        session_id: str | None = None,
    ) -> "Family":
        """Load the session, creating it on first use."""
        family = await cls.find(keeper, draft, key, owners)
        if family is None:
            family = cls(keeper, draft, key, sessions.new(keeper.clock, now, session_id))
            family.save(now)
            draft.events.append(SessionCreated(key, family.session.session_id))
        if parent is not None and parent != family.session.parent:
            await family._set_parent(parent, owners)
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

    def put(self, extension: Extension, value: Value | None, now: datetime) -> None:
        """Change state and its slot together."""
        extension.refuse_newer(self.stored(extension))
        key, holder = self.key, self.session
        if extension.inherit:
            key, holder = self.root_key, self.require_root()
        sessions.set_value(self.draft, holder, extension.owner, extension.namespace, value)
        self.keeper.refresh_slot(holder, extension, value)
        sessions.save(self.draft, key, holder, now)

    def note_scoped_write(self, owner: str, now: datetime) -> None:
        """Keys with `scope="session"` are part of the root, so writing one writes the root."""
        sessions.open_scope(self.draft, self.require_root(), owner)
        sessions.save(self.draft, self.root_key, self.require_root(), now)

    def save(self, now: datetime) -> None:
        sessions.save(self.draft, self.key, self.session, now)

    async def _set_parent(self, parent: str, owners: Container[str]) -> None:
        if self.session.parent is not None:
            raise UsageError(
                f"the session {self.key!r} already has the parent {self.session.parent!r}",
                code="invalid_parent",
            )
        shared = [f"{o}/{name}" for o, name in self.keeper.shared_state(self.session)]
        if shared := shared or sessions.scope_owners(self.session):
            raise UsageError(
                f"the session {self.key!r} already has state of its own ({shared[0]}),"
                " which it would shed under a parent; name the parent from the first call, or"
                " reset the session",
                code="invalid_parent",
            )
        sessions.set_parent(
            self.draft, self.key, self.session, check_name(parent, "the parent's key")
        )
        if self.session.kind == "interactive":
            self.session.kind = "subagent"
        await self._find_root(owners)
        self.require_root()

    async def _find_root(self, owners: Container[str]) -> None:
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
            self.root = await sessions.find(self.draft, self.root_key, owners)
            self.ancestor_ids += (self.root.session_id,) if self.root else ()
