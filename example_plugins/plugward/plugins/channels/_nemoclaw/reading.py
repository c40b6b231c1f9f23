"""What one of NemoClaw's shapes says about a sandbox, and how the flat shape says it."""

from dataclasses import dataclass, field
from typing import Literal

from plugward.plugins.channels._catalogue import CATALOGUE, find_channel, quoted
from plugward.plugins.channels._inputs import config_keys, is_fingerprint
from plugward.plugins.channels._nemoclaw.document import Node, shown


@dataclass
class Reading:
    states: dict[str, Literal["active", "paused", "disputed"]] = field(default_factory=dict)
    config: dict[str, object] = field(default_factory=dict)
    hashes: dict[str, str] = field(default_factory=dict)
    paused: list[str] = field(default_factory=list)
    """The flat list of pauses, which may stand without a flat list of channels."""
    dropped: list[str] = field(default_factory=list)


def read_flat(row: Node) -> Reading:
    """Bad entries are dropped. A field of the wrong kind is refused: it may hide a pause."""
    reading = Reading()
    configured = _names(row["messagingChannels"], reading)
    paused = reading.paused = _names(row["disabledChannels"], reading)
    reading.states = {name: "paused" if name in paused else "active" for name in configured}
    if row["messagingChannels"].present:
        strays = [name for name in paused if name not in configured]
        reading.dropped += [f"the pause of {name}, which is not configured" for name in strays]

    known = {key for channel in CATALOGUE.values() for key in config_keys(channel)}
    for key, value in _fields(row["messagingChannelConfig"]).items():
        if key in known:
            reading.config[key] = value
        else:
            reading.dropped.append(f"the config key {shown(key)}, which no channel has")

    hashes = _fields(row["providerCredentialHashes"])
    for token in (token for channel in CATALOGUE.values() for token in channel.tokens):
        if is_fingerprint(hash := hashes.get(token.key)):
            reading.hashes[token.key] = str(hash)
        elif hash is not None:
            reading.dropped.append(f"the hash of {token.key}, which is not SHA-256")
    return reading


def _names(node: Node, reading: Reading) -> list[str]:
    names = []
    for item in node.items() if node.present else ():
        if channel := find_channel(item.expect(str)):
            names.append(channel.name)
        else:
            reading.dropped.append(f"{item.path}, as there is no channel {quoted(item.value)}")
    return list(dict.fromkeys(names))


def _fields(node: Node) -> dict[str, object]:
    return node.expect(dict) if node.present else {}
