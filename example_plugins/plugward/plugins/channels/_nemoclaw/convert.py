"""From NemoClaw's rows and session, in any generation, to rows of the registry."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from msgspec.structs import replace

from plugward.plugins.channels._catalogue import CATALOGUE, Channel
from plugward.plugins.channels._errors import ChannelError
from plugward.plugins.channels._inputs import cleaned_config, config_keys, sandbox_named
from plugward.plugins.channels._nemoclaw.document import InvalidFile, Node
from plugward.plugins.channels._nemoclaw.plan import read_plan
from plugward.plugins.channels._nemoclaw.reading import Reading, read_flat
from plugward.plugins.channels._rows import Entry, Row, imported_credentials, unknown_row

Source: TypeAlias = Literal["flat", "plan", "flat+plan", "session", "legacy", "unreadable"]


@dataclass
class Conversion:
    rows: dict[str, Row] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    refusals: list[str] = field(default_factory=list)
    """What could not be trusted. Nothing in `rows` rests on it."""
    warnings: list[str] = field(default_factory=list)

    def add_registry(self, registry: Node) -> None:
        sandboxes = registry["sandboxes"]
        for name in sorted(sandboxes.expect(dict)):
            if self._is_name(name, sandboxes[name]):
                self.rows[name], self.sources[name] = self._convert(name, sandboxes[name], False)

    def add_session(self, session: Node, *, alone: bool) -> None:
        """A session only fills a gap, such as the one left by a rebuild that was cut short."""
        session["version"].must_be(1)
        if not session["sandboxName"].present:
            self.warnings.append(f"{session.file} names no sandbox, so it was not used")
            return
        name = session["sandboxName"].expect(str)
        if not self._is_name(name, session["sandboxName"]):
            return
        row, source = self._convert(name, session, True)
        known = self.sources.get(name, "legacy") != "legacy"
        says_something = source not in ("legacy", "unreadable")
        if known or (session["status"].value == "complete" and not alone):
            if says_something and not agree(row, self.rows.get(name)):
                self.warnings.append(
                    f"{session.file} is out of date about {name}, and was not used"
                )
        elif says_something or name not in self.rows:
            self.rows[name], self.sources[name] = row, "session" if says_something else source

    def _is_name(self, name: str, node: Node) -> bool:
        try:
            sandbox_named(name)
        except ChannelError as error:
            self.refusals.append(f"{node.place}: {error}")
            return False
        return True

    def _convert(self, name: str, node: Node, is_session: bool) -> tuple[Row, Source]:
        flat = None
        try:
            if not is_session and node["name"].present:
                node["name"].must_be(name)
            fields = read_flat(node)
            flat = fields if node["messagingChannels"].present else None
            plan = _plan(name, node, is_session)
        except InvalidFile as error:
            self.refusals.append(str(error))
            if flat is None:
                return unknown_row(name, "unreadable", str(error)), "unreadable"
            plan = None
        if flat is None and plan is None:
            return _legacy(name, fields.paused), "legacy"
        if flat is None and plan is not None:  # flat fields beside a plan, but no flat list
            flat = fields
            flat.states = {c: "paused" if c in flat.paused else s for c, s in plan.states.items()}
            source: Source = "plan"
        else:
            source = "flat+plan" if plan else "flat"
        row, dropped = _merge(name, [reading for reading in (flat, plan) if reading])
        self.warnings += [f"{node.place}: dropped {what}" for what in dropped]
        return row, source


def agree(one: Row, other: Row | None) -> bool:
    """Whether two rows have the same channels, in the same states, with the same config."""

    def facts(row: Row) -> dict[str, object]:
        return {name: (entry.state, entry.config) for name, entry in row.channels.items()}

    return other is not None and facts(one) == facts(other)


def _plan(sandbox: str, node: Node, is_session: bool) -> Reading | None:
    holder = node["messagingPlan" if is_session else "messaging"]
    if not holder.present:
        return None
    if not is_session:
        holder["schemaVersion"].must_be(1)
    return read_plan(holder if is_session else holder["plan"], sandbox, node["agent"].value)


def _legacy(sandbox: str, paused: list[str]) -> Row:
    """A pause that the row does record must survive the backfill."""
    row = unknown_row(sandbox, "legacy", "NemoClaw did not record its channels")
    return row.changing({name: replace(row.channels[name], disabled=True) for name in paused})


def _merge(sandbox: str, readings: list[Reading]) -> tuple[Row, list[str]]:
    """The first reading's config wins. Where the readings differ, the channel is disputed."""
    entries = {}
    dropped = [what for reading in readings for what in reading.dropped]
    for name, channel in CATALOGUE.items():
        if any(name in reading.states for reading in readings):
            config: dict[str, str] = {}
            for reading in reversed(readings):
                cleaned, bad = cleaned_config(channel, reading.config)
                config |= cleaned
                dropped += bad
            entries[name] = _entry(sandbox, channel, readings, config)
        elif any(key in reading.config for reading in readings for key in config_keys(channel)):
            dropped.append(f"the config of {name}, which is not configured")
    return Row(entries), dropped


def _entry(
    sandbox: str, channel: Channel, readings: list[Reading], config: dict[str, str]
) -> Entry:
    states = [reading.states.get(channel.name, "unconfigured") for reading in readings]
    note = ""
    if "disputed" in states:
        note = "NemoClaw's plan says that it is active and not configured"
    elif len(set(states)) > 1:
        note = f"NemoClaw's flat fields say {states[0]}, and its plan says {states[1]}"
    hashes = {}
    for token in channel.tokens:
        claimed = {reading.hashes[token.key] for reading in readings if token.key in reading.hashes}
        if len(claimed) > 1:  # with no hash, the entry conflicts with both tokens
            note = note or f"NemoClaw's flat fields and its plan differ about {token.key}"
        elif claimed:
            hashes[token.key] = claimed.pop()
    disabled = "active" not in states and "disputed" not in states
    if not disabled and (lost := _lost_list(channel, readings, config)):
        note = note or f"its {lost} could not be read, and without it anyone is allowed"
    return Entry(
        disabled=disabled,
        config=config,
        credentials=imported_credentials(sandbox, channel, hashes),
        doubt="disputed" if note else None,
        note=note,
    )


def _lost_list(channel: Channel, readings: list[Reading], config: dict[str, str]) -> str | None:
    """The key of an allowlist that NemoClaw had, and that was dropped."""
    for option in channel.options:
        given = (r.config.get(key) for r in readings for key in (option.key, *option.aliases))
        was_set = any(str(value or "").replace(",", "").strip() for value in given)
        if option.is_list and was_set and option.key not in config:
            return option.key
    return None
