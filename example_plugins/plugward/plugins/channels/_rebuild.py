"""Setting a sandbox's credentials up anew from its row, which is never deleted meanwhile."""

from itertools import islice

from msgspec.structs import replace

from plugward.plugins.channels._catalogue import CATALOGUE
from plugward.plugins.channels._changes import issue, lacks_token, noting_leftovers
from plugward.plugins.channels._conflicts import overlaps, unverifiable
from plugward.plugins.channels._errors import ChannelError
from plugward.plugins.channels._inputs import fingerprint
from plugward.plugins.channels._journal import Secret
from plugward.plugins.channels._operation import Decision, Operation, Result
from plugward.plugins.channels._rows import Credential, Row
from plugward.sdk import Transaction

_MOST_CONFLICTS = 100


async def rebuild(op: Operation, sandbox: str, force: bool) -> Result:
    snapshot = await op.transaction(lambda tx: op.row(tx, sandbox))
    renewed: dict[str, Credential] = {}
    new: dict[str, Secret] = {}
    for name, entry in snapshot.channels.items():
        if entry.doubt:
            reason = op.backfill.reason(sandbox, entry)
            op.warnings.append(f"{name} stays {entry.state} on {sandbox}: {reason}")
            continue
        for token in CATALOGUE[name].tokens:
            old = entry.credentials[token.key]
            if (value := await op.vault.resolve(old.name)) is None:
                op.warnings.append(lacks_token(sandbox, name))
                continue
            if old.hash not in (None, fingerprint(value)):
                op.warnings.append(_accept_changed(sandbox, token.key, force))
            if old.imported:  # NemoClaw's own bridge may still read it where it is
                renewed[old.name] = replace(old, hash=fingerprint(value))
            else:
                renewed[old.name] = issue(sandbox, token, value)
                new[renewed[old.name].name] = Secret(token.key, value)
    op.warnings = list(dict.fromkeys(op.warnings))

    async def decide(tx: Transaction) -> Decision:
        # Not the snapshot: a pause or a new token may have been committed since.
        row = _renewing(await op.row(tx, sandbox), renewed)
        return Decision(row, _recheck(sandbox, await op.rows(tx) | {sandbox: row}))

    return noting_leftovers(op, await op.change(sandbox, f"rebuilding {sandbox}", decide, new))


def _accept_changed(sandbox: str, key: str, force: bool) -> str:
    problem = f"the {key} that the gateway holds for {sandbox} is not the one that was added"
    if not force:
        message = f"{problem}; `add` the right one, or use --force to accept this one"
        raise ChannelError(message, code="credential_changed")
    return f"forced, although {problem}"


def _renewing(row: Row, renewed: dict[str, Credential]) -> Row:
    return Row(
        {
            name: replace(
                entry, credentials={k: renewed.get(c.name, c) for k, c in entry.credentials.items()}
            )
            for name, entry in row.channels.items()
        }
    )


def _recheck(sandbox: str, rows: dict[str, Row]) -> tuple[str, ...]:
    """A rebuild takes no new claim, and to refuse it would end no conflict, so these only warn."""
    warnings = [str(conflict) for conflict in islice(overlaps(rows, sandbox), _MOST_CONFLICTS)]
    for name in rows[sandbox].having("active"):
        if CATALOGUE[name].tokens and (others := unverifiable(sandbox, name, rows)):
            more = f" and {len(others) - 1:,} more" if others[1:] else ""
            warnings.append(f"{others[0]}{more} could not be checked for {name}")
    return tuple(warnings)
