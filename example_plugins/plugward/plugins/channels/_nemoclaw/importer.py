"""The import itself: read, convert, probe, and commit every row at once."""

from itertools import islice
from pathlib import Path
from typing import Literal, TypeAlias

import anyio.to_thread
from msgspec import Struct

from plugward.plugins.channels._conflicts import overlaps
from plugward.plugins.channels._errors import listing
from plugward.plugins.channels._nemoclaw.convert import Conversion, Source, agree
from plugward.plugins.channels._nemoclaw.document import InvalidFile, read
from plugward.plugins.channels._operation import Operation, Storage, check_room
from plugward.plugins.channels._rows import Row, State
from plugward.sdk import Transaction, UsageError

_SESSION_FILE = "onboard-session.json"
_MOST_CONFLICTS = 100

Outcome: TypeAlias = Literal["added", "filled", "kept"]


class ImportedSandbox(Struct, frozen=True):
    source: Source
    outcome: Outcome
    channels: dict[str, State]
    """As the registry has them afterwards."""


class Imported(Struct, frozen=True):
    sandboxes: dict[str, ImportedSandbox]
    dry_run: bool
    warnings: list[str]


async def import_files(
    storage: Storage, file: Path, session: Path | None, force: bool, dry_run: bool
) -> Imported:
    conversion = await anyio.to_thread.run_sync(_load, file, session)
    if conversion.refusals and not force:
        raise InvalidFile(
            f"{listing(conversion.refusals)}\nnothing was imported; repair that, or use --force"
            " to import the rest without trusting it"
        )
    check_room(len(conversion.rows))
    op = await storage.begin(dry_run=dry_run)
    op.warnings += [f"refused {refusal}" for refusal in conversion.refusals] + conversion.warnings
    await op.backfill.probe(op.vault, conversion.rows)
    return await op.transaction(lambda tx: _commit(op, tx, conversion))


def _load(file: Path, session: Path | None) -> Conversion:
    conversion, document = Conversion(), read(file)
    fields = document.expect(dict)
    if "sandboxes" not in fields and {"version", "sessionId"} & fields.keys() and not session:
        conversion.add_session(document, alone=True)
        return conversion
    conversion.add_registry(document)
    beside = file.with_name(_SESSION_FILE)
    if session or beside.exists():
        try:
            conversion.add_session(read(session or beside), alone=False)
        except UsageError as error:
            conversion.refusals.append(str(error))
    return conversion


async def _commit(op: Operation, tx: Transaction, conversion: Conversion) -> Imported:
    rows = await op.rows(tx)
    check_room(len(rows.keys() | conversion.rows.keys()))
    sandboxes, warnings = {}, list(op.warnings)
    for name, converted in conversion.rows.items():
        offered, old = op.backfill.applied(name, converted), rows.get(name)
        rows[name] = row = offered if old is None else _filled(old, offered)
        outcome: Outcome = "added" if old is None else "kept" if row == old else "filled"
        if outcome != "kept":
            await op.write(tx, name, row)
        states = {channel: entry.state for channel, entry in row.channels.items()}
        sandboxes[name] = ImportedSandbox(conversion.sources[name], outcome, states)
        if unknown := row.having("unknown"):
            reason = op.backfill.reason(name, row.channels[unknown[0]])
            warnings.append(f"the channels of {name} are unknown: {reason}")
        elif not offered.having("unknown") and not agree(row, offered):
            warnings.append(f"{name} is already here and differs from the file; it was kept")
        warnings += [
            f"{c} is disputed on {name}: {row.channels[c].note}" for c in row.having("disputed")
        ]
    warnings += map(str, islice(overlaps(rows), _MOST_CONFLICTS))
    return Imported(sandboxes, op.dry_run, warnings)


def _filled(old: Row, offered: Row) -> Row:
    """An import answers what was unknown, and never overrules what is known."""
    answered = [name for name in old.having("unknown") if offered.state(name) != "unknown"]
    return old.changing({name: offered.channels.get(name) for name in answered})
