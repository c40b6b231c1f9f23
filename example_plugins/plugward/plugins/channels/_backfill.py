"""Working out a legacy row's channels from the credentials that the gateway holds for it.

A probe finds no config or hashes, and never WhatsApp, which has no token.
"""

from collections.abc import Mapping

from msgspec import Struct

from plugward.plugins.channels._gateway import Vault
from plugward.plugins.channels._rows import Entry, Row


class Backfill(Struct):
    found: dict[str, set[str]] = {}
    """The channels of each sandbox that was probed without an error."""
    failed: dict[str, str] = {}
    """Why each of the others stays unknown."""

    def applied(self, sandbox: str, row: Row) -> Row:
        if (found := self.found.get(sandbox)) is None:
            return row
        return row.changing(
            {
                name: entry.settled(disabled=entry.disabled) if name in found else None
                for name, entry in _legacy(row).items()
            }
        )

    def reason(self, sandbox: str, entry: Entry) -> str:
        """Why an entry is in doubt."""
        failure = entry.doubt == "legacy" and self.failed.get(sandbox)
        return f"{entry.note}, and {failure}" if failure else entry.note

    async def probe(self, vault: Vault, rows: Mapping[str, Row]) -> None:
        for sandbox, row in rows.items():
            if entries := _legacy(row):
                outcome = await _probe(vault, entries)
                if isinstance(outcome, str):
                    self.failed[sandbox] = outcome
                else:
                    self.found[sandbox] = outcome


async def _probe(vault: Vault, entries: dict[str, Entry]) -> set[str] | str:
    if not vault.gateway.serves_nemoclaw:
        return "this gateway never held NemoClaw's credentials"
    if not await vault.alive():
        return "the credential gateway is not available"
    found = set()
    for channel, entry in entries.items():
        for credential in entry.credentials.values():
            answer = await vault.probe(credential.name)
            if answer == "error":
                return f"the probe of {credential.name} failed"
            if answer == "present":
                found.add(channel)
    return found


def _legacy(row: Row) -> dict[str, Entry]:
    return {name: entry for name, entry in row.channels.items() if entry.doubt == "legacy"}
