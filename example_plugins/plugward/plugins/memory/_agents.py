"""Whose a session is, and whether its messages may become memory."""

import re
from collections.abc import AsyncIterator
from contextlib import suppress

from plugward.sdk import SessionInfo, Transcripts, UsageError

_MAX_ID_BYTES = 64
_PAGE = 256
_KEY = re.compile(r"agent:([^:]+):(.*)", re.DOTALL)


def check_agent(agent: str) -> str:
    usable = isinstance(agent, str) and agent.strip() and agent.isprintable() and ":" not in agent
    if not usable or len(agent.encode()) > _MAX_ID_BYTES:
        raise UsageError(
            f"the agent id {agent!r} must be 1 to {_MAX_ID_BYTES} bytes of text, with no colon"
        )
    return agent


def agent_of(session_key: str) -> str:
    """Other keys have no agent: a shared default would pool the memory of unrelated users."""
    if not (match := _KEY.fullmatch(session_key)):
        raise UsageError(
            f"the session {session_key!r} has no memory, since its key is not agent:<id>:<name>",
            code="no_agent",
        )
    return check_agent(match[1])


async def survey(transcripts: Transcripts) -> AsyncIterator[tuple[str | None, str]]:
    """Each agent with the key of its first session, and `None` with each key that has no agent."""
    after = last = None
    while page := await transcripts.sessions(after=after, limit=_PAGE):
        for session in page:
            agent = None
            with suppress(UsageError):
                agent = agent_of(session.key)
            if agent is None or agent != last:
                yield agent, session.key
            last = agent
        after = page[-1].key if last is None else f"agent:{last};"  # past all its other sessions


def slug(agent: str) -> str:
    """The id as one part of a key or path, distinct even on a disk that ignores case."""
    return re.sub(r"[^a-z0-9_-]+", lambda run: "%" + run[0].encode().hex("%"), agent)


def kind_by_key(session_key: str) -> str:
    match = _KEY.fullmatch(session_key)
    parts = (match[2] if match else session_key).lower().split(":")
    if parts[0] == "cron":
        return "cron"
    if parts[-1] == "heartbeat":
        return "heartbeat"
    if "subagent" in parts or parts[0].startswith("dreaming-narrative-"):
        return "subagent"
    return "external" if parts[0] in ("acp", "hook") else "interactive"


async def exclusion(transcripts: Transcripts, session: SessionInfo) -> str | None:
    """Why the session is left out, unless it and all its ancestors are interactive."""
    visited = set()
    while session.key not in visited:
        visited.add(session.key)
        for kind in (session.kind, kind_by_key(session.key)):
            if kind != "interactive":
                return kind
        if session.parent is None:
            return None
        if (parent := await transcripts.session(session.parent)) is None:
            break
        session = parent
    return "orphan"
