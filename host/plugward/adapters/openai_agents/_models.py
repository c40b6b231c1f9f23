"""The SDK's requests to a model, and the user's input.

Its hooks can neither change a request nor see one fail, and a run's config may replace the agent's
model. So the function by which the runner picks the model is wrapped. So are those that begin a
run, since only they see which input is new.
"""

import inspect
import re
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, wraps
from itertools import takewhile
from typing import Any

from agents import (
    GuardrailFunctionOutput,
    InputGuardrail,
    InputGuardrailResult,
    InputGuardrailTripwireTriggered,
    ItemHelpers,
    Model,
    ModelSettings,
    OpenAIChatCompletionsModel,
    RunContextWrapper,
)
from agents.run import AgentRunner
from agents.run_internal import run_loop

from plugward.adapters._arguments import Json
from plugward.adapters._conversation import Conversation, ModelCall, Prompt, ends_in, last_index
from plugward.adapters._frameworks import rely_on
from plugward.adapters._running import Failed, current
from plugward.adapters._tokens import ANSWERS, MEDIA, OUTPUT_LIMITS, capped, usage_of, values_in

_MEDIA = ("input_image", "input_file", "input_audio", "computer_screenshot")
_REQUEST = inspect.signature(Model.get_response)

_context = ContextVar[RunContextWrapper[Any]]("plugward_run_context")
_run = ContextVar["_Run | None"]("plugward_run", default=None)
_THINKS = re.compile(r"o\d|gpt-[5-9]")  # in Chat Completions, these refuse `max_tokens`


@dataclass
class _Run:
    input: str | list[Any]
    is_nested: bool
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


@contextmanager
def _in_a_run(input: object) -> Iterator[None]:
    """A guardrail or a hook may start a run too, with what a model wrote."""
    is_nested = _run.get() is not None and current() is None
    token = _run.set(_Run(input if isinstance(input, str | list) else [], is_nested))
    try:
        yield
    finally:
        _run.reset(token)


def begin_turn(context: RunContextWrapper[Any]) -> None:
    """The runner asks for an agent's tools, and then in the same task for its model."""
    _context.set(context)


@cache
def watch_models() -> None:
    loops = "get_new_response", "run_single_turn_streamed"
    rely_on(
        "openai-agents",
        {
            "run_loop.get_model": lambda: all(
                "get_model" in getattr(run_loop, name).__code__.co_names for name in loops
            )
        },
    )
    pick, whole, streamed = run_loop.get_model, AgentRunner.run, AgentRunner.run_streamed

    @wraps(whole)
    async def run(runner: AgentRunner, starting_agent: Any, input: Any, **options: Any) -> Any:
        with _in_a_run(input):
            return await whole(runner, starting_agent, input, **options)

    @wraps(streamed)
    def run_streamed(runner: AgentRunner, starting_agent: Any, input: Any, **options: Any) -> Any:
        with _in_a_run(input):
            return streamed(runner, starting_agent, input, **options)

    def get_model(agent: Any, run_config: Any) -> Any:
        model, conversation = (
            pick(agent, run_config),
            getattr(agent, "_plugward_conversation", None),
        )
        if conversation is None or not conversation.is_on:
            return model
        return _Guarded(model, conversation, _context.get())

    run_loop.get_model = get_model
    AgentRunner.run, AgentRunner.run_streamed = run, run_streamed  # type: ignore[method-assign,assignment]


class _Guarded:
    """Stands in for a `Model` during one turn."""

    def __init__(
        self,
        model: Model,
        conversation: Conversation[RunContextWrapper[Any]],
        context: RunContextWrapper[Any],
    ) -> None:
        self._model, self._conversation, self._context = model, conversation, context
        self._run = _run.get() or _Run([], is_nested=False)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    async def get_response(self, *args: Any, **named: Any) -> Any:
        request = _REQUEST.bind(self._model, *args, **named)
        async with await self._begin(request.arguments) as call:
            _change(call, request.arguments)
            response = await self._model.get_response(**_named(request))
            await _end(call, response)
        return response

    async def stream_response(self, *args: Any, **named: Any) -> AsyncIterator[Any]:
        request = _REQUEST.bind(self._model, *args, **named)
        async with await self._begin(request.arguments) as call:
            _change(call, request.arguments)
            events: Any = self._model.stream_response(*request.args[1:], **request.kwargs)
            async with aclosing(events) if hasattr(events, "aclose") else nullcontext():
                async for event in events:
                    call.streamed = True
                    if event.type in ("response.completed", "response.incomplete"):
                        await _end(call, event.response)
                    yield event

    async def _begin(self, request: Json) -> ModelCall:
        context, items = self._context, ItemHelpers.input_to_new_input_list(request["input"])
        if (run := self._run).input and not run.is_nested:
            texts, run.input = _what_the_user_wrote(run), []
            await self._conversation.heard(context, texts)
        settings = request["model_settings"]
        extras = settings.extra_args, settings.extra_body
        name, schema = getattr(self._model, "model", None), request["output_schema"]
        others = [
            request["system_instructions"],
            schema and not schema.is_plain_text() and schema.json_schema(),
            *([h.tool_name, h.tool_description, h.input_json_schema] for h in request["handoffs"]),
        ]
        prompt = Prompt(
            model=name if isinstance(name, str) else type(self._model).__name__,
            output_limits=[settings.max_tokens, *values_in(OUTPUT_LIMITS, *extras)],
            answers=values_in(ANSWERS, *extras),
            tool_choice=settings.tool_choice,
            is_nested=run.is_nested,
            parts=_parts([*others, *items]),
            tools={
                tool.qualified_name: [tool.name, tool.description, tool.params_json_schema]
                for tool in request["tools"]
                if hasattr(tool, "params_json_schema")
            },
            turn=run.id,
            follows_the_user=ends_in(items, _is_the_users),
        )
        try:
            return await self._conversation.begin(context, prompt)
        except Failed as failure:
            raise _tripwire(failure) from None


def _named(request: inspect.BoundArguments) -> Json:
    return {name: value for name, value in request.arguments.items() if name != "self"}


def _limited(model: Model, settings: ModelSettings, most: int) -> ModelSettings:
    args, body = capped(settings.extra_args, most), capped(settings.extra_body, most)
    is_chat = isinstance(model, OpenAIChatCompletionsModel)
    limit = settings.max_tokens and min(settings.max_tokens, most)
    if not any([limit, *values_in(OUTPUT_LIMITS, args, body)]):
        if is_chat and _THINKS.match(getattr(model, "model", "")):
            args = {**(args or {}), "max_completion_tokens": most}
        else:
            limit = most
    # Left alone, only OpenAI's own server is asked for the usage of a stream.
    usage = True if settings.include_usage is None else settings.include_usage
    return replace(
        settings, max_tokens=limit, extra_args=args, extra_body=body, include_usage=usage
    )


def _change(call: ModelCall, request: Json) -> None:
    if most := call.max_output_tokens:
        request["model_settings"] = _limited(request["self"], request["model_settings"], most)
    tools = request["tools"]
    request["tools"] = [t for t in tools if getattr(t, "qualified_name", None) not in call.hidden]
    if call.injections:
        items: list[Any] = ItemHelpers.input_to_new_input_list(request["input"])
        request["input"] = call.injected(
            items, last_index(items, _is_the_users), lambda text: {"role": "user", "content": text}
        )


async def _end(call: ModelCall, response: Any) -> None:
    said = "\n".join(filter(None, map(ItemHelpers.extract_text, response.output)))
    if (used := response.usage) is None:
        return await call.end(None, said)
    names = "cached_tokens", "cache_write_tokens"
    cached = (getattr(used.input_tokens_details, name, 0) for name in names)
    return await call.end(usage_of(used.input_tokens, used.output_tokens, *cached), said)


def _tripwire(failure: Failed) -> InputGuardrailTripwireTriggered:
    about = {"plugward": failure.details | {"reason": failure.message}}
    output = GuardrailFunctionOutput(about, tripwire_triggered=True)
    guardrail = InputGuardrail[Any](lambda *_: output, name="plugward")
    error = InputGuardrailTripwireTriggered(InputGuardrailResult(guardrail, output))
    error.args = (failure.message,)
    return error


def _parts(items: Sequence[Any]) -> Iterator[object]:
    for item in filter(None, items):
        if not isinstance(item, dict):
            yield item
        elif item.get("type") in _MEDIA:
            yield MEDIA
        elif inside := item.get("content") or item.get("output") or item.get("text"):
            yield from _parts(inside if isinstance(inside, list) else [inside])
        else:
            yield {key: value for key, value in item.items() if key != "encrypted_content"}


def _is_the_users(item: Any) -> bool:
    return isinstance(item, dict) and item.get("role") == "user"


def _what_the_user_wrote(run: _Run) -> dict[str, str]:
    """The run's own input, without a session's history. A run that is resumed has none."""
    items: list[Any] = ItemHelpers.input_to_new_input_list(run.input)
    spoken = [item for item in items if item.get("role") not in ("system", "developer")]
    latest = list(takewhile(_is_the_users, reversed(spoken)))[::-1]
    return {f"run {run.id} {n}": _text(item["content"]) for n, item in enumerate(latest)}


def _text(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part.get("type") == "input_text")
