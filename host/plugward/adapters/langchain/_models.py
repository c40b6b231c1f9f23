"""LangChain's requests to a model, and the user's messages."""

from collections.abc import Awaitable, Callable, Iterator
from functools import lru_cache
from itertools import takewhile
from typing import Any

from langchain.agents.middleware import ExtendedModelResponse, ModelRequest, ModelResponse
from langchain.agents.structured_output import StructuredOutputError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableBinding
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.config import get_config
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolRuntime
from langgraph.runtime import Runtime
from langgraph.types import Command

from plugward.adapters._checker import not_run
from plugward.adapters._conversation import (
    MAX_TURNS,
    Conversation,
    ModelCall,
    Prompt,
    ends_in,
    last_index,
)
from plugward.adapters._running import Failed, as_text
from plugward.adapters._tokens import (
    ANSWERS,
    MEDIA,
    OUTPUT_LIMITS,
    Usage,
    capped,
    usage_of,
    values_in,
)

AskModel = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
ModelAnswer = ModelResponse[Any] | ExtendedModelResponse[Any]

_MEDIA = ("image", "audio", "video", "file")
_LOOK_BACK = 8  # human messages, of which hooks may have added some after the user's own
_EXTRAS = ("extra_body", "model_kwargs")


def expect(state: Any) -> None:
    """Note which messages a run has begun with. Tools and hooks can add human messages later."""
    messages = _messages(state)
    latest = list(takewhile(_is_the_users, reversed(messages)))
    earlier = messages[: len(messages) - len(latest)]
    if earlier and isinstance(earlier[-1], ToolMessage):  # a run has failed just after its tools
        del latest[1:]
    if latest:
        _expected(latest[0].id).update(message.id for message in latest)


@lru_cache(MAX_TURNS)
def _expected(last_id: str | None) -> set[str | None]:
    return set()


async def _hear(conversation: Conversation[ToolCallRequest], context: ToolCallRequest) -> None:
    """Their texts are taken only now, when any middleware has redacted them."""
    humans = list(filter(_is_the_users, _messages(context.state)))
    ids = set().union(*(_expected(message.id) for message in humans[-_LOOK_BACK:]))
    for message in (message for message in humans if message.id in ids):
        _expected(message.id).clear()
        # In a graph of agents, one's answer reaches the next as a human message with its name.
        texts = {f"message {message.id}": str(message.text)}
        await conversation.heard(context, texts, may_be_owner=not message.name)


async def call_model(
    conversation: Conversation[ToolCallRequest], request: ModelRequest[Any], handler: AskModel
) -> ModelAnswer:
    try:
        if conversation.models:
            _require_last_place(handler)
            request = _with_a_plain_model(request)
        context = _context(request.state, request.runtime)
        if conversation.transcript:
            await _hear(conversation, context)
        call = await conversation.begin(context, _prompt(request, conversation))
    except Failed as failure:
        refusal = AIMessage(failure.message, response_metadata={"plugward": failure.details})
        # Without the jump, an agent that owes a structured response would ask again.
        return ExtendedModelResponse(ModelResponse([refusal]), Command(update={"jump_to": "end"}))
    async with call:
        try:
            response = await handler(_changed(call, request))
        except StructuredOutputError as error:
            await call.end(_usage(error.ai_message), "")
            raise
        answers = [message for message in response.result if isinstance(message, AIMessage)]
        said = "\n".join(answer.text for answer in answers)
        if not said.strip() and response.structured_response is not None:
            said = as_text(response.structured_response)
        await call.end(_usage(answers[0]) if len(answers) == 1 else None, said)
    return response


def _require_last_place(handler: AskModel) -> None:
    """A later middleware could retry, or switch to another model, without a charge."""
    is_langchains = getattr(handler, "__module__", None) == "langchain.agents.factory"
    if is_langchains and not handler.__name__.startswith("_execute_model"):
        raise not_run(
            "another middleware could repeat it; list PlugwardMiddleware last", "not_allowed"
        )


def _with_a_plain_model(request: ModelRequest[Any]) -> ModelRequest[Any]:
    model: Any = request.model
    settings = request.model_settings
    if hasattr(type(model), "_model"):  # from `init_chat_model`, and the run's config chooses it
        model = model._model(get_config())
    while isinstance(model, RunnableBinding) and model.kwargs:
        model, settings = model.bound, {**model.kwargs, **settings}
    bound = model.bound if isinstance(model, RunnableBinding) else model
    if not isinstance(bound, BaseChatModel):
        raise not_run(f"a {type(model).__name__} does not say which model it calls", "not_allowed")
    return request.override(model=bound, model_settings=settings)


def _prompt(request: ModelRequest[Any], conversation: Conversation[ToolCallRequest]) -> Prompt:
    model, settings = request.model, request.model_settings
    about = model._get_ls_params(**settings) if conversation.models else {}
    given = {**vars(model), **settings}
    places = given, *map(given.get, _EXTRAS)
    kept = _messages(request.state)
    return Prompt(
        model=about.get("ls_model_name") or type(model).__name__,
        provider=about.get("ls_provider"),
        output_limits=values_in(OUTPUT_LIMITS, *places),
        answers=values_in(ANSWERS, *places),
        tool_choice=request.tool_choice,
        parts=_parts(request),
        tools={name: convert_to_openai_tool(t) for t in request.tools if (name := _name(t))},
        turn=None if (at := last_index(kept, _is_the_users)) is None else kept[at].id,
        follows_the_user=ends_in(kept, _is_the_users),
    )


def _parts(request: ModelRequest[Any]) -> Iterator[object]:
    for message in filter(None, [request.system_message, *request.messages]):
        for block in message.content_blocks:
            yield MEDIA if block["type"] in _MEDIA else block.get("text", block)
    schemas = getattr(request.response_format, "schema", None)
    yield getattr(schemas, "model_json_schema", lambda: schemas and str(schemas))()


def _changed(call: ModelCall, request: ModelRequest[Any]) -> ModelRequest[Any]:
    user_at = last_index(request.messages, _is_the_users)
    request = request.override(
        messages=call.injected(request.messages, user_at, HumanMessage),
        tools=[tool for tool in request.tools if _name(tool) not in call.hidden],
    )
    if (most := call.max_output_tokens) is None:
        return request
    fields, settings = _capped(vars(request.model), most), _capped(request.model_settings, most)
    given = fields | settings
    if not any(values_in(OUTPUT_LIMITS, given, *map(given.get, _EXTRAS))):
        own = next((name for name in OUTPUT_LIMITS if name in fields), None)
        (fields if own else settings)[own or "max_tokens"] = most
    if fields.get("stream_usage", True) is None:  # as it is for any server but OpenAI's own
        fields["stream_usage"] = True
    changed = {name: new for name, new in fields.items() if new is not vars(request.model)[name]}
    return request.override(model=request.model.model_copy(update=changed), model_settings=settings)


def _capped(settings: dict[str, Any], most: int) -> dict[str, Any]:
    extras = {name: capped(settings[name], most) for name in _EXTRAS if settings.get(name)}
    return {**capped(settings, most), **extras}


def _usage(answer: AIMessage) -> Usage | None:
    if (used := answer.usage_metadata) is None:
        return None
    cached = used.get("input_token_details", {})
    read, written = cached.get("cache_read"), cached.get("cache_creation")
    return usage_of(used["input_tokens"], used["output_tokens"], read, written)


def _name(tool: object) -> str | None:
    """`None` for a tool that the provider runs."""
    if isinstance(tool, dict):
        return tool["function"].get("name") if "function" in tool else None
    return getattr(tool, "name", None)


def _messages(state: Any) -> list[AnyMessage]:
    return list(state["messages"])


def _is_the_users(message: AnyMessage) -> bool:
    """`lc_source` marks one that a middleware wrote, such as a summary."""
    return isinstance(message, HumanMessage) and "lc_source" not in message.additional_kwargs


def _context(state: Any, runtime: Runtime[Any]) -> ToolCallRequest:
    """So that one `caller` serves both kinds of call. It has no tool."""
    of_a_tool = ToolRuntime(
        state, runtime.context, get_config(), runtime.stream_writer, None, runtime.store
    )
    return ToolCallRequest({"name": "", "args": {}, "id": None}, None, state, of_a_tool)
