"""Claude Code ignores a replacement that does not fit the schema of the tool's output."""

from typing import Any

from plugward.adapters._running import are_blocks, as_text

_TAGS = frozenset(("type", "mode", "status", "media_type", "operation"))  # these are enums
_BODIES = frozenset(("stdout", "content", "text", "result"))
# Where it has saved a long output, which it would show in place of ours.
_SAVED_COPY = frozenset(("persistedOutputPath", "persistedOutputSize"))


def fitted(new: Any, old: Any, *, is_free: bool) -> Any:
    """`new` in a form that will be taken. An MCP tool's output `is_free` of any schema."""
    if isinstance(new, dict) and isinstance(old, dict):
        fits = old.keys() - _SAVED_COPY <= new.keys()
    else:
        fits = type(new) is type(old)
    if not (fits or is_free):
        return _in_shape_of(old, as_text(new))
    return {k: v for k, v in new.items() if k not in _SAVED_COPY} if isinstance(new, dict) else new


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

    holder = [_as_text_output(output)]
    blank(holder, 0)
    if slots:
        _, parent, key = max(slots, key=lambda slot: (slot[2] in _BODIES, slot[0]))
        parent[key] = text
    return holder[0]


def _as_text_output(output: Any) -> Any:
    """Text in the place of an image's bytes would be a broken image, which ends the agent's run."""
    if output and are_blocks(output):
        return [{"type": "text", "text": ""}]
    if not isinstance(output, dict):
        return output
    if output.get("type") in ("image", "pdf", "parts", "notebook") and "file" in output:
        lines = {"numLines": 1, "startLine": 1, "totalLines": 1}
        return {"type": "text", "file": {"filePath": "", "content": "", **lines}}
    if are_blocks(output.get("content")):
        return output | {"content": _as_text_output(output["content"])}
    return output | {"isImage": False} if output.get("isImage") else output
