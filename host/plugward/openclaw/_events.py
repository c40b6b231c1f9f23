"""Between the events of an OpenClaw or pi transcript and Plugward's messages."""

import re
from datetime import datetime

from plugward.host import SourceEvent
from plugward.openclaw import _json
from plugward.openclaw._blocks import is_tool_output
from plugward.openclaw._json import OURS, Object, as_list, as_object, as_text
from plugward.openclaw._revisions import unrevised
from plugward.sdk import Message, UsageError

MACHINE = {"kind": "internal_system"}
"""The provenance of what a runtime says under a person's role, or the model's."""
WITHIN_TURN = {**MACHINE, "within_turn": True}
"""The same, where it only adds to the turn that is under way."""

FILLER = {"filler": True}
"""Under `OURS`, on an event that an export made up."""

_MACHINE_KINDS = ("internal_system", "inter_session")
_MACHINE_TEXT = re.compile(
    r"""\s*(?:\[[A-Z][a-z]{2}\ \d{4}-\d\d-\d\d\ [^\]\n]{0,64}\]\s*)?
    (?: System(?:\ \(untrusted\))?:\ \[
      | \[cron:
      | \[OpenClaw\ (?:heartbeat|exec\ completion\]|cron\ wake\]|session\ event\])
      | \[(?:Subagent\ (?:Context|Task)|Inter-session\ message)\]
      | Read\ HEARTBEAT\.md\ if\ it\ exists
      | Follow\ the\ heartbeat\ monitor\ scratch\ context
      | Pre-compaction\ memory\ flush
      | A\ new\ session\ was\ started\ via\ /new\ or\ /reset
      | (?i:exec\ finished)(?::|\ ?\()
      | (?i:exec\ (?:completed|failed)\ \([\w-]{1,64},\ (?:code\ -?\d+|signal\ [^)]{1,64})\))
        (?:\s*\Z|\ ::)
    )""",
    re.VERBOSE,
)
_CHAT_ROLES = ("user", "assistant")
_MAX_NAME = 256

UNTYPED = "the line is not an object with a type"


class Unreadable(Exception):
    """A line that gives no message. The text says why, and quotes nothing from the line."""


def typed(record: Object) -> Object:
    if not isinstance(record.get("type"), str):
        raise Unreadable(UNTYPED)
    return record


def role_of(event: Object) -> str | None:
    body = as_object(event.get("message")) if event.get("type") == "message" else {}
    role = as_text(body.get("role"))
    if role == "user" and any(map(is_tool_output, as_list(body.get("content")))):
        return "toolResult"
    return "custom" if role == "hookMessage" else role


def refuse_stray_message(record: Object) -> None:
    """For a record of another type, which would otherwise pass as an event of no importance."""
    if as_object(record.get("message")).get("role") in _CHAT_ROLES:
        raise Unreadable("the record holds a message, under a type that this format lacks")


def is_human(event: Object) -> bool:
    """Whether a person wrote it. OpenClaw also speaks as the user, to start a turn of its own."""
    if role_of(event) != "user":
        return False
    body = event["message"]
    if as_object(body.get("provenance")).get("kind") in _MACHINE_KINDS:
        return False
    content = body.get("content")
    texts = [content, *(as_object(block).get("text") for block in as_list(content))]
    return not any(isinstance(text, str) and _MACHINE_TEXT.match(text) for text in texts)


def flagged(event: Object, name: str, value: bool) -> Object:
    """The event with one of OpenClaw's flags as given, so that an export says what was decided."""
    body = as_object(event.get("message"))
    flags = as_object(body.get("__openclaw"))
    if not body or (flags.get(name) is True) == value:
        return event
    return {**event, "message": {**body, "__openclaw": {**flags, name: value}}}


def time_of(event: Object) -> datetime | None:
    return _json.time_of(*_stated_times(event))


def states_time(event: Object) -> bool:
    return any(_stated_times(event))


def _stated_times(event: Object) -> list[object]:
    """The most exact comes first."""
    holders = event.get(OURS), event.get("message"), event
    return [as_object(holder).get("timestamp") for holder in holders]


def marks(event: Object, session_id: str, position: int) -> tuple[str, ...]:
    """An event is known by its content wherever it has moved, or by its place if it was edited.

    An id alone will not do, as real files repeat them. Without one, content alone will not do.
    """
    place = f"{_json.digest(session_id)[:12]}/{position:09d}/"
    if as_text(event.get("id")) is None:
        return (place + _json.digest(event),)
    content = _json.digest(session_id, event)
    if event.get("timestamp") is None:
        return (content,)
    return content, place + _json.digest(event["id"], event["timestamp"])


def incoming(
    event: Object, session_id: str, marks: tuple[str, ...], undated: datetime
) -> SourceEvent:
    """Raises `Unreadable` for a message that cannot be stored as one."""
    message = _message(event, session_id, undated)
    if message is not None and message.content is event["message"]["content"]:
        event = {**event, "message": {**event["message"], "content": None}}  # store it once
    try:
        text = _json.dumps(event)
        return SourceEvent(session_id=session_id, message=message, text=text, marks=marks)
    except UsageError as error:
        problem = "is over a limit" if error.code == "over_limit" else "is not valid"
        raise Unreadable(f"the message {problem}") from None


def _message(event: Object, session_id: str, undated: datetime) -> Message | None:
    if event["type"] != "message":
        refuse_stray_message(event)
        return None
    if (role := role_of(event)) is None:
        raise Unreadable("the message has no role")
    body = event["message"]
    content = body.get("content")
    if isinstance(content, list) and not all(isinstance(block, dict) for block in content):
        content = [block for block in content if isinstance(block, dict)] or None
    if not isinstance(content, str | list):
        if role in _CHAT_ROLES:
            raise Unreadable("the message has no readable content")
        return None  # such as pi's record of a shell command
    ours, flags = as_object(event.get(OURS)), as_object(body.get("__openclaw"))
    if ours.get("plain") and isinstance(content, list) and len(content) == 1:
        content = text if isinstance(text := content[0].get("text"), str) else content
    provenance = body["provenance"] if isinstance(body.get("provenance"), dict) else None
    if role == "assistant" and flags.get("turnTainted") is True:
        provenance = {**(provenance or {}), "tainted": True}
    exported = type(seq := ours.get("seq")) is int and 0 < seq < 10**12
    return Message(
        seq=ours["seq"] if exported else 0,
        session_id=session_id,
        role=body["role"] if exported else role,
        content=_json.mended(content),
        timestamp=time_of(event) or undated,
        sender=_name(flags.get("senderId")),
        owner=flags.get("senderIsOwner") is True and (exported or is_human(event)),
        provenance=_json.mended(provenance),
    )


def _name(value: object) -> str | None:
    name = str(value) if type(value) is int else as_text(value)
    return name if name and len(name) <= _MAX_NAME and name.isprintable() else None


def outgoing(event: SourceEvent, parent_id: str | None) -> Object:
    """An imported event as it came. A message of Plugward's own hangs from `parent_id`."""
    message = event.message
    if event.text:
        original: Object = _json.loads(event.text)
        if message is not None and original["message"]["content"] is None:
            original["message"]["content"] = message.content
        return original
    assert message is not None
    flags = {
        "senderId": message.sender,
        "senderIsOwner": message.owner,
        "turnTainted": (message.provenance or {}).get("tainted") is True,
    }
    body: Object = {
        "role": message.role,
        "content": message.content if message.role == "user" else message.blocks,
        "timestamp": _json.milliseconds(message.timestamp),
    }
    ours: Object = {"seq": message.seq, "timestamp": message.timestamp.isoformat()}
    if body["content"] is not message.content:
        ours["plain"] = True  # a string here, where OpenClaw takes only blocks
    if message.provenance is not None:
        body["provenance"] = message.provenance
    if flags := {name: value for name, value in flags.items() if value}:
        body["__openclaw"] = flags
    return {
        "type": "message",
        "id": _json.digest(event.session_id, ours),
        "parentId": parent_id,
        "timestamp": _json.iso(message.timestamp),
        "message": body,
        OURS: ours,
    }


def header(session_id: str, started: datetime) -> Object:
    """For a transcript that has none. An import passes over it."""
    when = _json.iso(started)
    return {"type": "session", "version": 4, "id": session_id, "timestamp": when, OURS: FILLER}


def before_export(event: Object) -> Object | None:
    """The event without what an export changed in it, or `None` if the export made it up."""
    event = unrevised(event)
    if isinstance(body := event.get("message"), dict):
        event = {**event, "message": unrevised(body)}
    # The first release marked its headers with an empty object.
    return None if event.get(OURS) == FILLER or (is_header(event) and OURS in event) else event


def is_own(event: Object) -> bool:
    """Whether it is a message that was written in Plugward."""
    return "seq" in as_object(event.get(OURS)) and as_text(event.get("id")) is not None


def is_header(event: Object) -> bool:
    return event.get("type") == "session"
