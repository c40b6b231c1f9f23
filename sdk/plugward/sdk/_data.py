"""A tool's result as plain JSON values, whichever way a framework has wrapped it."""

import json
from contextlib import suppress
from typing import Any

import msgspec

_TEXT_BLOCKS = ("text", "input_text", "output_text")
# An object with any further key is the tool's own data, and no part of that may be lost.
_BLOCK_KEYS = frozenset(("type", "text", "id", "index", "annotations", "_meta"))
_MCP_KEYS = frozenset(("content", "structuredContent", "isError", "resultType", "_meta"))


def data_of(result: object) -> Any:
    value = result if type(result) is str else plain(result)
    if isinstance(value, str):
        return _parsed(value)
    if _is_text_block(value):
        return _parsed(value["text"])
    if _are_blocks(value) and any(map(_is_text_block, value)):
        return _from_blocks(value)
    if isinstance(value, dict) and value.keys() <= _MCP_KEYS and _are_blocks(value.get("content")):
        return _from_mcp(value["content"], value.get("structuredContent"))
    return value


def plain(value: object) -> Any:
    """Any value as JSON values.

    `json` has the last word, since msgspec takes neither half an emoji nor `None` as a key.
    """
    try:
        with suppress(TypeError):
            value = _builtins(value, str_keys=True)
        return json.loads(json.dumps(value, default=_known), parse_constant=lambda _: None)
    except (TypeError, ValueError, RecursionError):
        return str(value)  # which is what a model is shown of a tuple as a key, or of a cycle


def _known(value: object) -> object:
    if isinstance(value, bytes | bytearray):  # as text, since that is how a model is shown them
        return value.decode(errors="backslashreplace")
    return _builtins(value)


def _builtins(value: object, *, str_keys: bool = False) -> object:
    kept = bytes, bytearray
    return msgspec.to_builtins(value, builtin_types=kept, str_keys=str_keys, enc_hook=_foreign)


def _foreign(value: object) -> object:
    if callable(dump := getattr(value, "model_dump", None)):  # pydantic, without importing it
        return dump(mode="json", by_alias=True)
    return str(value)


def _parsed(text: str) -> Any:
    """The value that `text` spells as JSON. `007` and `1e5` would not survive, so they stay."""
    try:
        value = json.loads(text, parse_constant=lambda _: None)
        is_container = isinstance(value, dict | list)
        return value if is_container or (json.dumps(value) == text and text[0] != '"') else text
    except (ValueError, RecursionError):
        return text


def _are_blocks(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(b, dict) and "type" in b for b in value)


def _is_text_block(value: object) -> bool:
    return (
        isinstance(value, dict)
        and value.get("type") in _TEXT_BLOCKS
        and isinstance(value.get("text"), str)
        and value.keys() <= _BLOCK_KEYS
    )


def _from_blocks(blocks: list[dict[str, Any]]) -> Any:
    parts = [_parsed(block["text"]) if _is_text_block(block) else block for block in blocks]
    return parts[0] if len(parts) == 1 else parts or None


def _from_mcp(blocks: list[dict[str, Any]], structured: Any) -> Any:
    """A server may say one thing in two forms, or two things. The model may get either form."""
    content = _from_blocks(blocks)
    if structured is None:
        return content
    value = structured
    if isinstance(structured, dict) and structured.keys() == {"result"} and content != structured:
        value = structured["result"]  # where servers put a value that is not an object
    same = _parsed(value) if isinstance(value, str) else value
    if isinstance(value, list):  # some servers send one block for each item
        same = [_parsed(item) if isinstance(item, str) else item for item in value]
    if not blocks or content in (value, same) or [content] == same:
        return value if isinstance(value, list) else same
    return {"content": content, "structuredContent": structured}
