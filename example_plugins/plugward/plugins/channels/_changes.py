"""Adding, removing, pausing and starting a channel."""

import secrets
from collections.abc import Mapping

from plugward.plugins.channels._catalogue import Channel, Token
from plugward.plugins.channels._conflicts import conflicts, unverifiable
from plugward.plugins.channels._errors import ChannelError, GatewayError, listing
from plugward.plugins.channels._inputs import fingerprint
from plugward.plugins.channels._journal import Secret, leftovers
from plugward.plugins.channels._operation import Decision, Operation, Result, check_room
from plugward.plugins.channels._rows import Credential, Entry, Row
from plugward.sdk import PluginError, Transaction


async def add(
    op: Operation,
    sandbox: str,
    channel: Channel,
    tokens: Mapping[str, str],
    config: Mapping[str, str],
    force: bool,
) -> Result:
    if channel.tokens:
        await op.vault.require_alive()
    issued = {t.key: issue(sandbox, t, tokens[t.key]) for t in channel.tokens if t.key in tokens}
    held = await _held_names(op, sandbox, channel)

    async def decide(tx: Transaction) -> Decision:
        row = await op.find(tx, sandbox)
        old = (row or Row()).channels.get(channel.name, Entry())
        entry = Entry(
            disabled=old.state == "paused",  # a new token must not lift a pause
            config=old.config | dict(config),
            credentials={k: c for k, c in old.credentials.items() if c.name in held} | issued,
        )
        _require_complete(channel, entry)
        warnings = await _check_claim(op, tx, sandbox, channel, entry, force)
        if entry.disabled:
            warnings += (f"{channel.name} stays paused on {sandbox} until it is started",)
        return Decision((row or Row()).changing({channel.name: entry}), warnings)

    new = {credential.name: Secret(key, tokens[key]) for key, credential in issued.items()}
    return noting_leftovers(
        op, await op.change(sandbox, f"adding {channel.name} to {sandbox}", decide, new)
    )


async def remove(op: Operation, sandbox: str, channel: Channel, force: bool) -> Result:
    reachable = force or not channel.tokens or await op.vault.alive()

    async def decide(tx: Transaction) -> Decision:
        row = await op.row(tx, sandbox)
        if channel.name in row.channels and not reachable:
            raise GatewayError(
                "the credential gateway is not available, so the token cannot be deleted; stop"
                " the channel, or use --force to remove it now and delete the token later"
            )
        return Decision(row.changing({channel.name: None}))

    result = await op.change(sandbox, f"removing {channel.name} from {sandbox}", decide)
    if op.left_behind and not force:
        message = f"{sandbox} can no longer use {channel.name}, but {leftovers(op.left_behind)}"
        raise GatewayError(message, code="cleanup_incomplete")
    return noting_leftovers(op, result)


async def stop(op: Operation, sandbox: str, channel: Channel, force: bool) -> Result:
    async def decide(tx: Transaction) -> Decision:
        row = await op.row(tx, sandbox)
        entry = _configured(op, sandbox, row, channel, even_if_unknown=force)
        return Decision(row.changing({channel.name: entry.settled(disabled=True)}))

    return await op.change(sandbox, f"stopping {channel.name} on {sandbox}", decide)


async def start(op: Operation, sandbox: str, channel: Channel, force: bool) -> Result:
    held = await _held_names(op, sandbox, channel)

    async def decide(tx: Transaction) -> Decision:
        row = await op.row(tx, sandbox)
        if row.state(channel.name) == "active":
            return Decision(row)
        entry = _configured(op, sandbox, row, channel).settled(disabled=False)
        warnings = await _check_claim(op, tx, sandbox, channel, entry, force)
        if any(credential.name not in held for credential in entry.credentials.values()):
            warnings += (lacks_token(sandbox, channel.name),)
        return Decision(row.changing({channel.name: entry}), warnings)

    return await op.change(sandbox, f"starting {channel.name} on {sandbox}", decide)


async def settle(op: Operation, sandbox: str) -> Result:
    async def work(tx: Transaction) -> Result:
        row = await op.row(tx, sandbox)
        settled = row.changing(dict.fromkeys(row.having("unknown")))
        await op.write(tx, sandbox, settled)
        return op.result(sandbox, row, Decision(settled))

    return await op.transaction(work)


async def forget(op: Operation, sandbox: str) -> Result:
    async def work(tx: Transaction) -> Result:
        row = await op.row(tx, sandbox)
        if known := [name for name in row.channels if row.state(name) != "unknown"]:
            message = f"{sandbox} still has {', '.join(known)}; remove its channels first"
            raise ChannelError(message, code="sandbox_not_empty")
        await op.write(tx, sandbox, None)
        return op.result(sandbox, None, Decision(Row()))

    return await op.transaction(work)


def issue(sandbox: str, token: Token, value: str) -> Credential:
    """A name that has never been used, so that storing the token overwrites nothing."""
    return Credential(f"{sandbox}{token.suffix}-{secrets.token_hex(6)}", fingerprint(value))


def lacks_token(sandbox: str, channel: str) -> str:
    return (
        f"the gateway did not produce the {channel} token of {sandbox}, and sends are denied"
        " without it; supply it with `add`"
    )


def noting_leftovers(op: Operation, result: Result) -> Result:
    if op.left_behind:
        result.warnings.append(leftovers(op.left_behind))
    return result


async def _held_names(op: Operation, sandbox: str, channel: Channel) -> set[str]:
    row = await op.transaction(lambda tx: op.find(tx, sandbox)) or Row()
    credentials = row.channels.get(channel.name, Entry()).credentials.values()
    return {c.name for c in credentials if await op.vault.probe(c.name) == "present"}


async def _check_claim(
    op: Operation, tx: Transaction, sandbox: str, channel: Channel, entry: Entry, force: bool
) -> tuple[str, ...]:
    """Refuse the claim, or if it is forced, give the warnings. This commits with the row."""
    name, doubts = channel.name, []
    try:
        rows = await op.rows(tx)
    except PluginError as error:
        rows, doubts = {}, [f"the other sandboxes could not be checked: {error}"]
    check_room(len(rows.keys() | {sandbox}))
    if not channel.tokens:
        return ()
    found = sorted(conflicts(sandbox, name, entry, rows), key=lambda conflict: conflict.reason)
    doubts += [
        f"{other} could not be checked for {name}: "
        + op.backfill.reason(other, rows[other].channels[name])
        for other in unverifiable(sandbox, name, rows)
    ]
    problems = [*map(str, found), *doubts]
    if problems and not force:
        remedy = "stop the other's channel" if found else "`settle` what is unknown"
        raise ChannelError(
            f"{listing(problems)}\nnothing was changed; {remedy}, or use --force",
            code=found[0].reason.replace("-", "_") if found else "check_incomplete",
        )
    return tuple(f"forced, although {problem}" for problem in problems)


def _require_complete(channel: Channel, entry: Entry) -> None:
    if missing := [token.key for token in channel.tokens if token.key not in entry.credentials]:
        raise ChannelError(f"{channel.name} needs {' and '.join(missing)}", code="missing_token")
    for option in channel.options:
        if option.required and option.key not in entry.config:
            raise ChannelError(f"{channel.name} needs {option.key}", code="invalid_channel_config")


def _configured(
    op: Operation, sandbox: str, row: Row, channel: Channel, *, even_if_unknown: bool = False
) -> Entry:
    entry = row.channels.get(channel.name)
    if entry is None:
        message = f"{channel.name} is not configured on {sandbox}; `add` it first"
        raise ChannelError(message, code="channel_unconfigured")
    if entry.state == "unknown" and not even_if_unknown:
        raise ChannelError(
            f"it is unknown whether {sandbox} has {channel.name}:"
            f" {op.backfill.reason(sandbox, entry)}; `add` or `remove` it",
            code="channel_unknown",
        )
    return entry
