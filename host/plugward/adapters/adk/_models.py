"""ADK's requests to a model, and the user's message.

A later callback can change a request, and an earlier one can keep its response from us. Only at the
model itself is it certain what was sent, so the method by which a flow picks the model is wrapped.
"""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from functools import cache
from typing import Any

from google.adk.agents import InvocationContext
from google.adk.agents.invocation_context import LlmCallsLimitExceededError
from google.adk.flows.llm_flows.base_llm_flow import BaseLlmFlow
from google.adk.models import BaseLlm, FallbackModel
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.tools.tool_context import ToolContext
from google.genai.types import Content, Part, Tool

from plugward.adapters._conversation import Conversation, ModelCall, Prompt, last_index
from plugward.adapters._frameworks import rely_on
from plugward.adapters._running import Failed
from plugward.adapters._tokens import MEDIA, Usage, usage_of

_Conversation = Conversation[ToolContext]


async def hear(conversation: _Conversation, run: InvocationContext) -> None:
    if conversation.transcript and (text := _text(run.user_content)):
        await conversation.heard(ToolContext(run), {f"invocation {run.invocation_id}": text})


@cache
def watch_models() -> None:
    rely_on("google-adk", {"BaseLlmFlow._get_llm": lambda: BaseLlmFlow._get_llm})
    pick = BaseLlmFlow._get_llm

    async def get_llm(flow: BaseLlmFlow, run: InvocationContext) -> BaseLlm:
        llm = await pick(flow, run)
        conversation = getattr(run.plugin_manager.get_plugin("plugward"), "_conversation", None)
        if conversation is None or not conversation.is_on:
            return llm
        if run.live_request_queue is not None or (run.run_config and run.run_config.support_cfc):
            conversation.refuse_realtime()
            return llm
        return _guarded(llm, conversation, run)

    BaseLlmFlow._get_llm = get_llm  # type: ignore[method-assign,assignment]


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

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        async with await self._begin(llm_request) as call:
            # ADK runs a response's tools before it asks for the next. So a whole one is held until
            # another comes, or the call has been settled.
            held, usage, said = None, None, []
            responses = self.llm.generate_content_async(_changed(call, llm_request), stream=stream)
            async with aclosing(responses):
                async for response in responses:
                    call.streamed, usage = True, _usage(response) or usage
                    if held is not None:
                        yield held
                    if held := None if response.partial else response:
                        said.append(_text(response.content))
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
            max_output_tokens=request.config.max_output_tokens,
            parts=_parts(request),
            tools={function.name: function.to_json_dict() for function in declared},
            turn=self.run.invocation_id,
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
            last_index(contents, lambda content: content.role == "user" and _text(content)),
            lambda text: Content(role="user", parts=[Part(text=text)]),
        )
    return request.model_copy(update={"config": config, "contents": contents})


def _without(call: ModelCall, tool: Any) -> Any:
    if not (isinstance(tool, Tool) and tool.function_declarations):
        return tool
    shown = [each for each in tool.function_declarations if each.name not in call.hidden]
    tool = tool.model_copy(update={"function_declarations": shown or None})
    return tool if tool.to_json_dict() else None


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


def _text(content: Content | None) -> str:
    parts = content.parts or () if content else ()
    return "\n".join(part.text for part in parts if part.text and not part.thought)
