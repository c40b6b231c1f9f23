"""Changing the store and the gateway together, all or nothing.

A secret is never overwritten. A change notes the new names that it will use, puts the secrets, and
commits a row that points to them. However it ends, closing it means one thing: stop it from
committing, then delete each name it noted that the row does not point to. So the change itself can
close, and after a kill anyone else can.
"""

import logging
import os
import secrets
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

import anyio
from msgspec import Struct
from msgspec.structs import replace

from plugward.plugins.channels._errors import ChannelError, GatewayError
from plugward.plugins.channels._gateway import Vault
from plugward.plugins.channels._rows import Row
from plugward.sdk import KeyedState, PluginApi, PlugwardError, StoreError, Transaction

logger = logging.getLogger("plugward")

LEASE = timedelta(minutes=2)
"""How long a change is left alone when its process cannot be seen to have ended."""


class Secret(NamedTuple):
    key: str
    value: str

    def __repr__(self) -> str:
        return f"Secret({self.key})"


class Intent(Struct, frozen=True, kw_only=True):
    sandbox: str
    description: str
    names: list[str]
    stage: Literal["open", "committed", "undone"] = "open"
    machine: str
    pid: int
    expires_at: datetime


class Journal:
    def __init__(self, api: PluginApi[object], rows: KeyedState[Row]) -> None:
        self._api, self._rows = api, rows
        self._changes = api.keyed_state("changes", Intent)

    async def apply(
        self,
        vault: Vault,
        sandbox: str,
        description: str,
        decide: Callable[[Transaction], Awaitable[Row]],
        new: Mapping[str, Secret],
    ) -> list[str]:
        """Store the `new` secrets and commit the row that `decide` gives, or do neither.

        Returns the names that are no longer used and could not be deleted.
        """
        id = secrets.token_hex(8)
        change = Intent(
            sandbox=sandbox,
            description=description,
            names=list(new),
            machine=socket.gethostname(),
            pid=os.getpid(),
            expires_at=self._api.now() + LEASE,
        )

        async def begin(tx: Transaction) -> None:
            await decide(tx)  # a refusal comes before any side effect
            await tx.set(self._changes, id, change)

        async def commit(tx: Transaction) -> list[str]:
            noted = await tx.get(self._changes, id)
            if new and (noted is None or noted.stage != "open"):
                message = f"another command took {description} for dead and undid it; try again"
                raise ChannelError(message, code="change_undone")
            before, after = await tx.get(self._rows, sandbox), await decide(tx)
            if after != before:
                await tx.set(self._rows, sandbox, after)
            names = {*new, *(before.credential_names if before else ())}
            if unused := sorted(names - after.credential_names):
                await tx.set(self._changes, id, replace(change, names=unused, stage="committed"))
            else:
                await tx.unset(self._changes, id)
            return unused

        tried: list[str] = []
        committing = False
        try:
            if new:
                await self._api.transaction(begin)
            for name, secret in new.items():
                tried.append(name)
                await vault.put(name, *secret)
            committing = True
            unused = await self._api.transaction(commit)
            return await self._discard(vault, id, change, unused) if unused else []
        except BaseException as error:
            if not tried and _is_clear_failure(error):
                raise
            with anyio.CancelScope(shield=True):
                in_doubt = committing and not _is_clear_failure(error)
                ours = replace(change, names=tried)
                committed, left = await self._abandon(vault, id, ours, in_doubt=in_doubt)
            if committed and isinstance(error, StoreError):
                return left  # only the acknowledgement was lost
            if left and isinstance(error, PlugwardError):
                error.args = (f"{error}\n{leftovers(left)}",)
            elif left:
                logger.warning("%s was interrupted, and %s", description, leftovers(left))
            raise

    async def recover(self, vault: Vault) -> list[str]:
        """Close the changes whose commands are gone, and say what was done."""
        notes = []
        for id, change in [item async for item in self._changes.items()]:
            if _is_abandoned(change, self._api.now()):
                committed, unused = await self._fence(id, change)
                left = await self._discard(vault, id, change, unused)
                verb = "finished" if committed else "undid"
                done = leftovers(left) if left else f"this command {verb} it"
                notes.append(f"{change.description} was interrupted, and {done}")
        return notes

    async def require_closed(self, vault: Vault, sandbox: str) -> None:
        """Raise unless the sandbox's changes can all be closed. One can outlive its row."""
        await self.recover(vault)
        changes = [change async for _, change in self._changes.items() if change.sandbox == sandbox]
        if changes:
            names = sorted({name for change in changes for name in change.names})
            raise GatewayError(leftovers(names), code="cleanup_incomplete")

    async def _abandon(
        self, vault: Vault, id: str, change: Intent, *, in_doubt: bool
    ) -> tuple[bool, list[str]]:
        """Close our own change after a failure. Says whether it committed, and what is left."""
        try:
            committed, unused = await self._fence(id, change)
        except StoreError:
            if in_doubt:  # the row may point to the new names
                return False, change.names
            committed, unused = False, change.names
        return committed, await self._discard(vault.afresh(), id, change, unused)

    async def _fence(self, id: str, change: Intent) -> tuple[bool, list[str]]:
        """Stop the change from committing. Says whether it already had, and what to delete."""

        async def fence(tx: Transaction) -> tuple[bool, list[str]]:
            noted = await tx.get(self._changes, id)
            if noted is None or noted.stage == "open":  # a write, so it follows one in flight
                await tx.set(self._changes, id, replace(noted or change, stage="undone"))
            used = (await tx.get(self._rows, change.sandbox) or Row()).credential_names
            committed = noted.stage == "committed" if noted else not used.isdisjoint(change.names)
            return committed, sorted(set((noted or change).names) - used)

        return await self._api.transaction(fence)

    async def _discard(self, vault: Vault, id: str, change: Intent, names: list[str]) -> list[str]:
        """Delete unused secrets. Those that stay are noted for the next command."""
        left = []
        for name in names:
            try:
                await vault.delete(name)
            except GatewayError:
                left.append(name)

        async def finish(tx: Transaction) -> None:
            if left:
                noted = await tx.get(self._changes, id) or replace(change, stage="undone")
                await tx.set(self._changes, id, replace(noted, names=left, expires_at=now))
            else:
                await tx.unset(self._changes, id)

        now = self._api.now()
        with suppress(StoreError):  # the note then outlives its purpose, and is closed once more
            await self._api.transaction(finish)
        return left


def leftovers(names: list[str]) -> str:
    return f"the gateway may still hold {', '.join(names)}; the next command will clear up"


def _is_clear_failure(error: BaseException) -> bool:
    return isinstance(error, PlugwardError) and error.code != "commit_unknown"


def _is_abandoned(change: Intent, now: datetime) -> bool:
    """A wrong yes is safe: the change finds itself undone, and fails."""
    if now >= change.expires_at:
        return True
    if os.name != "posix" or change.machine != socket.gethostname():
        return False
    try:
        os.kill(change.pid, 0)  # sends nothing
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
