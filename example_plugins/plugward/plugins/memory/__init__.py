"""Turn what an agent's owner said in past sessions into memory that the agent can search.

[plugins.memory.settings]
workspace = "workspaces/{agent}"
timezone = "Europe/Berlin"
"""

# A backfill flows _scan (_agents, _trust, _text) -> _spool -> _staging -> the store (_records).
# _mirror derives the index (_index, _terms) and the files (_diary, _promotion) from the store.
# _search and _ranking read the index; _embedder (_model, _vectors) adds meaning to words.
# _run puts these in order, _removal undoes them, and _memory is the way in.

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from plugward.plugins.memory import _commands
from plugward.plugins.memory._agents import agent_of
from plugward.plugins.memory._memory import MAX_HITS, Memory
from plugward.plugins.memory._options import Settings
from plugward.plugins.memory._records import Entry
from plugward.plugins.memory._results import (
    BackfillResult,
    BatchOutcome,
    ForgetResult,
    Hit,
    PromoteResult,
    RebuildResult,
)
from plugward.sdk import PluginApi, ToolContext, plugin

__all__ = [
    "BackfillResult",
    "BatchOutcome",
    "Entry",
    "ForgetResult",
    "Hit",
    "Memory",
    "PromoteResult",
    "RebuildResult",
    "memory",
]


class Search(Struct):
    query: Annotated[str, Meta(description="Plain words, in any language.")]
    limit: Annotated[int, Meta(ge=1, le=MAX_HITS, description="The most hits to return.")] = 10


@plugin("memory", settings=Settings, version="1")
def memory(api: PluginApi[Settings]) -> None:
    library = Memory(api)
    api.expose(library)
    _commands.register(api, library)

    @api.tool(
        "memory_search",
        description="Search what your owner and you said in past sessions. Best hits come first.",
    )
    async def memory_search(params: Search, ctx: ToolContext) -> Any:
        agent = agent_of(ctx.session_key)
        hits = await library.search(params.query, agent=agent, limit=params.limit)
        return msgspec.to_builtins(hits)
