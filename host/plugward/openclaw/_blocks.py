"""Tool calls and results as content blocks, the way Anthropic's API has them, for OpenClaw."""

from typing import Any

from plugward.openclaw._json import Object, as_object


def is_tool_output(block: object) -> bool:
    return as_object(block).get("type") in ("tool_result", "toolResult")


def as_tool_call(block: Object) -> Object:
    """Any other block stays as it is."""
    if block.get("type") != "tool_use":
        return block
    rest = {name: value for name, value in block.items() if name != "input"}
    return {**rest, "type": "toolCall", "arguments": block.get("input", {})}


def tool_results(content: object) -> list[Object]:
    """A message for each result among the blocks, and at least one. The last gets the rest."""
    blocks = _as_blocks(content)
    bodies: list[Object] = [
        {
            "role": "toolResult",
            "toolCallId": block.get("tool_use_id"),
            "content": _as_blocks(block.get("content")),
            "isError": block.get("is_error") is True,
        }
        for block in list(filter(is_tool_output, blocks)) or [{}]
    ]
    bodies[-1]["content"] += [block for block in blocks if not is_tool_output(block)]
    return bodies


def _as_blocks(content: object) -> list[Any]:
    items = content if isinstance(content, list) else [] if content is None else [content]
    return [item if isinstance(item, dict) else {"type": "text", "text": item} for item in items]
