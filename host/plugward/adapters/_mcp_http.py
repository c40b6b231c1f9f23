"""The far end of `plugward mcp-proxy --url`: a server that speaks streamable HTTP.

A redirect to another origin is not followed.
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from plugward.adapters._arguments import Json
from plugward.adapters._checker import logger
from plugward.adapters._frameworks import needs_extra

with needs_extra("mcp", "plugward mcp-proxy", "mcp"):
    import httpx2
    from mcp.client.streamable_http import streamable_http_client
    from mcp.shared import inbound
    from mcp.shared.message import ClientMessageMetadata, SessionMessage
    from mcp.types import PROTOCOL_VERSION_META_KEY, JSONRPCRequest, JSONRPCResponse

_CONNECT_TIMEOUT = 30.0


@asynccontextmanager
async def remote(url: str, headers: Mapping[str, str], limit: int) -> AsyncIterator["Remote"]:
    """A request that fails on the way gets an error, and the next one is tried afresh."""

    async def look_at(response: httpx2.Response) -> None:
        if response.status_code in (401, 403):  # the client hears only that there was an error
            logger.warning("the server answered %d; check --header", response.status_code)
        if response.headers.get("content-type", "").startswith("application/json"):
            response.stream = _Limited(response.stream, limit)

    client = httpx2.AsyncClient(
        headers={"Accept-Encoding": "identity", **headers},  # so that the limit counts real bytes
        timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT),  # a tool may take any time
        limits=httpx2.Limits(max_connections=None),  # the relay has a limit of its own
        event_hooks={"response": [look_at]},
    )
    options: Json = {"max_sse_event_size": limit, "keep_open_on_network_error": True}
    async with client, streamable_http_client(url, http_client=client, **options) as streams:
        yield Remote(*streams)


class Remote:
    """Adds the headers in which HTTP repeats a part of each message. A stdio client sends none."""

    overran = False  # here a message that is too long fails only its own request

    def __init__(self, reader: Any, writer: Any) -> None:
        self._reader, self._writer = reader, writer
        self._agreed_version: str | None = None
        self._schemas: dict[str, Json] = {}
        self._awaited: set[object] = set()

    async def send(self, item: SessionMessage) -> None:
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: self._agreed_version or ""}
        if isinstance(request := item.message, JSONRPCRequest):
            headers = {} if request.method == "initialize" else headers | self._headers_of(request)
            if request.method in ("initialize", "tools/list"):
                self._awaited.add(request.id)
        given = {name: value for name, value in headers.items() if value}
        await self._writer.send(SessionMessage(item.message, ClientMessageMetadata(headers=given)))

    async def __aiter__(self) -> AsyncIterator[SessionMessage | Exception]:
        async for item in self._reader:
            message = getattr(item, "message", None)
            if (id := getattr(message, "id", None)) in self._awaited:
                self._awaited.discard(id)
                if isinstance(message, JSONRPCResponse):
                    self._learn(message.result)
            yield item

    def _learn(self, result: Json) -> None:
        match result:
            case {"protocolVersion": str(version)}:
                self._agreed_version = inbound.encode_header_value(version)
            case {"tools": list(tools)}:
                for tool in tools:
                    match tool:
                        case {"name": str(name), "inputSchema": dict(schema)}:
                            self._schemas[name] = schema

    def _headers_of(self, request: JSONRPCRequest) -> dict[str, str]:
        """In the newer protocol, each request names its own version."""
        params = request.params or {}
        meta = params.get("_meta")
        if not (isinstance(meta, dict) and (version := meta.get(PROTOCOL_VERSION_META_KEY))):
            return {}
        name = params.get(inbound.NAME_BEARING_METHODS.get(request.method, ""), "")
        plain = {
            inbound.MCP_PROTOCOL_VERSION_HEADER: version,
            inbound.MCP_METHOD_HEADER: request.method,
            inbound.MCP_NAME_HEADER: name,
        }
        headers = {key: inbound.encode_header_value(str(value)) for key, value in plain.items()}
        if request.method == "tools/call" and (schema := self._schemas.get(str(name))):
            mirrored = inbound.x_mcp_header_map(schema)
            headers |= inbound.mcp_param_headers(mirrored, params.get("arguments") or {})
        return headers


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, stream: Any, limit: int) -> None:
        self._stream, self._limit = stream, limit

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > self._limit:
                raise httpx2.ReadError(f"a message is over the limit of {self._limit:,} bytes")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
