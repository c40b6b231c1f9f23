"""Claude Code's records, rewritten as OpenClaw's events.

Claude Code gives the role `user` to whatever it feeds the model: tool output, slash commands,
reminders, summaries and the prompts of subagents. Here each gets its true role or provenance.
"""

import re

from plugward.openclaw._blocks import as_tool_call, is_tool_output, tool_results
from plugward.openclaw._events import (
    MACHINE,
    WITHIN_TURN,
    Unreadable,
    refuse_stray_message,
    typed,
)
from plugward.openclaw._json import Object, as_list, as_object, as_text

_OUTPUT = re.compile(r"<(?:local-command|bash)-std(?:out|err)>")
_WRAPPER = re.compile(
    r"<(?:command-(?:name|message|args|contents)|local-command-caveat|bash-input"
    r"|task-notification|teammate-message|[a-z-]{1,40}-hook)[ >]"
    r"|\A\s*(?:Caveat: The messages below|\[Request interrupted by user"
    r"|This session is being continued from a previous conversation)"
)
_COMMAND = re.compile(
    r"\s*(?:<command-message>[^<]*</command-message>\s*)?<command-name>(?P<name>[^<]*)</command-name>"
    r"\s*(?:<command-message>[^<]*</command-message>\s*)?"
    r"(?:<command-args>(?P<arguments>.*)</command-args>\s*)?",
    re.DOTALL,
)
_CONTEXT_TAGS = r"(?:system-reminder|ide_[a-z_]{1,40})"
_CONTEXT_START = re.compile(f"<{_CONTEXT_TAGS}>")
_CONTEXT_END = re.compile(f"</?{_CONTEXT_TAGS}>")
_MACHINE_FLAGS = ("isMeta", "isCompactSummary", "isVisibleInTranscriptOnly", "isSynthetic")


def is_message(record: Object) -> bool:
    return record.get("type") in ("user", "assistant")


class Reader:
    """For the records of one file, in order."""

    def __init__(self) -> None:
        self._prompt: Object | None = None
        """The last message, if it was a prompt or belonged to one."""

    def events(self, record: Object) -> list[Object]:
        """One event, or one for each result if the record holds the output of several tools."""
        record = _unqueued(typed(record))
        links = {"id": record.get("uuid"), "parentId": record.get("parentUuid")}
        if not is_message(record):
            refuse_stray_message(record)
            if record["type"] == "system":  # such as the output of a local command
                self._prompt = None
            dated = {"timestamp": record["timestamp"]} if "timestamp" in record else {}
            name = f"claude-code.{record['type']}"
            linked = links if links["id"] else {}
            return [{"type": "custom", **linked, **dated, "customType": name, "data": record}]

        prompt, self._prompt = self._prompt, None
        body = as_object(record.get("message"))
        content = body.get("content")
        blocks = [block for block in as_list(content) if isinstance(block, dict)]
        if not (isinstance(content, str) or blocks or content == []):
            raise Unreadable("the message has no readable content")
        rest = {k: v for k, v in record.items() if k not in ("uuid", "parentUuid", "message")}
        event = {**rest, "type": "message", **links}
        if isinstance(content, str):
            blocks = [{"type": "text", "text": content}]
        if record["type"] == "assistant":
            return [{**event, "message": _assistant_message(record, body, blocks)}]
        if any(map(is_tool_output, blocks)):
            return _tool_results(event, blocks)
        message = _user_message(record, body, blocks, prompt)
        if message["role"] == "user" and message.get("provenance") in (None, WITHIN_TURN):
            self._prompt = message
        return [{**event, "message": message}]


def _unqueued(record: Object) -> Object:
    """A prompt that came while a tool ran is saved only as an attachment. This is its message."""
    queued = as_object(record.get("attachment"))
    if (queued.get("type"), queued.get("commandMode", "prompt")) != ("queued_command", "prompt"):
        return record
    rest = {name: value for name, value in record.items() if name != "attachment"}
    source = {name: queued[name] for name in ("origin", *_MACHINE_FLAGS) if queued.get(name)}
    return {**rest, **source, "type": "user", "message": {"content": queued.get("prompt")}}


def _assistant_message(record: Object, body: Object, blocks: list[Object]) -> Object:
    message = {**body, "role": "assistant", "content": list(map(as_tool_call, blocks))}
    if body.get("model") == "<synthetic>" or record.get("isApiErrorMessage"):
        return {**message, "provenance": MACHINE}
    return message


def _tool_results(event: Object, blocks: list[Object]) -> list[Object]:
    bodies = tool_results(blocks)
    results, parent_id = [], event["parentId"]
    for number, body in enumerate(bodies, 1):
        # The last keeps the record's id, since the next record names that as its parent.
        id = event["id"] if number == len(bodies) or not event["id"] else f"{event['id']}-{number}"
        results.append({**event, "id": id, "parentId": parent_id, "message": body})
        parent_id = id
    return results


def _user_message(
    record: Object, body: Object, blocks: list[Object], prompt: Object | None
) -> Object:
    texts = [text for block in blocks if (text := as_text(block.get("text")))]
    message = {**body, "role": "user", "content": blocks}
    if "toolUseResult" in record or any(map(_OUTPUT.search, texts)):
        return {**message, "role": "toolResult"}
    if record.get("isSidechain"):
        return {**message, "provenance": {"kind": "inter_session"}}
    if as_object(record.get("origin")).get("kind") not in (None, "human"):
        return {**message, "provenance": MACHINE}
    expands = record.get("isMeta") and not any(map(_WRAPPER.search, texts))
    if expands and prompt and "command" in prompt:
        # Only its expansion shows that a bare command was a prompt, as /clear or /cost is not.
        name = [{"type": "text", "text": prompt["command"]}]
        return {**message, "content": name, "context": texts}
    if record.get("sourceToolUseID") or (expands and prompt):
        return {**message, "provenance": WITHIN_TURN}  # such as a skill's or a command's text
    if any(record.get(flag) for flag in _MACHINE_FLAGS):
        return {**message, "provenance": MACHINE}

    own, context = [], []
    for block in blocks:
        text, added = _without_context(as_text(block.get("text")) or "")
        if added:
            context.append(added)
        if command := _COMMAND.fullmatch(text):
            if not (arguments := as_text(command["arguments"])):
                return {**message, "provenance": WITHIN_TURN, "command": command["name"].strip()}
            own.append({**block, "text": f"{command['name'].strip()} {arguments.strip()}"})
        elif _WRAPPER.search(text):
            return {**message, "provenance": MACHINE}
        elif text or not added:
            own.append({**block, "text": text} if added else block)
    if context and not own:
        return {**message, "provenance": MACHINE}
    return {**message, "content": own, **({"context": context} if context else {})}


def _without_context(text: str) -> tuple[str, str]:
    """Split what a person typed from what was wrapped into it.

    The cut runs to the last closing tag, because the wrapped text may quote one.
    """
    if (start := _CONTEXT_START.search(text)) is None:
        return text, ""
    *_, last = _CONTEXT_END.finditer(text, start.start())
    end = last.end() if last[0].startswith("</") else len(text)
    typed = (text[: start.start()].strip(), text[end:].strip())
    return "\n".join(filter(None, typed)), text[start.start() : end]
