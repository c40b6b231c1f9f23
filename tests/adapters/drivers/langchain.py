import json
import os
import uuid
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiosqlite
import anyio
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from plugward.adapters.langchain import PlugwardMiddleware
from tests.adapters.drivers import Run
from tests.support import KEY

PAUSES = True


class Scripted(BaseChatModel):
    calls: Any
    seen: Any
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        self.seen.offered = [convert_to_openai_tool(tool)["function"]["name"] for tool in tools]
        return self

    def _generate(self, messages, *_, **__):
        if answers := [message for message in messages if isinstance(message, ToolMessage)]:
            self.seen.results = [(m.status == "success", str(m.content)) for m in answers]
            message = AIMessage("done")
        else:
            made = [
                {"name": name, "args": args, "id": f"c{n}"}
                for n, (name, args) in enumerate(self.calls)
            ]
            message = AIMessage("", tool_calls=made)
        return ChatResult(generations=[ChatGeneration(message=message)])


@asynccontextmanager
async def checkpoints(path):
    if path is None:
        yield None
        return
    connection = await aiosqlite.connect(path)
    try:
        yield AsyncSqliteSaver(connection)
    finally:
        # A cancelled close leaves its thread to call a loop that has ended, in some later test.
        with anyio.CancelScope(shield=True):
            await connection.close()


async def drive(host, tools, calls, options, start, path, session):
    seen = Run()
    config = {"configurable": {"thread_id": session, "user_id": "ann"}}
    async with checkpoints(path) as saver:
        middleware = [PlugwardMiddleware(host, **options)]
        model = Scripted(calls=calls, seen=seen)
        agent = create_agent(model, tools.functions, middleware=middleware, checkpointer=saver)
        if "__interrupt__" in await agent.ainvoke(start, config):
            seen.saved = json.dumps([path, session])
    return seen


def scratch():
    folder = Path(os.environ["XDG_STATE_HOME"])
    folder.mkdir(exist_ok=True)
    return folder / f"{uuid.uuid4()}.db"


async def run(host, tools, calls, session=KEY, **options):
    path = str(scratch()) if session else None
    start = {"messages": [("user", "go")]}
    return await drive(host, tools, calls, options, start, path, session)


async def resume(host, tools, saved, **options):
    path, session = json.loads(saved)
    copy = scratch()  # as if each worker had read the checkpoint before the other wrote to it
    copy.write_bytes(Path(path).read_bytes())
    return await drive(host, tools, [], options, Command(resume=True), str(copy), session)


def run_sync(host, tools, calls):
    model, middleware = Scripted(calls=calls, seen=Run()), [PlugwardMiddleware(host)]
    agent = create_agent(model, tools.functions, middleware=middleware)
    agent.invoke({"messages": [("user", "go")]}, {"configurable": {"thread_id": KEY}})
    return model.seen
