"""`plugward channels ...`. Nothing is printed about a change until it has been committed."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated

from plugward.plugins.channels._catalogue import CATALOGUE, Channel, channel_named
from plugward.plugins.channels._doctor import Diagnosis
from plugward.plugins.channels._errors import ChannelError
from plugward.plugins.channels._inputs import config_keys, sandbox_named
from plugward.plugins.channels._nemoclaw import Imported
from plugward.plugins.channels._operation import Result
from plugward.plugins.channels._registry import Registry
from plugward.plugins.channels._status import Status
from plugward.sdk import CommandContext, PluginApi

Sandbox = Annotated[str, "The sandbox: the principal of its tool calls."]
AnySandbox = Annotated[str | None, "Only this sandbox."]
ChannelName = Annotated[str, f"One of: {', '.join(CATALOGUE)}."]
DryRun = Annotated[bool, "Check everything, and change nothing."]
ForceClaim = Annotated[bool, "Go on despite a conflict, or a check that could not be completed."]

_CONFLICTS = ("matching_token", "unknown_token", "check_incomplete")
_DESCRIPTIONS = {
    "add": "Add a channel, or change its tokens or config. They come from environment variables"
    " such as TELEGRAM_BOT_TOKEN, and tokens also from a hidden prompt.",
    "remove": "Remove a channel, with its config and tokens.",
    "stop": "Pause a channel. It keeps its config and tokens, but another sandbox may claim them.",
    "start": "Make a paused channel active again.",
    "status": "Show each sandbox's channels, and the tokens that overlap.",
    "doctor": "Look for overlaps, exposed token files and unsettled imports. It fails if an active"
    " channel's token was lost or changed.",
    "rebuild": "Store a sandbox's tokens anew, and check it again.",
    "import": "Read NemoClaw's sandboxes.json and its onboarding session.",
    "settle": "Record that a sandbox has none of its unknown channels.",
    "forget": "Delete a sandbox that has no channels.",
}


def register_commands(api: PluginApi[object], registry: Registry) -> None:
    commands = _Commands(registry)
    for name, description in _DESCRIPTIONS.items():
        method = getattr(commands, "import_" if name == "import" else name)
        api.command(name, description=description)(method)


class _Commands:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    async def add(
        self,
        ctx: CommandContext,
        sandbox: Sandbox,
        channel: ChannelName,
        *,
        dry_run: DryRun = False,
        force: ForceClaim = False,
    ) -> Result:
        sandbox, known = sandbox_named(sandbox), channel_named(channel)
        tokens = await _tokens(ctx, known)
        config = {key: os.environ[key] for key in config_keys(known) if key in os.environ}

        async def add(force: bool) -> Result:
            return await self._registry.add(
                sandbox, channel, tokens=tokens, config=config, force=force, dry_run=dry_run
            )

        try:
            result = await _asking(ctx, add, force)
        except ChannelError as error:
            if error.code == "missing_token":
                error.args = (f"{error}, in the environment or typed at a terminal",)
            raise
        return _announce(ctx, result, "add", "added", f"{known.name} to {sandbox}")

    async def remove(
        self,
        ctx: CommandContext,
        sandbox: Sandbox,
        channel: ChannelName,
        *,
        dry_run: DryRun = False,
        force: Annotated[bool, "Go on even if the token cannot be deleted yet."] = False,
    ) -> Result:
        result = await self._registry.remove(sandbox, channel, force=force, dry_run=dry_run)
        return _announce(ctx, result, "remove", "removed", f"{_name(channel)} from {sandbox}")

    async def stop(
        self,
        ctx: CommandContext,
        sandbox: Sandbox,
        channel: ChannelName,
        *,
        dry_run: DryRun = False,
        force: Annotated[bool, "Record an unknown channel as configured and paused."] = False,
    ) -> Result:
        result = await self._registry.stop(sandbox, channel, force=force, dry_run=dry_run)
        return _announce(ctx, result, "stop", "stopped", f"{_name(channel)} on {sandbox}")

    async def start(
        self,
        ctx: CommandContext,
        sandbox: Sandbox,
        channel: ChannelName,
        *,
        dry_run: DryRun = False,
        force: ForceClaim = False,
    ) -> Result:
        async def start(force: bool) -> Result:
            return await self._registry.start(sandbox, channel, force=force, dry_run=dry_run)

        result = await _asking(ctx, start, force)
        return _announce(ctx, result, "start", "started", f"{_name(channel)} on {sandbox}")

    async def rebuild(
        self,
        ctx: CommandContext,
        sandbox: Sandbox,
        *,
        dry_run: DryRun = False,
        force: Annotated[bool, "Accept a token that was changed inside the gateway."] = False,
    ) -> Result:
        result = await self._registry.rebuild(sandbox, force=force, dry_run=dry_run)
        return _announce(ctx, result, "rebuild", "rebuilt", sandbox)

    async def settle(
        self, ctx: CommandContext, sandbox: Sandbox, *, dry_run: DryRun = False
    ) -> Result:
        result = await self._registry.settle(sandbox, dry_run=dry_run)
        return _announce(ctx, result, "settle", "settled", sandbox)

    async def forget(
        self, ctx: CommandContext, sandbox: Sandbox, *, dry_run: DryRun = False
    ) -> Result:
        result = await self._registry.forget(sandbox, dry_run=dry_run)
        return _announce(ctx, result, "forget", "forgot", sandbox)

    async def import_(
        self,
        ctx: CommandContext,
        file: Annotated[Path, "sandboxes.json, or an onboarding session alone."],
        *,
        session: Annotated[Path | None, "Default: onboard-session.json beside the file."] = None,
        dry_run: DryRun = False,
        force: Annotated[bool, "Import the rest, and trust nothing that is refused."] = False,
    ) -> Imported:
        done = await self._registry.import_(file, session=session, force=force, dry_run=dry_run)
        _warn(ctx, done.warnings)
        ctx.table(
            ("sandbox", "source", "outcome", "channels"),
            [
                (name, s.source, s.outcome, ", ".join(map(" ".join, s.channels.items())) or "none")
                for name, s in done.sandboxes.items()
            ],
        )
        count = sum(sandbox.outcome != "kept" for sandbox in done.sandboxes.values())
        verb = "would import" if dry_run else "imported"
        ctx.print(f"{verb} {count:,} of {len(done.sandboxes):,} sandboxes")
        return done

    async def status(
        self,
        ctx: CommandContext,
        sandbox: AnySandbox = None,
        *,
        deep: Annotated[bool, "Fail unless Telegram accepts each active token."] = False,
    ) -> Status:
        status = await self._registry.status(sandbox, deep=deep)
        _warn(ctx, [*status.warnings, *map(str, status.overlaps)])
        rows: list[tuple[object, ...]] = []
        for name, shown in status.sandboxes.items():
            rows += [
                (name, channel, c.state, c.credentials or "-", c.health, c.detail)
                for channel, c in shown.channels.items()
            ] or [(name, "none", "", "", "", "")]
        ctx.table(("sandbox", "channel", "state", "token", "health", "detail"), rows)
        if sandbox is not None:
            shown = status.sandboxes[sandbox]
            ctx.print()
            for channel in shown.channels.values():
                for key, value in channel.config.items():
                    ctx.print(f"{key}={value}")
            ctx.print(f"allowed hosts: {', '.join(shown.allowed_hosts) or 'none'}")
        elif not rows:
            ctx.print("there are no sandboxes")
        if not status.ok:
            ctx.fail()
        return status

    async def doctor(self, ctx: CommandContext, sandbox: AnySandbox = None) -> Diagnosis:
        diagnosis = await self._registry.doctor(sandbox)
        rows = [(f.level, f.sandbox or "-", f.message) for f in diagnosis.findings]
        ctx.table(("level", "sandbox", "finding"), rows)
        if not diagnosis.ok:
            ctx.fail()
        return diagnosis


async def _tokens(ctx: CommandContext, channel: Channel) -> dict[str, str]:
    tokens = {token.key: os.environ.get(token.key, "").strip() for token in channel.tokens}
    for key, value in tokens.items():
        if not value and ctx.interactive:
            tokens[key] = await ctx.ask_secret(f"{key} (blank keeps the current one)")
    return tokens


async def _asking(
    ctx: CommandContext, change: Callable[[bool], Awaitable[Result]], force: bool
) -> Result:
    """Make a change, and let a person at the terminal force it past a conflict."""
    try:
        return await change(force)
    except ChannelError as error:
        if error.code not in _CONFLICTS or not ctx.interactive:
            raise
        _warn(ctx, str(error).split("\n")[:-1])
        if not await ctx.confirm("Go on anyway?"):
            raise ChannelError("nothing was changed", code=error.code) from None
    return await change(True)


def _announce(ctx: CommandContext, result: Result, verb: str, past: str, what: str) -> Result:
    _warn(ctx, result.warnings)
    if not result.changed:
        ctx.print(f"nothing to change: no need to {verb} {what}")
    else:
        ctx.print(f"would {verb} {what}" if result.dry_run else f"{past} {what}")
    return result


def _warn(ctx: CommandContext, warnings: list[str]) -> None:
    for warning in warnings:
        ctx.warn(warning)


def _name(channel: str) -> str:
    return channel_named(channel).name
