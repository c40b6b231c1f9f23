"""The way in for every operation, so that all of them see the registry alike."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from msgspec import Struct

from plugward.plugins.channels._backfill import Backfill
from plugward.plugins.channels._errors import ChannelError
from plugward.plugins.channels._gateway import Gateway, Vault
from plugward.plugins.channels._journal import Journal, Secret
from plugward.plugins.channels._rows import MAX_SANDBOXES, Row, State
from plugward.sdk import NotFoundError, PluginApi, PluginError, StoreError, Transaction

T = TypeVar("T")

_PAGE = 1000


class Result(Struct, frozen=True, kw_only=True):
    """What a change did, or in a dry run, would do."""

    sandbox: str
    channels: dict[str, State]
    """The state of each of the sandbox's channels afterwards."""
    changed: bool
    dry_run: bool
    warnings: list[str]


@dataclass(frozen=True)
class Decision:
    row: Row
    warnings: tuple[str, ...] = ()


class Storage:
    """The plugin's state and its gateway."""

    def __init__(self, api: PluginApi[object], gateway: Gateway, timeout: float) -> None:
        self.api, self._gateway, self._timeout = api, gateway, timeout
        self.rows = api.keyed_state("sandboxes", Row)
        self.journal = Journal(api, self.rows)

    def vault(self) -> Vault:
        return Vault(self._gateway, self._timeout)

    async def begin(self, *, dry_run: bool = False, only: str | None = None) -> "Operation":
        """Close interrupted changes, and backfill the legacy rows, or `only` one of them."""
        operation = Operation(self, dry_run)
        try:
            if not dry_run:
                operation.warnings += await self.journal.recover(operation.vault)
            await operation.fill_in(only)
        except (StoreError, PluginError) as error:
            # Neither step is needed for safety: a row that was not filled in stays unknown.
            operation.backfill.found.clear()
            operation.warnings.append(f"the registry could not be brought up to date: {error}")
        return operation


class Operation:
    """One command's view. In a dry run it sees what the real one would, and writes nothing."""

    def __init__(self, storage: Storage, dry_run: bool) -> None:
        self._storage, self.dry_run = storage, dry_run
        self.vault = storage.vault()
        self.backfill = Backfill()
        self.warnings: list[str] = []
        self.left_behind: list[str] = []
        """The secrets that the change no longer uses, and could not delete."""

    async def transaction(self, work: Callable[[Transaction], Awaitable[T]]) -> T:
        return await self._storage.api.transaction(work)

    async def find(self, tx: Transaction, sandbox: str) -> Row | None:
        row = await tx.get(self._storage.rows, sandbox)
        return row and self.backfill.applied(sandbox, row)

    async def row(self, tx: Transaction, sandbox: str) -> Row:
        if row := await self.find(tx, sandbox):
            return row
        raise no_such_sandbox(sandbox)

    async def rows(self, tx: Transaction) -> dict[str, Row]:
        """Every row. The transaction commits only if none has changed, and none has appeared."""
        rows: dict[str, Row] = {}
        while True:
            page = await tx.scan(self._storage.rows, after=next(reversed(rows), None), limit=_PAGE)
            rows |= {name: self.backfill.applied(name, row) for name, row in page}
            if len(page) < _PAGE:
                return rows

    async def write(self, tx: Transaction, sandbox: str, row: Row | None) -> None:
        """For a change that leaves the gateway alone. `None` deletes the row."""
        if self.dry_run:
            return
        rows = self._storage.rows
        await (tx.unset(rows, sandbox) if row is None else tx.set(rows, sandbox, row))

    async def change(
        self,
        sandbox: str,
        description: str,
        decide: Callable[[Transaction], Awaitable[Decision]],
        new: Mapping[str, Secret] | None = None,
    ) -> Result:
        """Commit what `decide` says, with the `new` secrets that its row points to."""
        results: list[Result] = []

        async def next_row(tx: Transaction) -> Row:
            before, decision = await self.find(tx, sandbox), await decide(tx)
            results[:] = [self.result(sandbox, before, decision)]
            return decision.row

        if self.dry_run:
            await self.transaction(next_row)
        else:
            journal = self._storage.journal
            self.left_behind = await journal.apply(
                self.vault, sandbox, description, next_row, new or {}
            )
        return results[0]

    def result(self, sandbox: str, before: Row | None, decision: Decision) -> Result:
        return Result(
            sandbox=sandbox,
            channels={name: entry.state for name, entry in decision.row.channels.items()},
            changed=decision.row != before,
            dry_run=self.dry_run,
            warnings=[*self.warnings, *decision.warnings],
        )

    async def fill_in(self, only: str | None) -> None:
        stored = self._storage.rows
        if only is None:
            rows = {name: row async for name, row in stored.items()}
        else:
            rows = {only: await stored.get(only) or Row()}
        await self.backfill.probe(self.vault, rows)

        async def save(tx: Transaction) -> None:
            for sandbox in self.backfill.found:
                if row := await self.find(tx, sandbox):
                    await self.write(tx, sandbox, row)

        if self.backfill.found:
            await self.transaction(save)


def no_such_sandbox(sandbox: str) -> NotFoundError:
    return NotFoundError(f"there is no sandbox {sandbox!r}", code="unknown_sandbox")


def check_room(sandboxes: int) -> None:
    if sandboxes > MAX_SANDBOXES:
        message = f"the registry is limited to {MAX_SANDBOXES:,} sandboxes; `forget` some"
        raise ChannelError(message, code="over_limit")
