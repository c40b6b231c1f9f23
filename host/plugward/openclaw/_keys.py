"""What a session's key and its entry say about its agent, its parent and its kind."""

import re
from collections.abc import Iterator, Mapping

from plugward.openclaw._json import OURS, Object, as_object, as_text

MAIN = "main"
AGENT_ID = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
DREAMING = "dreaming-narrative-"

_MAX_ANCESTORS = 64
_BARE = ("global", "unknown")
# The ids in a key whose case OpenClaw keeps.
_OPAQUE = re.compile(
    r"(?:\A|:)signal:group:(?P<group>[^:]+)"
    r"|\A(?:agent:[^:]*:)?matrix:(?:channel|group):(?P<room>.+?)(?::thread:(?P<thread>[^:]+))?\Z",
    re.IGNORECASE,
)


def split(key: str) -> tuple[str | None, str]:
    """The agent, if the key names one, and the rest of the key."""
    match key.split(":", 2):
        case ["agent", agent, rest]:
            return agent, rest
    return None, key


def folder_of(key: str) -> str:
    """The agent's id as OpenClaw normalises it, which is safe as the name of a folder."""
    given = (split(key.strip().lower())[0] or "").strip()
    mended = re.sub(r"[^a-z0-9_-]+", "-", given).strip("-")[:64]
    return next(filter(AGENT_ID.fullmatch, (given, mended, MAIN)))


def qualified(key: str, agent: str) -> str:
    """Each agent may have a bare key such as `global`, and here they all share one store."""
    return key if agent == MAIN or split(key)[0] is not None else f"agent:{agent}:{key}"


def unqualified(key: str) -> str:
    """The way back, for the keys that OpenClaw keeps bare."""
    agent, rest = split(key)
    return rest if rest in _BARE and agent == folder_of(key) != MAIN else key


def canonical(key: str) -> str:
    """What OpenClaw turns the key into, with its default settings."""
    key, folded, end = key.strip(), "", 0
    for match in _OPAQUE.finditer(key):
        for name in filter(match.group, match.groupdict()):
            folded += key[end : match.start(name)].lower() + match[name]
            end = match.end(name)
    folded += key[end:].lower()
    return folded if folded in _BARE or folded.startswith("agent:") else f"agent:{MAIN}:{folded}"


def parent_of(entry: Object) -> str | None:
    ours = as_object(entry.get(OURS)).get("parent")
    named = (ours, entry.get("spawnedBy"), entry.get("parentSessionKey"))
    return next(filter(None, map(as_text, named)), None)


def ancestors(key: str, entries: Mapping[str, Object]) -> Iterator[str]:
    """Nearest first. The last one may be missing from `entries`."""
    seen = {key}
    while (parent := parent_of(entries.get(key, {}))) and parent not in seen:
        if len(seen) > _MAX_ANCESTORS:
            return
        yield parent
        seen.add(key := parent)


def kind_of(key: str, entries: Mapping[str, Object]) -> str:
    """The session's kind, by the first of these tests that holds."""
    entry, rest = entries[key], split(key)[1].lower()
    if any(split(name)[1].lower().startswith("cron:") for name in (key, *ancestors(key, entries))):
        return "cron"
    if as_text(entry.get("heartbeatIsolatedBaseSessionKey")):
        return "heartbeat"
    owned = (entry.get(name) for name in ("acp", "pluginOwnerId", "hookExternalContentSource"))
    if rest.startswith(("acp:", "hook:")) or any(value not in (None, "") for value in owned):
        return "external"
    if as_text(entry.get("spawnedBy")) or ":subagent:" in f":{rest}" or rest.startswith(DREAMING):
        return "subagent"
    return "interactive"
