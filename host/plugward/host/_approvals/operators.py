"""`host.operators`: the people who may sign in, each with a token of their own."""

import builtins
import hashlib
import secrets
from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct

from plugward.host._approvals.api import check_roles
from plugward.host._base.clock import Clock
from plugward.host._base.values import check_name
from plugward.host._model import layout
from plugward.host._model.terms import person
from plugward.host._storage.draft import Draft
from plugward.host._storage.engine import Engine
from plugward.sdk import NotFoundError, UsageError

_PREFIX = "pwo_"


class Operator(Struct, frozen=True, kw_only=True):
    name: str
    roles: tuple[str, ...]
    admin: bool
    """Whether they may also reload and run actions, and not only read and answer."""
    added_at: datetime


class Operators:
    def __init__(self, engine: Engine, clock: Clock) -> None:
        self._engine, self._clock = engine, clock

    async def add(self, name: str, *, roles: Iterable[str] = (), admin: bool = False) -> str:
        """Return the person's token. Only its hash is stored, so it cannot be shown again."""
        name = check_name(name, "the operator's name").strip()
        held = tuple(role.removeprefix("role:") for role in check_roles(roles))
        operator = Operator(name=name, roles=held, admin=bool(admin), added_at=self._clock.now())
        token = _PREFIX + secrets.token_urlsafe(32)

        async def work(draft: Draft) -> None:
            if await draft.get(_name_key(name), str):
                message = f"there is already an operator {name!r}; remove them for a new token"
                raise UsageError(message, code="operator_exists")
            draft.put(_name_key(name), _hash(token))
            draft.put(layout.OPERATORS + _hash(token), operator)

        await self._engine.write(work, (_name_key(name),))
        return token

    async def list(self) -> builtins.list[Operator]:
        found = await self._engine.reader.collect(layout.OPERATORS, "", None)
        return sorted(layout.decode_sound(found, Operator).values(), key=lambda each: each.name)

    async def get(self, name: str) -> Operator | None:
        draft = self._engine.view()
        hashed = await draft.get(_name_key(check_name(name, "the operator's name")), str)
        return await draft.get(layout.OPERATORS + hashed, Operator) if hashed else None

    async def remove(self, name: str) -> None:
        """Their token stops working at once. Their votes stay, and so do their standing grants."""
        key = _name_key(check_name(name, "the operator's name"))

        async def work(draft: Draft) -> None:
            if (hashed := await draft.get(key, str)) is None:
                raise NotFoundError(f"there is no operator {name!r}", code="unknown_operator")
            draft.delete(key)
            draft.delete(layout.OPERATORS + hashed)

        await self._engine.write(work, (key,))

    async def verify(self, token: str) -> Operator | None:
        """Whose token it is."""
        if not token.startswith(_PREFIX):
            return None
        return await self._engine.view().get(layout.OPERATORS + _hash(token), Operator)


def _hash(token: str) -> str:
    """A token is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _name_key(name: str) -> str:
    return layout.OPERATOR_NAMES + layout.digest(person(name))
