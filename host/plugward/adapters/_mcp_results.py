"""What after-hooks see of an MCP tool's result, and how their replacement goes back. No I/O."""

import json
from typing import Any

from plugward.adapters._arguments import Json
from plugward.adapters._running import Failed, are_blocks, as_json, as_text


def failed_result(failure: Failed) -> Json:
    meta = {"plugward": failure.details}
    return replaced({"resultType": "complete", "isError": True, "_meta": meta}, failure.message)


def shown(result: Json) -> Any:
    """What after-hooks see: the tool's one plain value if there is one, or else all it returned."""
    content, structured = result.get("content") or [], result.get("structuredContent")
    text = _lone_text(content)
    if structured is None and text is not None:
        return text
    if structured is not None:
        value = structured["result"] if _is_wrapped(structured) else structured
        if not content or (text is not None and _spells(text, value)):
            return value
    return {key: result[key] for key in ("content", "structuredContent") if key in result}


def replaced(result: Json, value: Any) -> Json:
    """Undo `shown`. Both forms of the old value go, and the new one takes the same shape."""
    rest = {key: part for key, part in result.items() if key != "structuredContent"}
    value, structured = as_json(value), result.get("structuredContent")
    if isinstance(value, dict) and are_blocks(value.get("content")):
        return rest | {key: value[key] for key in ("content", "structuredContent") if key in value}
    rest["content"] = _text(as_text(value))
    if _is_wrapped(structured):
        rest["structuredContent"] = {"result": value}
    elif isinstance(value, dict) or not isinstance(structured, dict | None):
        rest["structuredContent"] = value
    return rest


def _lone_text(content: object) -> str | None:
    match content:
        case [{"type": "text", "text": str(text)}]:
            return text
    return None


def _spells(text: str, value: object) -> bool:
    try:
        return text == value or bool(json.loads(text) == value)
    except (ValueError, RecursionError):
        return False


def _is_wrapped(structured: object) -> bool:
    """Servers put a value that is not an object under `result`."""
    return (
        isinstance(structured, dict)
        and structured.keys() == {"result"}
        and not isinstance(structured["result"], dict)
    )


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}]
