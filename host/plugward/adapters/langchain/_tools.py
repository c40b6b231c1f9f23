"""A LangChain tool, seen from the gate: how it reads its arguments, and what it really returned."""

import inspect
from collections.abc import Callable, Collection, Iterator
from dataclasses import is_dataclass
from functools import lru_cache, partial, wraps
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, Tool
from langchain_core.utils.pydantic import get_fields
from langgraph.prebuilt import InjectedState, InjectedStore
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, Send
from msgspec import UNSET
from pydantic import BaseModel, create_model
from pydantic.v1 import BaseModel as V1

from plugward.adapters._arguments import Json, Reader, by_remote_schema, by_schema, spelling
from plugward.adapters._checker import not_run
from plugward.adapters._validated import by_model, plain_params, refusing


def reader_of(request: ToolCallRequest) -> Reader | None:
    tool = request.tool
    if tool is None or (isinstance(tool, Tool) and tool.args_schema is None):
        return None  # the latter takes one text, under any name
    own, shown = tool.args_schema, tool.tool_call_schema
    if isinstance(shown, dict):  # as the tools of an MCP server have
        return by_remote_schema(shown)
    if not isinstance(own, type):
        return by_schema(shown.schema() if issubclass(shown, V1) else shown.model_json_schema())
    if issubclass(own, V1):
        return partial(_read_v1, own)
    # The tool's own model, since the one that LangChain shows has lost its validators.
    hidden = frozenset(own.model_fields.keys() - _shown_names(tool))
    injected = {name: _injected(name, own.model_fields[name].metadata, request) for name in hidden}
    return by_model(_lenient_about(own, hidden), injected)


def _shown_names(tool: BaseTool) -> Collection[str]:
    shown = tool.tool_call_schema
    return (
        shown.get("properties", {}).keys() if isinstance(shown, dict) else get_fields(shown).keys()
    )


@lru_cache(maxsize=1024)
def _lenient_about(model: type[BaseModel], names: frozenset[str]) -> type[BaseModel]:
    anything: dict[str, Any] = dict.fromkeys(names, (Any, None))
    return create_model("Arguments", __base__=model, **anything)


def _injected(name: str, marks: list[Any], request: ToolCallRequest) -> Any:
    """What the tool will be given for a hidden argument, which its validators may read."""
    for mark in (mark() if isinstance(mark, type) else mark for mark in marks):
        if isinstance(mark, InjectedState):
            state = request.state
            fields = state if isinstance(state, dict) else getattr(state, "__dict__", {})
            return fields.get(mark.field) if mark.field else state
        if isinstance(mark, InjectedStore):
            return request.runtime.store
        if isinstance(mark, InjectedToolCallId):
            return request.tool_call["id"]
        if isinstance(mark, InjectedToolArg):
            return request.tool_call["args"].get(name)
    return request.runtime


def _read_v1(model: type[V1], given: Json) -> tuple[Json, Json]:
    with refusing():
        values = model.parse_obj(given).dict(by_alias=True)
    made = [field.alias for field in model.__fields__.values() if field.default_factory]
    return plain_params(values, given, made), given


class Watched:
    """`tool` is a copy of the original that runs once, and only with the checked `args`.

    A middleware that is listed after ours could otherwise change them, or retry without a charge.
    """

    def __init__(self, original: BaseTool, args: Json) -> None:
        self.tool = original.model_copy()
        self.returned: Any = UNSET
        """The tool's own value, of which LangChain keeps only the text."""
        self._checked = {key: spelling(value) for key, value in args.items()}
        self._shown, self._ran = _shown_names(original), False
        # A tool with its own way of running may keep state, which must stay on the original.
        ways = (getattr(type(original), way) for way in ("invoke", "run", "ainvoke", "arun"))
        stock = all(way.__module__.startswith("langchain_core.") for way in ways)
        self._runs = original.model_copy() if stock else original
        noting = {name: self._noting(getattr(original, name)) for name in ("_run", "_arun")}
        if stock:
            vars(self._runs).update(noting)
        vars(self.tool).update(invoke=self._invoke, ainvoke=self._ainvoke)

    def _invoke(self, call: Json, *more: Any, **named: Any) -> Any:
        self._use_up(call)
        return self._runs.invoke(call, *more, **named)

    async def _ainvoke(self, call: Json, *more: Any, **named: Any) -> Any:
        self._use_up(call)
        return await self._runs.ainvoke(call, *more, **named)

    def _use_up(self, call: Json) -> None:
        args = {key: spelling(call["args"][key]) for key in call["args"].keys() & self._shown}
        if self._ran or args != {key: v for key, v in self._checked.items() if key in self._shown}:
            why = (
                "a middleware changed or repeated it after the check; list PlugwardMiddleware last"
            )
            raise not_run(why, "not_allowed")
        self._ran = True

    def _noting(self, run: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(run)
        def call(*args: Any, **named: Any) -> Any:
            self.returned = run(*args, **named)
            return self.returned

        @wraps(run)
        async def acall(*args: Any, **named: Any) -> Any:
            self.returned = await run(*args, **named)
            return self.returned

        return acall if inspect.iscoroutinefunction(run) else call


def answers_in(result: object, call_id: str | None) -> list[Json]:
    """The fields of each message that answers the call, wherever and however the tool put it."""
    if isinstance(result, ToolMessage):
        return [vars(result)]
    return list({id(fields): fields for fields in _search(result, call_id, set())}.values())


def _search(part: object, call_id: str | None, seen: set[int]) -> Iterator[Json]:
    if id(part) in seen:
        return
    inside: Any = ()
    if isinstance(part, Command):
        inside = part.update, part.goto
    elif isinstance(part, Send):
        inside = (part.arg,)
    elif isinstance(part, BaseModel) or is_dataclass(part):  # a message, or a graph's state
        inside = (getattr(part, "__dict__", None),)
    elif isinstance(part, dict):
        if part.get("tool_call_id") == call_id and "content" in part:
            yield part
        inside = part.values()
    elif isinstance(part, list | tuple):
        inside = part
    if inside:
        seen.add(id(part))
    for item in inside:
        yield from _search(item, call_id, seen)
