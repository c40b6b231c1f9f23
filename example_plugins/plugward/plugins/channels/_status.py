"""`status`: what each sandbox has, and with `deep`, whether Telegram accepts its token."""

from itertools import islice
from typing import Literal, TypeAlias

from msgspec import Struct

from plugward.plugins.channels._conflicts import Conflict, overlaps
from plugward.plugins.channels._errors import GatewayError, SendError
from plugward.plugins.channels._gateway import Presence
from plugward.plugins.channels._operation import Operation, no_such_sandbox
from plugward.plugins.channels._rows import Entry, Row, State
from plugward.plugins.channels._telegram import TOKEN_KEY, BotApi

MAX_OVERLAPS = 1000

Health: TypeAlias = Literal["healthy", "unhealthy", "not-probed", "no-transport"]


class ChannelStatus(Struct, frozen=True, kw_only=True):
    state: State
    credentials: Presence | None
    """`None` if the channel has none, or is unknown."""
    config: dict[str, str]
    health: Health
    detail: str


class SandboxStatus(Struct, frozen=True):
    channels: dict[str, ChannelStatus]
    allowed_hosts: list[str]


class Status(Struct, frozen=True, kw_only=True):
    schema_version: int = 1
    sandboxes: dict[str, SandboxStatus]
    overlaps: list[Conflict]
    warnings: list[str]

    @property
    def ok(self) -> bool:
        """Whether no deep probe failed."""
        sandboxes = self.sandboxes.values()
        return all(c.health != "unhealthy" for s in sandboxes for c in s.channels.values())


async def status(op: Operation, sandbox: str | None, deep: BotApi | None) -> Status:
    rows, found = await survey(op, sandbox)
    sandboxes = {}
    for name, row in rows.items():
        channels = {c: await _channel(op, name, c, e, deep) for c, e in row.channels.items()}
        sandboxes[name] = SandboxStatus(channels, row.allowed_hosts)
    if any(row.channels for row in rows.values()) and not await op.vault.alive():
        op.warnings.append("the credential gateway is not available")
    return Status(sandboxes=sandboxes, overlaps=found, warnings=op.warnings)


async def survey(op: Operation, sandbox: str | None) -> tuple[dict[str, Row], list[Conflict]]:
    """The rows to report on, and the overlaps that they are part of."""
    rows = await op.transaction(op.rows)
    if sandbox is not None and sandbox not in rows:
        raise no_such_sandbox(sandbox)
    found = list(islice(overlaps(rows, sandbox), MAX_OVERLAPS + 1))
    if len(found) > MAX_OVERLAPS:
        op.warnings.append(f"only the first {MAX_OVERLAPS:,} overlaps are listed")
    return rows if sandbox is None else {sandbox: rows[sandbox]}, found[:MAX_OVERLAPS]


async def _channel(
    op: Operation, sandbox: str, name: str, entry: Entry, deep: BotApi | None
) -> ChannelStatus:
    health: Health = "not-probed" if name == "telegram" else "no-transport"
    detail = op.backfill.reason(sandbox, entry)
    if deep and name == "telegram" and entry.state == "active":
        try:
            token = await op.vault.token(entry.credentials[TOKEN_KEY])
            health, detail = "healthy", f"@{await deep.username(token)}"
        except (GatewayError, SendError) as error:
            health, detail = "unhealthy", str(error)
    has_credentials = entry.credentials and entry.state != "unknown"
    return ChannelStatus(
        state=entry.state,
        credentials=await op.vault.presence(entry) if has_credentials else None,
        config=entry.config,
        health=health,
        detail=detail,
    )
