"""Telling from the start of a loose transcript which program wrote it, and for which session."""

import re
from collections import deque
from collections.abc import AsyncIterator
from typing import NamedTuple

from plugward._files import Line
from plugward.openclaw import _claude, _codex, _events, _json, _keys
from plugward.openclaw._events import Unreadable
from plugward.openclaw._importer import Dialect, as_openclaw, record_of
from plugward.openclaw._json import Object, as_object, as_text
from plugward.openclaw._sources import Lines, unknown_format
from plugward.sdk import UsageError

_NO_MESSAGE = "has no message of OpenClaw, pi, Claude Code or Codex"
_HEAD_LINES = 1000
_HEAD_CHARACTERS = 32 * 2**20
_ONE_DOCUMENT = "it looks like one JSON document; `jq -c '.[]'` splits an array into lines"
_PLAIN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


class Identity(NamedTuple):
    format: str
    dialect: Dialect
    session_id: str
    kind: str


class Replay(AsyncIterator[Line]):
    """Gives again the lines that were peeked at, so that a pipe can be read too."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._peeked: deque[Line] = deque()

    async def peek(self) -> Line | None:
        if (line := await anext(self._lines, None)) is not None:
            self._peeked.append(line)
        return line

    async def __anext__(self) -> Line:
        return self._peeked.popleft() if self._peeked else await anext(self._lines)


async def read_head(name: str, lines: Replay) -> list[Object]:
    """The records up to the first message. Raises if there is none."""
    records: list[Object] = []
    problem, count, characters, codex = None, 0, 0, False
    while line := await lines.peek():
        if count == _HEAD_LINES or characters >= _HEAD_CHARACTERS:
            break
        count, characters = count + 1, characters + len(line.text)
        try:
            record = record_of(line)
            codex = codex or _codex.is_header(record)
            records.append(record if codex else _events.typed(record))
        except Unreadable as error:
            if problem is None:
                whole = line.text == "{" or line.text.startswith("[")
                problem = _ONE_DOCUMENT if whole else f"line {line.number}: {error}"
            continue
        if _is_message(record, codex):
            return records
    if any(map(_events.is_header, records)):
        return records
    if problem == _ONE_DOCUMENT or (count and not records):
        raise unknown_format(name, f"is not a transcript with one JSON record a line ({problem})")
    if line is not None:
        raise unknown_format(name, f"{_NO_MESSAGE} in its first {count:,} lines")
    # Claude Code leaves many such files: a title, a snapshot, or nothing at all.
    why = f"it {_NO_MESSAGE}" if count else "it is empty"
    raise UsageError(f"skipped: {why}{f' ({problem})' if problem else ''}", code="no_messages")


def identify(head: list[Object]) -> Identity:
    if header := next(filter(_codex.is_header, head), None):
        named, kind = _codex.identify(header)
        return Identity("codex", _codex.Reader().events, _session_id(named, head), kind)
    if _claude.is_message(head[-1]) and not any(map(_events.is_header, head)):
        return Identity("claude-code", _claude.Reader().events, *_identify_claude(head))
    return Identity("openclaw", as_openclaw, *_identify_openclaw(head))


def _is_message(record: Object, codex: bool) -> bool:
    if codex:
        return _codex.is_message(record)
    return "message" in record and (record["type"] == "message" or _claude.is_message(record))


def _identify_openclaw(head: list[Object]) -> tuple[str, str]:
    named = next((record.get("id") for record in head if _events.is_header(record)), None)
    kind = "interactive"
    for record in head:
        for holder in (record, as_object(record.get("data"))):
            for run in filter(None, map(as_text, map(holder.get, ("sessionKey", "runId")))):
                kind = _keys.kind_of(run, {run: {}}) if kind == "interactive" else kind
    return _session_id(named, head), kind


def _identify_claude(head: list[Object]) -> tuple[str, str]:
    first = head[-1]
    if first.get("isSidechain"):  # a subagent's file carries its parent's session id
        agent = as_text(first.get("agentId")) or _json.digest(first)[:8]
        return _session_id(f"{first.get('sessionId')}.{agent}", head), "subagent"
    return _session_id(first.get("sessionId"), head), "interactive"


def _session_id(named: object, head: list[Object]) -> str:
    """It comes from the content, so a file is the same session under any name or path."""
    if isinstance(named, str) and _PLAIN_ID.fullmatch(named):
        return named
    return _json.digest(named or head[-1])
