"""A small agent server whose workers share one budget and one list of approvals. See README.md."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from uuid import UUID, uuid4

from anyio import Path
from fastapi import Body, FastAPI, HTTPException
from pydantic_ai import (
    Agent,
    AgentRunResult,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.function import AgentInfo, FunctionModel

from plugward.adapters.pydantic_ai import PlugwardCapability
from plugward.host import Host

PAYMENTS, PAUSED = Path("payments.log"), Path("paused")


def offline_model(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    """Stands in for a model: it pays each number in the prompt, and then tells what happened."""
    parts = messages[-1].parts
    prompt = " ".join(str(part.content) for part in parts if isinstance(part, UserPromptPart))
    if amounts := re.findall(r"\d{1,9}", prompt):
        return ModelResponse([ToolCallPart("pay", {"amount": int(amount)}) for amount in amounts])
    results = [str(part.content) for part in parts if isinstance(part, ToolReturnPart)]
    return ModelResponse([TextPart("\n".join(results) or "Name an amount to pay.")])


async def pay(amount: int) -> str:
    """Pay an amount."""
    async with await PAYMENTS.open("a") as log:
        await log.write(f"{amount}\n")
    return f"Paid {amount}."


host = Host.from_config("plugward.toml")
agent = Agent[None, str | DeferredToolRequests](
    FunctionModel(offline_model),
    tools=[pay],
    output_type=[str, DeferredToolRequests],
    capabilities=[PlugwardCapability(host)],  # the one line that guards it
)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    await PAUSED.mkdir(exist_ok=True)
    async with host:
        yield


app = FastAPI(title="Plugward example", lifespan=lifespan)


@app.post("/chat/{session}")
async def chat(session: str, message: str = Body(embed=True, max_length=1000)) -> dict[str, Any]:
    # A real server takes the session from its login: whoever picks the key picks the budget.
    return await respond(await agent.run(message, conversation_id=f"chat:{session}"))


@app.post("/resume/{run}")
async def resume(run: UUID) -> dict[str, Any]:
    """Safe to call early, twice, or on both workers at once: the store decides what may run."""
    if not await (saved := PAUSED / f"{run}.json").exists():
        raise HTTPException(404, "there is no such paused run")
    history = ModelMessagesTypeAdapter.validate_json(await saved.read_bytes())
    parts = [part for message in history for part in message.parts]
    answered = {part.tool_call_id for part in parts if isinstance(part, ToolReturnPart)}
    waiting = {part.tool_call_id for part in parts if isinstance(part, ToolCallPart)} - answered
    go_on = DeferredToolResults(approvals=dict.fromkeys(waiting, True))
    return await respond(await agent.run(message_history=history, deferred_tool_results=go_on))


async def respond(result: AgentRunResult[str | DeferredToolRequests]) -> dict[str, Any]:
    if isinstance(result.output, str):
        return {"worker": os.getpid(), "reply": result.output}
    run = uuid4()
    await (PAUSED / f"{run}.json").write_bytes(result.all_messages_json())
    approvals = [about["plugward"]["approval_id"] for about in result.output.metadata.values()]
    return {"worker": os.getpid(), "approvals": approvals, "resume": f"/resume/{run}"}
