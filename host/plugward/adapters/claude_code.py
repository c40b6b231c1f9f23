"""Claude Code's tool hooks: from an event to its reply. Each event comes in a new process."""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from plugward.adapters._arguments import Arguments
from plugward.adapters._checker import DEFAULT_WAIT, Caller, Checker, Resolver
from plugward.adapters._running import Failed, as_json, as_text
from plugward.host import Decision, Host
from plugward.sdk import InvalidValueError, NotFoundError
from plugward.sdk.text import decode

__all__ = ["MAX_EVENT_BYTES", "Event", "answer", "blocked"]

Json = dict[str, Any]

MAX_EVENT_BYTES = 64 * 2**20
_PERMIT_SECONDS = 7 * 86_400
# Claude Code ignores a replacement that does not fit the tool's schema, in which these are enums.
_TAGS = frozenset(("type", "mode", "status", "media_type", "operation"))
_BODIES = frozenset(("stdout", "content", "text", "result"))
# Where it has saved a long output, which it would show in place of ours.
_SAVED_COPY = frozenset(("persistedOutputPath", "persistedOutputSize"))


class Event(Struct, frozen=True):
    hook_event_name: Literal["PreToolUse", "PostToolUse", "PostToolUseFailure"]
    session_id: str
    tool_name: str
    tool_input: dict[str, Any]
    tool_use_id: str
    agent_id: str | None = None
    tool_response: Any = None
    error: str | None = None
    is_interrupt: bool = False

    @classmethod
    def parse(cls, data: bytes) -> "Event":
        if len(data) > MAX_EVENT_BYTES:
            raise InvalidValueError(f"the event is over the limit of {MAX_EVENT_BYTES:,} bytes")
        try:
            # msgspec's parser refuses half a surrogate pair, which JavaScript makes when it cuts
            # text. Such an output must still reach the after-hooks.
            return msgspec.convert(json.loads(decode(data, "the event")), cls)
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            raise InvalidValueError(f"standard input is not a tool event: {error}") from None

    def caller(
        self, session_key: str | None, principal: str | None, attrs: Json | None = None
    ) -> Caller | None:
        key = self.session_id if session_key is None else session_key
        if not key.strip():
            return None
        if self.agent_id:
            return Caller(f"{key}:{self.agent_id}", principal, parent=key, attrs=attrs)
        return Caller(key, principal, attrs=attrs)


async def answer(
    host: Host,
    event: Event,
    caller: Resolver[Event],
    *,
    store: str,
    wait: float = DEFAULT_WAIT,
) -> Json:
    """The reply to print. Allowed calls are kept beside `store`, for the event after the tool."""
    checker = Checker[Event](host, caller, "--session or session_id is blank", wait=wait)
    permits = Permits(store)
    try:
        if event.hook_event_name == "PreToolUse":
            return await _before(checker, event, permits)
        return await _after(checker, event, permits)
    except Failed as failure:
        return blocked(event, failure.message)


async def _before(checker: Checker[Event], event: Event, permits: "Permits") -> Json:
    permits.prepare()  # first, so that a folder we cannot write to costs no budget
    caller, arguments = await checker.identify(event), Arguments(event.tool_input)
    decision = await checker.admit(caller, event.tool_name, arguments)
    permits.keep(event, decision)
    # No `permissionDecision`: "allow" would skip the user's own prompts.
    params = arguments.for_tool
    told = {"additionalContext": decision.notice} if decision.notice else {}
    return {} if params == event.tool_input else _specific(event, updatedInput=params, **told)


async def _after(checker: Checker[Event], event: Event, permits: "Permits") -> Json:
    running, output = checker.running(permits.take(event)), event.tool_response
    if event.hook_event_name == "PostToolUseFailure":
        await (
            running.cancel()
            if event.is_interrupt
            else running.fail(event.error or "the tool failed")
        )
        return {}
    if isinstance(output, dict) and output.get("isError") is True:
        running.error = as_text(output)
    if (vetted := await running.finish(output, tell=False)) is output:
        return {}
    vetted = as_json(vetted)
    if not _same_shape(vetted, output) and not event.tool_name.startswith("mcp__"):
        vetted = _in_shape_of(output, as_text(vetted))
    elif isinstance(vetted, dict):
        vetted = {key: part for key, part in vetted.items() if key not in _SAVED_COPY}
    return _specific(event, updatedToolOutput=vetted)


def blocked(event: Event, reason: str) -> Json:
    """Stop the tool or, if it has run, keep its output from the model."""
    if event.hook_event_name == "PreToolUse":
        return _specific(event, permissionDecision="deny", permissionDecisionReason=reason)
    if event.hook_event_name == "PostToolUseFailure":
        return _specific(event, additionalContext=reason)
    output = _in_shape_of(event.tool_response, reason)
    return {"decision": "block", "reason": reason} | _specific(event, updatedToolOutput=output)


def _specific(event: Event, **fields: object) -> Json:
    return {"hookSpecificOutput": {"hookEventName": event.hook_event_name, **fields}}


def _same_shape(new: object, old: object) -> bool:
    if isinstance(new, dict) and isinstance(old, dict):
        return old.keys() - _SAVED_COPY <= new.keys()
    return type(new) is type(old)


def _in_shape_of(output: Any, text: str) -> Any:
    """`output` with `text` in place of its body, and its other strings blanked."""
    slots: list[tuple[int, Any, Any]] = []

    def blank(parent: Any, key: Any) -> None:
        value = parent[key]
        if isinstance(value, str) and key not in _TAGS:
            slots.append((len(value), parent, key))
            parent[key] = ""
        elif isinstance(value, dict):
            parent[key] = kept = {k: v for k, v in value.items() if k not in _SAVED_COPY}
            for name in kept:
                blank(kept, name)
        elif isinstance(value, list):
            parent[key] = items = list(value)
            for index in range(len(items)):
                blank(items, index)

    holder = [output]
    blank(holder, 0)
    if slots:
        _, parent, key = max(slots, key=lambda slot: (slot[2] in _BODIES, slot[0]))
        parent[key] = text
    return holder[0]


class Permits:
    """Allowed decisions, from the hook before a tool to the hook after it: one small file each.

    Both hooks run on one machine. Params are left out, since they may hold secrets and the second
    event has them again.
    """

    def __init__(self, store: str) -> None:
        state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
        self._folder, self._store = Path(state, "plugward", "claude-code"), store

    def prepare(self) -> None:
        """Make the folder, and clear out the permits of calls that the user declined."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for path in self._folder.glob("*.json"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - _PERMIT_SECONDS:
                    path.unlink()

    def keep(self, event: Event, decision: Decision) -> None:
        self._path(event).write_bytes(msgspec.json.encode(decision.to_json() | {"params": {}}))

    def take(self, event: Event) -> Decision:
        path = self._path(event)
        try:
            kept = msgspec.json.decode(path.read_bytes())
        except FileNotFoundError:
            raise NotFoundError(
                "this call was never checked; set up the same command for PreToolUse"
            ) from None
        path.unlink(missing_ok=True)
        return Decision.from_json(kept | {"params": event.tool_input})

    def _path(self, event: Event) -> Path:
        call = msgspec.json.encode([self._store, event.session_id, event.tool_use_id])
        return self._folder / f"{hashlib.sha256(call).hexdigest()}.json"
