"""What `host.facade("channels")` gives the embedder. The commands call the same methods."""

import os
from collections.abc import Mapping
from pathlib import Path

from plugward.plugins.channels import _changes, _doctor, _rebuild, _status
from plugward.plugins.channels._catalogue import channel_named
from plugward.plugins.channels._inputs import checked_config, checked_tokens, sandbox_named
from plugward.plugins.channels._nemoclaw import Imported, import_files
from plugward.plugins.channels._operation import Result, Storage
from plugward.plugins.channels._rows import Row
from plugward.plugins.channels._telegram import BotApi, require_httpx


class Registry:
    """Each change commits whole or raises. With `dry_run` it is checked and not made."""

    def __init__(self, storage: Storage, bot: BotApi) -> None:
        self._storage, self._bot = storage, bot

    async def add(
        self,
        sandbox: str,
        channel: str,
        *,
        tokens: Mapping[str, str] | None = None,
        config: Mapping[str, str] | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> Result:
        """Configure a channel, creating the sandbox if need be. What is not given is kept."""
        sandbox, known = sandbox_named(sandbox), channel_named(channel)
        tokens = checked_tokens(known, tokens or {})
        config, warnings = checked_config(known, config or {}, tokens)
        op = await self._storage.begin(dry_run=dry_run)
        op.warnings += warnings
        return await _changes.add(op, sandbox, known, tokens, config, force)

    async def remove(
        self, sandbox: str, channel: str, *, force: bool = False, dry_run: bool = False
    ) -> Result:
        """Drop a channel with its config and tokens. `force` does so while the gateway is down."""
        sandbox, known = sandbox_named(sandbox), channel_named(channel)
        op = await self._storage.begin(dry_run=dry_run, only=sandbox)
        return await _changes.remove(op, sandbox, known, force)

    async def stop(
        self, sandbox: str, channel: str, *, force: bool = False, dry_run: bool = False
    ) -> Result:
        """Pause a channel and give up its claim. `force` records an unknown one as paused."""
        sandbox, known = sandbox_named(sandbox), channel_named(channel)
        op = await self._storage.begin(dry_run=dry_run, only=sandbox)
        return await _changes.stop(op, sandbox, known, force)

    async def start(
        self, sandbox: str, channel: str, *, force: bool = False, dry_run: bool = False
    ) -> Result:
        """Make a paused channel active, unless another sandbox has claimed its token."""
        sandbox, known = sandbox_named(sandbox), channel_named(channel)
        op = await self._storage.begin(dry_run=dry_run)
        return await _changes.start(op, sandbox, known, force)

    async def rebuild(self, sandbox: str, *, force: bool = False, dry_run: bool = False) -> Result:
        """Store a sandbox's tokens anew, learn the hashes it lacks, and check for conflicts."""
        sandbox = sandbox_named(sandbox)
        return await _rebuild.rebuild(await self._storage.begin(dry_run=dry_run), sandbox, force)

    async def settle(self, sandbox: str, *, dry_run: bool = False) -> Result:
        """Record that a sandbox has none of the channels that are still unknown."""
        op = await self._storage.begin(dry_run=dry_run, only=sandbox_named(sandbox))
        return await _changes.settle(op, sandbox)

    async def forget(self, sandbox: str, *, dry_run: bool = False) -> Result:
        """Delete the row of a sandbox that has no known channel."""
        op = await self._storage.begin(dry_run=dry_run, only=sandbox_named(sandbox))
        return await _changes.forget(op, sandbox)

    async def import_(
        self,
        file: str | os.PathLike[str],
        *,
        session: str | os.PathLike[str] | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> Imported:
        """Read NemoClaw's registry and onboarding session. What is already known here stays."""
        session = None if session is None else Path(session)
        return await import_files(self._storage, Path(file), session, force, dry_run)

    async def status(self, sandbox: str | None = None, *, deep: bool = False) -> _status.Status:
        """Describe one sandbox or all. `deep` asks Telegram about each active token."""
        sandbox = None if sandbox is None else sandbox_named(sandbox)
        if deep:
            require_httpx()
        op = await self._storage.begin()
        return await _status.status(op, sandbox, self._bot if deep else None)

    async def doctor(self, sandbox: str | None = None) -> _doctor.Diagnosis:
        sandbox = None if sandbox is None else sandbox_named(sandbox)
        return await _doctor.doctor(await self._storage.begin(), sandbox)

    async def allowed_hosts(self, sandbox: str) -> list[str]:
        """The hosts of the sandbox's active channels, for the embedder's own egress rules."""
        return (await self._storage.rows.get(sandbox) or Row()).allowed_hosts
