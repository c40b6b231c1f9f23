"""Allowed decisions, from the hook before a tool to the hook after it: one small file each.

Both hooks run on one machine. Params are left out, since they may hold secrets and the second
event has them again.
"""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from plugward.adapters._arguments import spelling
from plugward.adapters._hooks._event import Event, Json
from plugward.host import Decision
from plugward.sdk import NotFoundError

_KEPT_SECONDS = 7 * 86_400


class Permits:
    """A file's name is CALL.PARAMS.DECISION, since a call's id may be missing, or used twice."""

    def __init__(self, store: str, event: Event) -> None:
        state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
        self._folder, self._event = Path(state, "plugward", event.agent), event
        call = [store, event.session_id, event.tool_use_id or event.tool_name]
        self._call = hashlib.sha256(msgspec.json.encode(call)).hexdigest()

    def prepare(self) -> None:
        """Make the folder, and clear out the permits of calls that the user declined."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    path.unlink()

    def keep(self, decision: Decision) -> None:
        name = f"{self._call}.{self._digest(decision.params)}.{decision.id}.json"
        draft = self._folder / decision.id  # so that a twin's second hook reads no half of it
        draft.write_bytes(msgspec.json.encode(decision.to_json() | {"params": {}}))
        draft.replace(self._folder / name)

    def take(self) -> Decision:
        """The one for these params, if another hook has not changed them; and of equals the
        newest, since an older one may be that of a call that the user declined."""
        digest = self._digest(self._event.tool_input)
        names = os.listdir(self._folder) if self._folder.is_dir() else []  # noqa: PTH208
        own = (name for name in names if name.startswith(self._call))
        for name in sorted(own, key=lambda n: (digest in n, n.split(".")[2:]), reverse=True):
            with suppress(FileNotFoundError):  # a twin has taken it
                kept = msgspec.json.decode((self._folder / name).read_bytes())
                (self._folder / name).unlink()
                return Decision.from_json(kept | {"params": self._event.tool_input})
        raise NotFoundError("this call was never checked; set up the same command for PreToolUse")

    def _digest(self, params: Json) -> str:
        call = spelling([self._event.agent_id, self._event.tool_name, params])
        return hashlib.sha256(call.encode()).hexdigest()[:32]
