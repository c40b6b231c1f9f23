"""A forked conversation has read all that its parent had, so it must share the parent's state.

No event of Claude Code's names the parent. The messages that it copies into the new transcript do.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

import anyio

from plugward.adapters._hooks._event import Event
from plugward.host import Host

_MAX_BYTES = 64 * 2**20
_PATIENCE = 1.0  # seconds. It writes its transcript a moment later than it calls a tool.
# A copied message names its session. The summary of a compacted one names its transcript.
_SESSION = re.compile(rb'[sS]essionId": ?"([\w-]{1,128})"|/([0-9a-f-]{36})\.jsonl')


async def adopt(host: Host, event: Event) -> None:
    """Make a new session the child of the one that it was forked from, if there is one."""
    if not event.transcript_path or await host.sessions.get(event.session_id) is not None:
        return
    text = b""
    with anyio.move_on_after(_PATIENCE):
        while b'"uuid"' not in (text := _end_of(Path(event.transcript_path))):  # noqa: ASYNC110
            await anyio.sleep(0.02)
    named = ((found[0] or found[1]).decode() for found in reversed(_SESSION.findall(text)))
    for key in dict.fromkeys(named):
        if key != event.session_id and await host.sessions.get(key) is not None:
            await host.sessions.upsert(event.session_id, parent=key)
            return


def _end_of(transcript: Path) -> bytes:
    with suppress(FileNotFoundError), transcript.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_BYTES))
        return file.read()
    return b""
