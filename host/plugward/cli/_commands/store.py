"""`plugward store`."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Annotated

import anyio
import click

from plugward.cli import _output
from plugward.cli._common import (
    ConfigOption,
    JsonOption,
    StoreOption,
    host_for,
    read_config,
    synchronous,
)
from plugward.cli._parser import Argument, Commands
from plugward.host import Host
from plugward.sdk import UsageError
from plugward.stores import SqliteStore, back_up, copy_store, is_path, store_at, upgrade_store


def register(app: Commands) -> None:
    group = app.add_group("store", "Copy, back up, upgrade or tidy a store.")
    for command in (copy, backup, upgrade, tidy):
        group.add(command)


@synchronous
async def copy(
    stores: Annotated[
        list[str],
        Argument(
            metavar="[FROM] TO",
            help="Paths or postgresql:// URLs. FROM is the config's store by default, and TO must"
            " be new or empty.",
        ),
    ],
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy all state and decisions to another store, and verify them. Stop the workers first.

    --json gives from, to, records, log_entries and verified.
    """
    *given, target = stores
    if len(given) + (store is not None) > 1:
        raise click.BadParameter("give one store to copy from, and one to copy to")
    source = _location(config, given[0] if given else store)
    if ":memory:" in (source, target):
        raise click.BadParameter("a store in memory does not outlast this command")
    with ExitStack() as phase:
        copied = phase.enter_context(_output.progress("rows copied"))

        @cache
        def verifying() -> Callable[[int], None]:
            phase.close()
            return phase.enter_context(_output.progress("rows verified"))

        counts = await copy_store(
            source, target, on_copied=copied, on_verified=lambda rows: verifying()(rows)
        )
    names = {"from": str(store_at(source)), "to": str(store_at(target))}  # with no passwords
    if as_json:
        _output.dump({**names, **counts._asdict(), "verified": True})
    else:
        _output.line(f"Copied {names['from']} to {names['to']}, and verified the copy.")
        _output.line(f"Records: {counts.records:,}. Log entries: {counts.log_entries:,}.")


def backup(
    target: Annotated[str, Argument(metavar="FILE", help="It must not exist yet.")],
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Back up a SQLite store to one verified file. Workers can keep running.

    --json gives from, to, bytes and verified.
    """
    if not is_path(target) or not target.strip():
        raise click.BadParameter("name a file; to fill another store, use `plugward store copy`")
    source = store_at(_location(config, store), create=False)
    if not isinstance(source, SqliteStore):
        raise UsageError(f"{source} is not a SQLite file; back up PostgreSQL with pg_dump")
    with _output.progress("backing up", source.path.stat().st_size) as advance:
        size = back_up(
            source.path, target, progress=advance, check=lambda copy: anyio.run(_verify, copy)
        )
    if as_json:
        _output.dump({"from": str(source), "to": target, "bytes": size, "verified": True})
    else:
        _output.line(f"Backed up {source} to {target} ({size:,} bytes), and verified the backup.")


async def _verify(copy: Path) -> None:
    async with Host(store_at(copy, upgrade=False), background=False) as host:
        await host.verify()


@synchronous
async def upgrade(
    config: ConfigOption = None, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """Bring the store to this release's format. Earlier workers then deny every call."""
    location = _location(config, store)
    with _output.progress("rows upgraded") as advance:
        upgraded = await upgrade_store(location, progress=advance)
    name = str(store_at(location))  # with no password
    if as_json:
        _output.dump({"store": name, "upgraded": upgraded})
    else:
        _output.line(f"Upgraded {name}." if upgraded else f"{name} is up to date.")


@synchronous
async def tidy(
    config: ConfigOption = None, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """Remove what has expired. A host that keeps running does this by itself."""
    async with host_for(config, store) as host:
        done = await host.tidy()
    if as_json:
        _output.dump(done)
    else:
        counts = f"decisions: {done.decisions:,}, sessions: {done.sessions:,}, keys: {done.keys:,}"
        _output.line(f"Removed {counts}.")


def _location(config: Path | None, store: str | None) -> str:
    file = read_config(config, None) if store is None else None
    return file.store if file else store or ""
