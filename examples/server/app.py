"""A support agent for many tenants, whose limits are all in plugward.toml. See README.md."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any
from uuid import UUID, uuid4

import shop
from anyio import Path
from fastapi import Body, Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessagesTypeAdapter,
    RunContext,
    ToolCallPart,
    ToolReturnPart,
    UsageLimitExceeded,
)

from plugward.adapters import Caller, ModelCalls
from plugward.adapters.pydantic_ai import PlugwardCapability
from plugward.host import Host

PAUSED = Path("paused")


def caller(ctx: RunContext[shop.User]) -> Caller:
    """The budgets hang on the login, so a user who opens a new ticket gets no new budget."""
    user, ticket = ctx.deps, ctx.conversation_id
    attrs = {"tenant": user.tenant, "plan": user.plan}
    return Caller(f"{user.name}:{ticket}", principal=user.name, attrs=attrs, owner=True)


host = Host.from_config("plugward.toml")
guard = PlugwardCapability(
    host, caller=caller, models=ModelCalls(max_output_tokens=500), transcript=True, hide_tools=True
)
agent = Agent[shop.User, str | DeferredToolRequests](
    shop.offline_model,
    deps_type=shop.User,
    tools=[shop.search, shop.get_order, shop.refund, shop.send_email, shop.export_orders],
    output_type=[str, DeferredToolRequests],
    capabilities=[guard],
)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    await PAUSED.mkdir(exist_ok=True)
    async with host:
        yield


def signed_in(login: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> shop.User:
    if (user := shop.USERS_BY_TOKEN.get(login.credentials)) is None:
        raise HTTPException(401, "there is no such token")
    return user


app = FastAPI(title="Plugward example", lifespan=lifespan)
SignedIn = Annotated[shop.User, Depends(signed_in)]


@app.post("/tickets/{ticket}")
async def chat(
    ticket: int, user: SignedIn, message: Annotated[str, Body(embed=True, max_length=1000)]
) -> dict[str, Any]:
    return await respond(user, user_prompt=message, conversation_id=str(ticket))


@app.post("/resume/{run}")
async def resume(run: UUID, user: SignedIn) -> dict[str, Any]:
    """Safe to call early, twice, or on both workers at once: the store decides what may run."""
    if not await (saved := PAUSED / f"{user.name}-{run}.json").exists():
        raise HTTPException(404, "there is no such paused run")
    history = ModelMessagesTypeAdapter.validate_json(await saved.read_bytes())
    parts = [part for message in history for part in message.parts]
    answered = {part.tool_call_id for part in parts if isinstance(part, ToolReturnPart)}
    waiting = {part.tool_call_id for part in parts if isinstance(part, ToolCallPart)} - answered
    go_on = DeferredToolResults(approvals=dict.fromkeys(waiting, True))
    return await respond(user, message_history=history, deferred_tool_results=go_on)


async def respond(user: shop.User, **start: Any) -> dict[str, Any]:
    try:
        result = await agent.run(deps=user, **start)
    except UsageLimitExceeded as spent:
        raise HTTPException(429, str(spent)) from None
    if isinstance(result.output, str):
        return {"worker": os.getpid(), "reply": result.output}
    run = uuid4()
    await (PAUSED / f"{user.name}-{run}.json").write_bytes(result.all_messages_json())
    approvals = [about["plugward"]["approval_id"] for about in result.output.metadata.values()]
    return {"worker": os.getpid(), "approvals": approvals, "resume": f"/resume/{run}"}
