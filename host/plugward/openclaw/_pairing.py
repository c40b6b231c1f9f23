"""Pairing tool results with their calls. OpenClaw shows its model no result that lacks one.

A message in Plugward has no field for the call that it answers. So the id is taken from its blocks
or its provenance, or else from the oldest call that has no result yet.
"""

from plugward.openclaw import _events, _json
from plugward.openclaw._blocks import as_tool_call, tool_results
from plugward.openclaw._json import OURS, Object, as_list, as_object, as_text
from plugward.openclaw._revisions import revised

_RESULT_ROLES = ("toolResult", "tool", "function")
_ID_FIELDS = ("toolCallId", "tool_call_id", "tool_use_id", "call_id")
_UNKNOWN_TOOL = "unknown"


class Pairing:
    """For the events of one transcript, in order."""

    def __init__(self) -> None:
        self._open: dict[str, str] = {}
        """The calls without a result: the name of each tool by the call's id."""

    def events(self, event: Object) -> list[Object]:
        """The event as OpenClaw needs it, after any events that it needs before it."""
        body, role = as_object(event.get("message")), _events.role_of(event)
        own = _events.is_own(event)
        if role == "assistant":
            if own and isinstance(body.get("content"), list):
                content = [as_tool_call(as_object(block)) for block in body["content"]]
                event = {**event, "message": (body := revised(body, content=content))}
            self._open = _calls(body) or self._open
        elif role in _RESULT_ROLES:
            if own:
                return self._results(event, body)
            self._open.pop(_call_id(body) or "", None)
        elif role == "user":
            self._open = {}
        return [event]

    def _results(self, event: Object, body: Object) -> list[Object]:
        provenance, bodies = as_object(body.get("provenance")), list[Object]()
        for number, result in enumerate(tool_results(body.get("content"))):
            id = _call_id(result) or _call_id(provenance) or next(iter(self._open), None)
            if (name := self._open.pop(id or "", None)) is None:
                id = id or f"call_{_json.digest(event['id'], number)}"
                name = as_text(provenance.get("toolName")) or _UNKNOWN_TOOL
                call = {"type": "toolCall", "id": id, "name": name, "arguments": {}}
                bodies.append({"role": "assistant", "content": [call]})
            bodies.append({**result, "toolCallId": id, "toolName": name})

        # The last one stands for the message. An import passes over the others.
        events, parent_id = [], event.get("parentId")
        for number, made_up in enumerate(bodies[:-1]):
            links = {"id": f"{event['id']}-{number}", "parentId": parent_id}
            message = {**made_up, "timestamp": body.get("timestamp")}
            events.append({**event, **links, "message": message, OURS: _events.FILLER})
            parent_id = links["id"]
        last = {**event, "message": revised(body, **bodies[-1])}
        return [*events, revised(last, parentId=parent_id)]


def _calls(body: Object) -> dict[str, str]:
    blocks = map(as_object, as_list(body.get("content")))
    return {
        id: as_text(block.get("name")) or _UNKNOWN_TOOL
        for block in blocks
        if block.get("type") == "toolCall" and (id := as_text(block.get("id")))
    }


def _call_id(holder: Object) -> str | None:
    return next(filter(None, (as_text(holder.get(name)) for name in _ID_FIELDS)), None)
