"""The records of a Codex rollout, rewritten as OpenClaw's events.

A rollout has what the model saw as `response_item`, and what the screen showed as `event_msg`.
Only the first kind becomes messages, or each would be there twice. Codex gives the role `user` to
its own instructions and context as well.
"""

import re
from contextlib import suppress

from plugward.openclaw import _json
from plugward.openclaw._events import MACHINE, WITHIN_TURN, Unreadable, typed
from plugward.openclaw._json import Object, as_list, as_object, as_text

_TEXTS = ("input_text", "output_text", "text")
_CALLS = ("function_call", "custom_tool_call", "local_shell_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")

# Context for the turn that is under way, which may follow the owner's prompt.
_CONTEXT = re.compile(
    r"\s*(?:# AGENTS\.md instructions|Warning: (?:apply_patch|The maximum number of unified)"
    r"|<(?:environment_context|user_instructions|skill|subagent_notification|turn_aborted"
    r"|recommended_plugins|image_resize_notice|current_time_reminder)[ >])"
)
# Any other element of Codex's own. It may start a turn, as an automation or a hook does.
_ELEMENT = re.compile(r"\s*<(heartbeat|[a-z]+_[a-z_]{1,60})[ >].*</\1>\s*", re.DOTALL)
_IMAGE_LABEL = re.compile(r"<image(?: [^>]*)?>|</image>")
_IDE_REQUEST = "## My request for Codex:"


def is_header(record: Object) -> bool:
    return _enveloped(record).get("type") == "session_meta"


def is_message(record: Object) -> bool:
    item = _item(_enveloped(record))
    return item.get("type") == "message" and item.get("role") in ("user", "assistant")


def identify(header: Object) -> tuple[object, str]:
    """The session's id and kind. A person starts it from a source that is named by a string."""
    meta = as_object(_enveloped(header).get("payload"))
    if isinstance(meta.get("source"), dict) and "custom" not in meta["source"]:
        return meta.get("id"), "subagent"
    return meta.get("id"), "cron" if meta.get("thread_source") == "automation" else "interactive"


class Reader:
    """For the records of one file, in order. They have no links, so it chains the messages."""

    def __init__(self) -> None:
        self._last_id: str | None = None

    def events(self, record: Object) -> list[Object]:
        record = typed(_enveloped(record))
        dated = {"timestamp": record["timestamp"]} if "timestamp" in record else {}
        if (message := _message(_item(record))) is None:
            name = f"codex.{record['type']}"
            return [{"type": "custom", **dated, "customType": name, "data": record}]
        parent_id = self._last_id
        self._last_id = _json.digest(record) if dated else _json.digest(record, parent_id)
        links = {"id": self._last_id, "parentId": parent_id}
        return [{"type": "message", **links, **dated, "message": message}]


def _enveloped(record: Object) -> Object:
    """Early rollouts have their header and their items bare."""
    if "payload" in record:
        return record
    if "record_type" in record:
        return {"type": "state", "payload": record}
    if "type" in record:
        return {"type": "response_item", "payload": record}
    if {"id", "timestamp"} <= record.keys() <= {"id", "timestamp", "instructions", "git"}:
        return {"type": "session_meta", "timestamp": record["timestamp"], "payload": record}
    return record


def _item(record: Object) -> Object:
    return as_object(record.get("payload")) if record.get("type") == "response_item" else {}


def _message(item: Object) -> Object | None:
    match item.get("type"), item.get("role"):
        case "message", "user":
            return _user_message(item)
        case "message", "assistant":
            return {"role": "assistant", "content": _blocks(item.get("content"))}
        case kind, _ if kind in _CALLS:
            return {"role": "assistant", "content": [_tool_call(item)]}
        case kind, _ if kind in _OUTPUTS:
            output = item.get("output")
            content = _blocks(output if isinstance(output, str | list) else _json.dumps(output))
            return {"role": "toolResult", "toolCallId": item.get("call_id"), "content": content}
    return None


def _blocks(content: object) -> list[Object]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not isinstance(content, list) or not all(isinstance(block, dict) for block in content):
        raise Unreadable("the message has no readable content")
    return [
        {"type": "text", "text": block.get("text")} if block.get("type") in _TEXTS else block
        for block in content
    ]


def _tool_call(item: Object) -> Object:
    given = item.get("arguments", item.get("input", item.get("action")))
    with suppress(ValueError):
        given = _json.loads(given) if isinstance(given, str) else given
    return {
        "type": "toolCall",
        "id": item.get("call_id"),
        "name": item.get("name", "shell"),
        "arguments": given if isinstance(given, dict) else {"input": given},
    }


def _user_message(item: Object) -> Object:
    blocks = _blocks(item.get("content"))
    # Newer rollouts say of each block where it came from. In older ones only its text does.
    notes = as_object(item.get("internal_chat_message_metadata_passthrough"))
    kinds = dict(enumerate(as_list(notes.get("content_item_kinds"))))
    own, context, within_turn = [], [], True
    for number, block in enumerate(blocks):
        text = as_text(block.get("text")) or ""
        if not _is_typed(text, as_text(kinds.get(number)) or "unknown"):
            context.append(text)
            within_turn = within_turn and bool(_CONTEXT.match(text))
        elif _IDE_REQUEST in text:  # the last one, since an open file may quote it
            selection, _, request = text.rpartition(_IDE_REQUEST)
            context.append(selection)
            own.append({**block, "text": request.strip()})
        else:
            own.append(block)
    if context and not own:
        provenance = WITHIN_TURN if within_turn else MACHINE
        return {"role": "user", "content": blocks, "provenance": provenance}
    return {"role": "user", "content": own, **({"context": context} if context else {})}


def _is_typed(text: str, kind: str) -> bool:
    if _IMAGE_LABEL.fullmatch(text) or _CONTEXT.match(text) or _ELEMENT.fullmatch(text):
        return False
    return kind in ("unknown", "user.text", "user.image", "user.audio")
