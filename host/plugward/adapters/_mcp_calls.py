"""One MCP `tools/call` through the gate, for the middleware and the proxy alike.

Requests and results are plain JSON here, with the field names of the wire.
"""

import json
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Generic

from plugward.adapters._guard import ContextT, Failed, Guard, are_blocks, as_text
from plugward.host import Decision

Json = dict[str, Any]

MAX_SUSPENDED = 256


class McpCalls(Generic[ContextT]):
    def __init__(self, guard: Guard[ContextT]) -> None:
        self.guard = guard
        self._suspended: dict[Hashable, Decision] = {}

    async def call(
        self, context: ContextT, request: Json, run: Callable[[Json], Awaitable[Json]]
    ) -> Json:
        """The result for the client: the very one that `run(arguments)` gave, unless it changed."""
        try:
            return await self._call(context, request, run)
        except Failed as failure:
            meta = {"plugward": failure.details}
            return _result(content=_text(failure.message), isError=True, _meta=meta)

    async def _call(
        self, context: ContextT, request: Json, run: Callable[[Json], Awaitable[Json]]
    ) -> Json:
        guard, name = self.guard, request.get("name", "")
        arguments = {} if request.get("arguments") is None else request["arguments"]
        caller = await guard.identify(context)
        same_call = caller, json.dumps([name, arguments], sort_keys=True, default=repr)

        decision = None
        if request.get("inputResponses") or isinstance(request.get("requestState"), str):
            decision = self._suspended.pop((same_call, repr(request.get("requestState"))), None)
        decision = decision or await guard.admit(caller, name, arguments)
        if name in guard.offered:
            value = await guard.run_offered(decision)
            return _replaced(_result(), value)
        async with guard.running(decision):
            result = await run(decision.params)
        if result.get("resultType") == "input_required":
            # The tool has a question. The request that brings the answer is still this one call.
            self._suspended[same_call, repr(result.get("requestState"))] = decision
            if len(self._suspended) > MAX_SUSPENDED:
                del self._suspended[next(iter(self._suspended))]
            return result

        shown = _shown(result)
        error = as_text(shown) if result.get("isError") else None
        vetted = await guard.report(decision, shown, error)
        return result if vetted is shown else _replaced(result, vetted)


def _shown(result: Json) -> Any:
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


def _replaced(result: Json, value: Any) -> Json:
    """Undo `_shown`. Both forms of the old value go, and the new one takes the same shape."""
    rest = {key: part for key, part in result.items() if key != "structuredContent"}
    if isinstance(value, dict) and are_blocks(value.get("content")):
        return rest | {key: value[key] for key in ("content", "structuredContent") if key in value}
    rest["content"] = _text(as_text(value))
    if _is_wrapped(result.get("structuredContent")):
        rest["structuredContent"] = {"result": value}
    elif isinstance(value, dict):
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


def _result(**fields: Any) -> Json:
    return {"resultType": "complete", **fields}
