"""The one record that says what a sandbox has. Everything else is derived from it.

A pause, config and credentials are parts of a channel's entry, so none can outlive the channel.
"""

from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from plugward.plugins.channels._catalogue import CATALOGUE, Channel

MAX_SANDBOXES = 10_000

State: TypeAlias = Literal["active", "paused", "disputed", "unknown", "unconfigured"]


class Credential(Struct, frozen=True, omit_defaults=True):
    name: str
    """What the gateway holds it under."""
    hash: str | None = None
    imported: bool = False
    """Whether NemoClaw, and not this plugin, put it there."""


class Entry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    disabled: bool = False
    config: dict[str, str] = {}
    credentials: dict[str, Credential] = {}
    doubt: Literal["legacy", "unreadable", "disputed"] | None = None
    """Left by an import. Only a `legacy` entry can be settled by probing the gateway."""
    note: str = ""
    """The reason for the doubt."""

    def settled(self, *, disabled: bool) -> "Entry":
        return replace(self, disabled=disabled, doubt=None, note="")

    @property
    def state(self) -> State:
        if self.doubt:
            return "disputed" if self.doubt == "disputed" else "unknown"
        return "paused" if self.disabled else "active"

    @property
    def holds_claim(self) -> bool:
        return not self.disabled and self.state != "unknown"

    @property
    def hashes(self) -> dict[str, str | None]:
        return {key: credential.hash for key, credential in self.credentials.items()}


class Row(Struct, frozen=True):
    channels: dict[str, Entry] = {}

    def state(self, channel: str) -> State:
        return self.channels[channel].state if channel in self.channels else "unconfigured"

    def having(self, state: State) -> list[str]:
        return [name for name, entry in self.channels.items() if entry.state == state]

    def changing(self, changes: dict[str, Entry | None]) -> "Row":
        """The row with these entries replaced. `None` takes one out."""
        merged = sorted({**self.channels, **changes}.items())
        return Row({name: entry for name, entry in merged if entry is not None})

    @property
    def credential_names(self) -> set[str]:
        return {c.name for entry in self.channels.values() for c in entry.credentials.values()}

    @property
    def allowed_hosts(self) -> list[str]:
        return sorted({host for name in self.having("active") for host in CATALOGUE[name].hosts})


def imported_credentials(
    sandbox: str, channel: Channel, hashes: dict[str, str]
) -> dict[str, Credential]:
    return {
        token.key: Credential(sandbox + token.suffix, hashes.get(token.key), imported=True)
        for token in channel.tokens
    }


def unknown_row(sandbox: str, doubt: Literal["legacy", "unreadable"], note: str) -> Row:
    return Row(
        {
            name: Entry(credentials=imported_credentials(sandbox, c, {}), doubt=doubt, note=note)
            for name, c in CATALOGUE.items()
        }
    )
