"""What a real server has already: its users, its tools and a model. Nothing here knows Plugward."""

import re
from dataclasses import dataclass

from anyio import Path
from pydantic_ai import (
    ModelMessage,
    ModelResponse,
    RunContext,
    TextPart,
    ToolCallPart,
    ToolFailed,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.function import AgentInfo, FunctionModel


@dataclass(frozen=True)
class User:
    name: str
    tenant: str
    plan: str


USERS_BY_TOKEN = {
    "ann-token": User("ann", "acme", "pro"),
    "abe-token": User("abe", "acme", "pro"),
    "gus-token": User("gus", "globex", "free"),
}


async def search(query: str) -> str:
    """Search the help pages."""
    return f"No page mentions {query!r}."


async def refund(ctx: RunContext[User], order: str, amount: int) -> str:
    """Refund some of an order."""
    if order.startswith("X"):
        raise ToolFailed(f"The bank refused the refund of {order}.")
    async with await Path("refunds.log").open("a") as log:
        await log.write(f"{ctx.deps.tenant} {order} {amount}\n")
    return f"Refunded {amount} of {order}."


async def export_orders(ctx: RunContext[User]) -> str:
    """Export all orders."""
    return f"The orders of {ctx.deps.tenant} are on their way."


def _answer(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    """It knows `refund A1 50`, `search WORD` and `export`, and then tells what happened."""
    parts = messages[-1].parts
    if results := [str(part.content) for part in parts if isinstance(part, ToolReturnPart)]:
        return ModelResponse([TextPart("\n".join(results))])
    prompt = " ".join(str(part.content) for part in parts if isinstance(part, UserPromptPart))
    calls = [
        *(
            ToolCallPart("refund", {"order": order, "amount": int(amount)})
            for order, amount in re.findall(r"refund (\w+) (\d{1,9})", prompt)
        ),
        *(ToolCallPart("search", {"query": word}) for word in re.findall(r"search (\w+)", prompt)),
        *(ToolCallPart("export_orders", {}) for _ in re.findall("export", prompt)),
    ]
    tools = ", ".join(tool.name for tool in info.function_tools)
    return ModelResponse(calls or [TextPart(f"I can use {tools}.")])


offline_model = FunctionModel(_answer, model_name="offline")
