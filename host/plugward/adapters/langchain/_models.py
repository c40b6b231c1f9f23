"""LangChain's requests to a model, and the user's messages."""

from collections.abc import Awaitable, Callable, Iterator
from itertools import takewhile
from typing import Any

from langchain.agents.middleware import ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langchain_core.runnables import RunnableBinding
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.config import get_config
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolRuntime
from langgraph.runtime import Runtime
from langgraph.types import Command

from plugward.adapters._checker import not_run
from plugward.adapters._conversation import Conversation, ModelCall, Prompt, last_index
from plugward.adapters._running import Failed, as_text
from plugward.adapters._tokens import MEDIA, Usage, usage_of

AskModel = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
ModelAnswer = ModelResponse[Any] | ExtendedModelResponse[Any]

# Each provider's package has its own name for it.
_OUTPUT_LIMITS = (
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
    *("num_predict", "max_new_tokens"),
)
_MEDIA = ("image", "audio", "video", "file")


async def hear(
    conversation: Conversation[ToolCallRequest], state: Any, runtime: Runtime[Any]
) -> None:
    latest = list(takewhile(_is_the_users, reversed(_messages(state))))
    texts = {f"message {message.id}": str(message.text) for message in reversed(latest)}
    await conversation.heard(_context(state, runtime), texts)


async def call_model(
    conversation: Conversation[ToolCallRequest], request: ModelRequest[Any], handler: AskModel
) -> ModelAnswer:
    try:
        if conversation.models:
            _require_last_place(handler)
            request = _with_a_plain_model(request)
        context = _context(request.state, request.runtime)
        call = await conversation.begin(context, _prompt(request, conversation))
    except Failed as failure:
        refusal = AIMessage(failure.message, response_metadata={"plugward": failure.details})
        # Without the jump, an agent that owes a structured response would ask again.
        return ExtendedModelResponse(ModelResponse([refusal]), Command(update={"jump_to": "end"}))
    async with call:
        response = await handler(_changed(call, request))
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
    limits = (settings.get(name) or getattr(model, name, None) for name in _OUTPUT_LIMITS)
    kept = _messages(request.state)
    return Prompt(
        model=about.get("ls_model_name") or type(model).__name__,
        provider=about.get("ls_provider"),
        max_output_tokens=next(filter(None, limits), None),
        parts=_parts(request),
        tools={name: convert_to_openai_tool(t) for t in request.tools if (name := _name(t))},
        turn=None if (at := last_index(kept, _is_the_users)) is None else kept[at].id,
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
    model, settings = request.model, request.model_settings
    given = [name for name in _OUTPUT_LIMITS if name in settings]
    fields = [name for name in _OUTPUT_LIMITS if name in type(model).model_fields]
    if fields and not given:
        return request.override(model=model.model_copy(update={fields[0]: most}))
    return request.override(model_settings=settings | dict.fromkeys(given or ["max_tokens"], most))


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
