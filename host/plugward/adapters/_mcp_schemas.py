"""The schemas of a proxied server's tools. The proxy asks for them, since a client need not."""

from collections.abc import Awaitable, Callable

import anyio

from plugward.adapters._arguments import Json, Reader, by_remote_schema
from plugward.adapters._checker import not_run

MAX_PAGES = 1000
_PATIENCE = 30.0  # seconds, for all pages together


class Schemas:
    """`list_tools` gives one page for the params of a `tools/list`."""

    def __init__(self, list_tools: Callable[[Json], Awaitable[Json]]) -> None:
        self._list_tools = list_tools
        self._known: dict[str, Json] = {}
        self._listing = anyio.Lock()

    def forget(self) -> None:
        self._known = {}

    async def reader_for(self, call: Json) -> Reader | None:
        """`None` for a tool that the server does not list. Its params are judged as they are."""
        if not isinstance(name := call.get("name"), str):
            return None
        if name not in (known := self._known):
            with anyio.move_on_after(_PATIENCE) as waiting:
                known = await self._fetch(name, call.get("_meta"))
            if waiting.cancelled_caught:
                raise not_run("the server did not list its tools in time", "unknown_schema")
        alike = (known[other] for other in known if other.casefold() == name.casefold())
        schema = known.get(name) or next(alike, None)
        return None if schema is None else by_remote_schema(schema)

    async def _fetch(self, name: str, meta: object) -> dict[str, Json]:
        # In the newer protocol, each request says there who the client is and what it can do.
        params: Json = {}
        if isinstance(meta, dict):
            params["_meta"] = {key: part for key, part in meta.items() if key != "progressToken"}
        async with self._listing:
            if name in (known := self._known):
                return known
            listed: dict[str, Json] = {}
            for _ in range(MAX_PAGES):
                page = await self._list_tools(params)
                for tool in tools if isinstance(tools := page.get("tools"), list) else ():
                    match tool:
                        case {"name": str(listed_name), "inputSchema": dict(schema)}:
                            listed[listed_name] = schema
                if not page.get("nextCursor"):
                    known.update(listed)  # which is no longer ours if the list changed meanwhile
                    return listed
                params = params | {"cursor": page["nextCursor"]}
        raise not_run(f"the server lists over {MAX_PAGES:,} pages of tools", "unknown_schema")
