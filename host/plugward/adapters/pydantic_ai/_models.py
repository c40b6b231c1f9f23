"""pydantic-ai's requests to a model, and the user's prompt."""

import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from pydantic_ai import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ModelSettings,
    RunContext,
    TextContent,
    ToolReturnPart,
    UsageLimitExceeded,
    UserPromptPart,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import MULTI_MODAL_CONTENT_TYPES
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from plugward.adapters._conversation import Conversation, ModelCall, Prompt, ends_in, last_index
from plugward.adapters._running import Failed, current
from plugward.adapters._tokens import ANSWERS, MEDIA, OUTPUT_LIMITS, capped, usage_of, values_in

PLUMBING = ("tool-search", "capability-load")  # pydantic-ai's own tools, which reveal other tools

_in_a_run = ContextVar("plugward_in_a_run", default=False)

_Request = tuple[list[ModelMessage], ModelSettings | None, ModelRequestParameters]


class ModelHooks(AbstractCapability[Any]):
    """For one run. It is apart because merely to have these hooks changes how a run is made."""

    def __init__(self, conversation: Conversation[RunContext[Any]], ctx: RunContext[Any]) -> None:
        super().__init__()
        self.conversation, self.ctx = conversation, ctx
        self.is_nested = _in_a_run.get() and current() is None

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Callable[[], Awaitable[Any]]) -> Any:
        """An output function or a validator may start a run, with what a model wrote."""
        outside = _in_a_run.get()
        _in_a_run.set(True)
        try:
            return await handler()
        finally:
            _in_a_run.set(outside)

    def get_ordering(self) -> CapabilityOrdering:
        # A wrapper may send the request by itself, and skip those inside it.
        return CapabilityOrdering(position="outermost")

    async def before_run(self, ctx: RunContext[Any]) -> None:
        self.ctx = ctx
        if ctx.realtime:
            self.conversation.refuse_realtime()
        if not self.is_nested:
            await self.conversation.heard(ctx, _what_the_user_wrote(ctx))

    def get_wrapper_model(self, model: Model) -> Model:
        """Each model of a fallback chain is checked under its own name."""
        if isinstance(model, FallbackModel):
            model = copy.copy(model)
            model.models = list(map(self.get_wrapper_model, model.models))
            return model
        if isinstance(model, WrapperModel) and _falls_back(model):
            outer = object.__new__(type(model))
            vars(outer).update(vars(model), wrapped=self.get_wrapper_model(model.wrapped))
            return outer
        return _Guarded(model, self)


def _falls_back(model: Model) -> bool:
    if isinstance(model, WrapperModel):
        return _falls_back(model.wrapped)
    return isinstance(model, FallbackModel)


class _Guarded(WrapperModel):
    def __init__(self, wrapped: Model, hooks: ModelHooks) -> None:
        super().__init__(wrapped)
        self._hooks = hooks

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        request = messages, self._with_own(model_settings) or None, model_request_parameters
        async with await self._begin(*request) as call:
            response = await self.wrapped.request(*_changed(call, *request))
            await _end(call, response, model_request_parameters)
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        request = messages, self._with_own(model_settings) or None, model_request_parameters
        async with await self._begin(*request) as call:
            async with self.wrapped.request_stream(
                *_changed(call, *request), run_context
            ) as stream:
                call.streamed = True
                yield stream
            await _end(call, stream.get(), model_request_parameters)

    async def compact_messages(
        self, request_context: ModelRequestContext, *, instructions: str | None = None
    ) -> ModelResponse:
        asked = request_context
        async with await self._begin(
            asked.messages, asked.model_settings, asked.model_request_parameters
        ) as call:
            call.transcript = None  # a summary is no turn
            response = await self.wrapped.compact_messages(asked, instructions=instructions)
            await _end(call, response, asked.model_request_parameters)
        return response

    def _with_own(self, settings: ModelSettings | None) -> Any:
        return {**(self.settings or {}), **(settings or {})}

    async def _begin(
        self,
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> ModelCall:
        given = self._with_own(settings)
        prompt = Prompt(
            model=self.model_name,
            provider=self.system,
            output_limits=values_in(OUTPUT_LIMITS, given, given.get("extra_body")),
            answers=values_in(ANSWERS, given.get("extra_body")),
            tool_choice=given.get("tool_choice"),
            is_nested=self._hooks.is_nested,
            parts=_parts(messages, parameters),
            tools={
                tool.name: [tool.name, tool.description, tool.parameters_json_schema]
                for tool in parameters.function_tools
                if tool.tool_kind not in PLUMBING
            },
            turn=self._hooks.ctx.run_id,
            follows_the_user=ends_in(messages, _is_the_users),
        )
        try:
            return await self._hooks.conversation.begin(self._hooks.ctx, prompt)
        except Failed as failure:
            raise UsageLimitExceeded(failure.message) from None


def _changed(
    call: ModelCall,
    messages: list[ModelMessage],
    settings: ModelSettings | None,
    parameters: ModelRequestParameters,
) -> _Request:
    if call.max_output_tokens:
        given: Any = capped(settings or {}, most := call.max_output_tokens)
        if extra := given.get("extra_body"):
            given["extra_body"] = capped(extra, most)
        if not any(values_in(OUTPUT_LIMITS, given, extra)):
            given["max_tokens"] = most
        settings = given
    if call.hidden:
        shown = [tool for tool in parameters.function_tools if tool.name not in call.hidden]
        parameters = replace(parameters, function_tools=shown)
    if call.injections:
        messages, at = list(messages), last_index(messages, _is_the_users)
        if isinstance(request := messages[at := -1 if at is None else at], ModelRequest):
            user_at = last_index(request.parts, lambda part: isinstance(part, UserPromptPart))
            messages[at] = replace(
                request, parts=call.injected(request.parts, user_at, UserPromptPart)
            )
    return messages, settings, parameters


async def _end(call: ModelCall, response: ModelResponse, asked: ModelRequestParameters) -> None:
    used, outputs = response.usage, {tool.name for tool in asked.output_tools}
    counts = used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens
    structured = (c.args_as_json_str() for c in response.tool_calls if c.tool_name in outputs)
    said = "\n".join(filter(None, [response.text, *structured]))
    # A stream that was left midway has counted only some of what the provider bills.
    await call.end(usage_of(*counts) if response.state == "complete" else None, said)


def _parts(messages: list[ModelMessage], parameters: ModelRequestParameters) -> Iterator[object]:
    for part in (part for message in messages for part in message.parts):
        if hasattr(part, "args"):
            yield [getattr(part, "tool_name", None), part.args]
        for item in _items(getattr(part, "content", None)):
            if isinstance(item, MULTI_MODAL_CONTENT_TYPES):
                yield MEDIA
            else:
                yield item.content if isinstance(item, TextContent) else item
    yield from (part.content for part in parameters.instruction_parts or ())
    yield from ([t.description, t.parameters_json_schema] for t in parameters.output_tools)
    yield parameters.output_object and parameters.output_object.json_schema


def _items(content: object) -> Sequence[object]:
    return content if isinstance(content, list | tuple) else [content]


def _is_the_users(message: ModelMessage) -> bool:
    """What a tool adds to its result is a `UserPromptPart` too."""
    kinds = {type(part) for part in message.parts}
    return UserPromptPart in kinds and not any(issubclass(k, ToolReturnPart) for k in kinds)


def _what_the_user_wrote(ctx: RunContext[Any]) -> dict[str, str]:
    if ctx.prompt is not None:
        return {f"run {ctx.run_id}": _text(ctx.prompt)}
    # A web front end puts the prompt at the end of the history.
    if not (ctx.messages and _is_the_users(last := ctx.messages[-1])):
        return {}
    if last.run_id is not None:  # an earlier run has had it, and its hooks may have added to it
        return {}
    return {
        f"{part.timestamp.isoformat()} {number}": _text(part.content)
        for number, part in enumerate(last.parts)
        if isinstance(part, UserPromptPart)
    }


def _text(content: object) -> str:
    texts = (item.content if isinstance(item, TextContent) else item for item in _items(content))
    return "\n".join(text for text in texts if isinstance(text, str))
