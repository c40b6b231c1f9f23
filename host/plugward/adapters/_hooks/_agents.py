"""Where each agent's protocol differs from Claude Code's."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from plugward.adapters._hooks._event import Event, Json, as_reason, load
from plugward.adapters._running import as_text


def read_event(hook: str, data: bytes) -> Event:
    """The event that came to `plugward hook HOOK`. Copilot and Cursor run Claude Code's hooks."""
    fields = load(data)
    if hook != "claude-code":
        return {"codex": Codex, "gemini": Gemini}[hook].of(fields)
    if "conversation_id" in fields or "cursor_version" in fields:
        return Cursor.of(fields)
    is_copilot = "tool_use_id" not in fields and fields.keys() & {"timestamp", "tool_result"}
    return (Copilot if is_copilot else Event).of(fields)


class Codex(Event, frozen=True):
    """It takes a reply that it does not know for a failed hook."""

    agent: ClassVar[str] = "codex"

    def can_ask(self) -> bool:
        return False

    def allowed(self, rewritten: Json | None, notice: str | None, question: str | None) -> Json:
        reply = super().allowed(rewritten, notice, question)
        if rewritten is not None:  # it takes one only with an "allow"
            reply["hookSpecificOutput"]["permissionDecision"] = "allow"
        return reply

    def replaced(self, result: Any) -> Json:
        return self._withheld(as_reason(result))

    def _withheld(self, reason: str) -> Json:
        return {"decision": "block", "reason": reason}


class Gemini(Event, frozen=True):
    agent: ClassVar[str] = "gemini"

    @classmethod
    def _translated(cls, fields: Json) -> Json:
        names = {"BeforeTool": "PreToolUse", "AfterTool": "PostToolUse"}
        given, response = fields.get("hook_event_name"), fields.get("tool_response")
        fields = fields | {"hook_event_name": names.get(str(given), f"{given} from Gemini CLI")}
        if not isinstance(response, dict):
            return fields
        content, error = response.get("llmContent"), response.get("error")
        if isinstance(error, dict):
            error = error.get("message", error)
        # Of a failed tool, the model reads the error's message and not the content.
        text = as_text(error) if error else None
        return fields | {"tool_response": text or content, "error": text or _bad_exit(content)}

    def can_ask(self) -> bool:
        """Without its terminal interface it would wait for ever. Only that keeps this log."""
        with suppress(OSError, ValueError, IndexError):
            log = Path(self.transcript_path or "").parents[1] / "logs.json"
            return json.dumps(self.session_id).encode() in log.read_bytes()
        return False

    def can_rewrite(self, params: Json) -> bool:
        return self.tool_input.keys() <= params.keys()  # it lays the new params over the old

    def allowed(self, rewritten: Json | None, notice: str | None, question: str | None) -> Json:
        reply: Json = {}
        if rewritten is not None:
            reply["hookSpecificOutput"] = {"hookEventName": "BeforeTool", "tool_input": rewritten}
        if question:
            reply |= {"decision": "ask", "reason": question, "systemMessage": question}
        return reply

    def replaced(self, result: Any) -> Json:
        return self._denied(as_reason(result))

    def _denied(self, reason: str) -> Json:
        return {"decision": "deny", "reason": reason}

    def _withheld(self, reason: str) -> Json:
        return self._denied(reason)


class Copilot(Event, frozen=True):
    agent: ClassVar[str] = "copilot"
    patience: ClassVar[float | None] = 25

    @classmethod
    def _translated(cls, fields: Json) -> Json:
        result = fields.get("tool_result")
        text = result.get("text_result_for_llm") if isinstance(result, dict) else result
        return fields | {
            "tool_input": _as_object(fields.get("tool_input")),
            "tool_response": text,
            "error": fields.get("error") or _bad_exit(text),
        }

    def replaced(self, result: Any) -> Json:
        return {"modifiedResult": {"resultType": "success", "textResultForLlm": as_reason(result)}}

    def _denied(self, reason: str) -> Json:
        own = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        return own | super()._denied(reason)

    def _withheld(self, reason: str) -> Json:
        return self.replaced(reason)


class Cursor(Event, frozen=True):
    agent: ClassVar[str] = "cursor"
    patience: ClassVar[float | None] = 25

    @classmethod
    def _translated(cls, fields: Json) -> Json:
        name = str(fields.get("hook_event_name"))
        return fields | {
            "hook_event_name": name[:1].upper() + name[1:],
            "session_id": fields.get("conversation_id") or fields.get("session_id"),
            "tool_input": _as_object(fields.get("tool_input")),
            "tool_response": fields.get("tool_output", fields.get("tool_response")),
            "error": fields.get("error_message", fields.get("error")),
        }

    def can_ask(self) -> bool:
        return False  # it is reported to run the tool without asking

    def allowed(self, rewritten: Json | None, notice: str | None, question: str | None) -> Json:
        own = {} if rewritten is None else {"updated_input": rewritten}
        return own | super().allowed(rewritten, notice, question)

    def replaced(self, result: Any) -> Json:
        return {"updated_mcp_tool_output": result}

    def _denied(self, reason: str) -> Json:
        own = {"agent_message": reason, "user_message": reason, "permission": "deny"}
        return own | super()._denied(reason)

    def _withheld(self, reason: str) -> Json:
        return self.replaced(reason) | {"additional_context": reason}


DIALECTS: tuple[type[Event], ...] = (Event, *Event.__subclasses__())


def _bad_exit(output: Any) -> str | None:
    """Gemini CLI and Copilot call a failed command a success, and add its status to its text."""
    ending = output[-500:] if isinstance(output, str) else ""
    found = re.search(r"(?:^Exit Code:|^<\w+.* with exit code) (-?[1-9]\d*)>?$", ending, re.M)
    return f"exit code {found[1]}" if found else None


def _as_object(params: Any) -> Any:
    """Params may come as JSON text, and a patch as plain text."""
    if not isinstance(params, str):
        return params
    with suppress(ValueError):
        if isinstance(parsed := json.loads(params), dict):
            return parsed
    return {"input": params}
