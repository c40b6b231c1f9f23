"""ADK's requests to a model, and the user's message.

A later callback can change a request, and an earlier one can keep its response from us. Only at the
model itself is it certain what was sent, so the method by which a flow picks the model is wrapped.
"""

import copy
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

from google.adk.agents import InvocationContext
from google.adk.agents.invocation_context import LlmCallsLimitExceededError
from google.adk.apps import compaction
from google.adk.apps.llm_event_summarizer import LlmEventSummarizer
from google.adk.flows.llm_flows.base_llm_flow import BaseLlmFlow
from google.adk.models import BaseLlm, FallbackModel
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.sessions import Session
from google.adk.tools.tool_context import ToolContext
from google.genai.types import Content, Part, Tool

from plugward.adapters._conversation import Conversation, ModelCall, Prompt, ends_in, last_index
from plugward.adapters._frameworks import rely_on
from plugward.adapters._running import Failed, as_text
from plugward.adapters._tokens import MEDIA, Usage, usage_of

_Conversation = Conversation[ToolContext]

_runs = WeakValueDictionary[int, InvocationContext]()
"""By the identity of their sessions, which is all that a compaction is told of them."""


async def hear(conversation: _Conversation, run: InvocationContext) -> None:
    if conversation.models:
        _runs[id(run.session)] = run
    if conversation.transcript and (text := _text(run.user_content)):
        await conversation.heard(ToolContext(run), {f"invocation {run.invocation_id}": text})


@cache
def watch_models() -> None:
    probes = {
        "BaseLlmFlow._get_llm": lambda: BaseLlmFlow._get_llm,
        "compaction._summarize_events_with_trace": lambda: compaction._summarize_events_with_trace,
    }
    rely_on("google-adk", probes)
    pick, compact = BaseLlmFlow._get_llm, compaction._summarize_events_with_trace

    async def get_llm(flow: BaseLlmFlow, run: InvocationContext) -> BaseLlm:
        llm = await pick(flow, run)
        if (conversation := _conversation_of(run)) is None or not conversation.is_on:
            return llm
        if run.live_request_queue is not None or (run.run_config and run.run_config.support_cfc):
            conversation.refuse_realtime()
            return llm
        return _guarded(llm, conversation, run)

    async def summarize(*, session: Session, config: Any, **rest: Any) -> Any:
        run = _runs.get(id(session))
        if run is None or not isinstance(config.summarizer, LlmEventSummarizer):
            return await compact(session=session, config=config, **rest)
        config = config.model_copy(update={"summarizer": (own := copy.copy(config.summarizer))})
        llm, conversation = own._llm, _conversation_of(run)
        own._llm = _Guarded(
            model=llm.model, llm=llm, conversation=conversation, run=run, is_summary=True
        )
        with suppress(LlmCallsLimitExceededError):  # the history just stays as it is
            return await compact(session=session, config=config, **rest)

    BaseLlmFlow._get_llm = get_llm  # type: ignore[method-assign,assignment]
    compaction._summarize_events_with_trace = summarize


def _conversation_of(run: InvocationContext) -> _Conversation | None:
    return getattr(run.plugin_manager.get_plugin("plugward"), "_conversation", None)


def _guarded(llm: BaseLlm, conversation: _Conversation, run: InvocationContext) -> BaseLlm:
    """Each model of a fallback chain is checked under its own name."""
    if isinstance(llm, FallbackModel):
        models = [_guarded(llm._delegate(entry), conversation, run) for entry in llm.models]
        return llm.model_copy(update={"models": models})
    return _Guarded(model=llm.model, llm=llm, conversation=conversation, run=run)


class _Guarded(BaseLlm):
    llm: Any
    conversation: Any
    run: Any
    is_summary: bool = False

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        async with await self._begin(llm_request) as call:
            # ADK runs a response's tools before it asks for the next. So a whole one is held until
            # another comes, or the call has been settled.
            held, usage, said = None, None, list[str]()
            responses = self.llm.generate_content_async(_changed(call, llm_request), stream=stream)
            async with aclosing(responses):
                async for response in responses:
                    call.streamed, usage = True, _usage(response) or usage
                    if held is not None:
                        yield held
                    if held := None if response.partial else response:
                        said += _text(response.content), *_structured(response)
                    else:
                        yield response
            await call.end(usage, "\n".join(filter(None, said)))
        if held is not None:
            yield held

    async def _begin(self, request: LlmRequest) -> ModelCall:
        declared = (
            function
            for tool in request.config.tools or ()
            for function in getattr(tool, "function_declarations", None) or ()
        )
        prompt = Prompt(
            model=request.model or self.model,
            output_limits=[request.config.max_output_tokens],
            answers=[request.config.candidate_count],
            tool_choice=_tool_choice(request),
            is_nested=self.is_summary,
            parts=_parts(request),
            tools={function.name: function.to_json_dict() for function in declared},
            turn=self.run.invocation_id,
            follows_the_user=ends_in(request.contents, _is_the_users),
        )
        conversation: _Conversation = self.conversation
        try:
            return await conversation.begin(ToolContext(self.run), prompt)
        except Failed as failure:
            raise LlmCallsLimitExceededError(failure.message) from None


def _changed(call: ModelCall, request: LlmRequest) -> LlmRequest:
    """A copy, since a fallback sends the same request again."""
    config, contents = request.config.model_copy(), request.contents
    config.max_output_tokens = call.max_output_tokens or config.max_output_tokens
    if call.hidden:
        config.tools = [shown for tool in config.tools or () if (shown := _without(call, tool))]
    if call.injections:
        contents = call.injected(
            contents,
            last_index(contents, _is_the_users),
            lambda text: Content(role="user", parts=[Part(text=text)]),
        )
    return request.model_copy(update={"config": config, "contents": contents})


def _without(call: ModelCall, tool: Any) -> Any:
    if not (isinstance(tool, Tool) and tool.function_declarations):
        return tool
    shown = [each for each in tool.function_declarations if each.name not in call.hidden]
    tool = tool.model_copy(update={"function_declarations": shown or None})
    return tool if tool.to_json_dict() else None


def _tool_choice(request: LlmRequest) -> object:
    config = request.config.tool_config and request.config.tool_config.function_calling_config
    return config and (config.allowed_function_names or ("any" if config.mode == "ANY" else None))


def _structured(response: LlmResponse) -> list[str]:
    """An agent with tools and an `output_schema` gives its answer by a call."""
    calls = (part.function_call for part in (response.content and response.content.parts) or ())
    return [as_text(call.args) for call in calls if call and call.name == "set_model_response"]


def _parts(request: LlmRequest) -> Iterator[object]:
    yield request.config.system_instruction
    schema = request.config.response_schema or request.config.response_json_schema
    yield getattr(schema, "model_json_schema", lambda: schema and str(schema))()
    for part in (part for content in request.contents for part in content.parts or ()):
        if part.inline_data or part.file_data:
            yield MEDIA
        else:
            yield part.text or part.model_dump(exclude_none=True, exclude={"thought_signature"})


def _usage(response: LlmResponse) -> Usage | None:
    if (used := response.usage_metadata) is None:
        return None
    read = (used.prompt_token_count or 0) + (used.tool_use_prompt_token_count or 0)
    written = (used.candidates_token_count or 0) + (used.thoughts_token_count or 0)
    if used.total_token_count:  # some providers count thoughts among the candidates too
        written = max(used.total_token_count - read, 0)
    return usage_of(read, written, used.cached_content_token_count)


def _is_the_users(content: Content) -> bool:
    """A tool's result has the role `user` too, but no text."""
    return content.role == "user" and bool(_text(content))


def _text(content: Content | None) -> str:
    parts = content.parts or () if content else ()
    return "\n".join(part.text for part in parts if part.text and not part.thought)
