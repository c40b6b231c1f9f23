"""From an annotated function to an HTTP endpoint: admit, parse, call, encode."""

import hashlib
import inspect
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, TypeVar, get_type_hints

import anyio
import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from plugward.host import Host
from plugward.sdk import PlugwardError, UsageError
from plugward.sdk.text import decode, did_you_mean
from plugward.server._auth import Authenticator, Identity, Role, admit
from plugward.server._errors import crash, refusal
from plugward.server._receipts import Receipts

T = TypeVar("T")

_JSON = "application/json"
_DEFAULT_ROLE: dict[str, Role] = {"GET": "approver", "POST": "operator"}


@dataclass
class Waits:
    """The checks that wait for an approval."""

    scopes: set[anyio.CancelScope] = field(default_factory=set)
    ended: bool = False

    def end(self) -> None:
        """For a shutdown. Each is answered as pending."""
        self.ended = True
        for scope in self.scopes:
            scope.cancel()


@dataclass
class Server:
    """What the requests to one app share."""

    host: Host
    authenticate: Authenticator
    max_body: int
    waits: Waits
    _receipts: Receipts | None = None

    async def receipts(self) -> Receipts:
        if self._receipts is None:
            self._receipts = await Receipts.of(self.host.store)
        return self._receipts


@dataclass(frozen=True)
class Visit:
    """One request that was let in."""

    server: Server
    request: Request
    identity: Identity

    @property
    def host(self) -> Host:
        return self.server.host


class Endpoint:
    """`handler` takes a `Visit`, the path's parameters, and a `query` or `body` struct by name.

    Its annotations and its docstring are also the endpoint's entry in the OpenAPI document.
    """

    def __init__(
        self,
        method: Literal["GET", "POST"],
        path: str,
        handler: Callable[..., Awaitable[object]],
        *,
        role: Role | None = None,
        body_allowance: int = 1,
    ) -> None:
        self.method, self.path, self.handler, self.role = (
            method,
            path,
            handler,
            role or _DEFAULT_ROLE[method],
        )
        self._body_allowance = body_allowance
        self.doc = inspect.getdoc(handler) or ""
        types = get_type_hints(handler)
        self.query: Any = types.get("query")
        self.body: Any = types.get("body")
        self.returns: Any = types["return"]

    async def respond(self, server: Server, request: Request) -> Response:
        try:
            visit = Visit(server, request, await admit(request, server.authenticate, self.role))
            arguments = dict(request.path_params)
            if self.query is not None:
                arguments["query"] = _parse_query(request, self.query)
            if self.body is not None:
                data = await _read(request, server.max_body * self._body_allowance)
                arguments["body"] = _parse_body(data, self.body)
            handle = partial(self.handler, visit, **arguments)
            result = await (while_wanted(request, handle) if self.method == "GET" else handle())
            return _answer(request, msgspec.json.encode(result))
        except PlugwardError as error:
            return refusal(error)
        except ClientDisconnect:
            return refusal(UsageError("the connection closed before the request was done"))
        except Exception:
            return crash(request)


async def while_wanted(request: Request, handle: Callable[[], Awaitable[T]]) -> T:
    """Stop when the client leaves, or every abandoned search would run to its end."""
    failure: Exception = ClientDisconnect()

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            continue
        group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        group.start_soon(watch)
        try:
            return await handle()
        except Exception as error:  # raised here, it would come out wrapped in a group
            failure = error
        finally:
            group.cancel_scope.cancel()
    raise failure


def _answer(request: Request, body: bytes) -> Response:
    if request.method == "POST":
        return Response(body, media_type=_JSON)
    tag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
    if tag in request.headers.get("if-none-match", ""):  # it keeps the console's polling small
        return Response(status_code=304, headers={"ETag": tag})
    return Response(body, headers={"ETag": tag}, media_type=_JSON)


async def _read(request: Request, limit: int) -> bytes:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != _JSON:
        # A form on another site cannot send this type, which backs up the check of its origin.
        raise UsageError(f"send the body as Content-Type: {_JSON}", code="unsupported_media_type")
    too_large = UsageError(f"the body is over the limit of {limit:,} bytes", code="body_too_large")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > limit:
        raise too_large
    body = bytearray()
    async with aclosing(request.stream()) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > limit:
                raise too_large
    return bytes(body)


def _parse_body(data: bytes, type: Any) -> Any:
    try:
        fields = msgspec.json.decode(decode(data, "the body"))
    except RecursionError:
        raise UsageError("the body is nested too deeply", code="over_limit") from None
    except msgspec.DecodeError as error:
        raise UsageError(f"the body: {error}") from None
    return _fit(fields, type, "the body", strict=True)


def _parse_query(request: Request, type: Any) -> Any:
    query = request.query_params
    for name in query:
        if len(query.getlist(name)) > 1:
            raise UsageError(f"the query gives {name!r} more than once")
    return _fit(dict(query), type, "the query", strict=False)


def _fit(fields: object, type: Any, what: str, *, strict: bool) -> Any:
    """An unknown key is refused: a misspelt `principal` or filter must not pass in silence."""
    known = type.__struct_encode_fields__
    for name in fields if isinstance(fields, dict) else ():
        if name not in known:
            name = name[:100]
            raise UsageError(f"{what} has an unknown key {name!r}{did_you_mean(name, known)}")
    try:
        return msgspec.convert(fields, type, strict=strict)
    except msgspec.ValidationError as error:
        raise UsageError(f"{what}: {error}") from None
