"""Putting the app together."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from importlib.resources import files

import msgspec
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from plugward.host import Host
from plugward.sdk import ConfigError, UsageError
from plugward.server import (
    _approvals,
    _decisions,
    _fleet,
    _gate,
    _openapi,
    _operator,
    _plugins,
    _turns,
)
from plugward.server._auth import Authenticator, PersonalTokens, Tokens, any_of
from plugward.server._endpoint import Server, Waits
from plugward.server._errors import no_route
from plugward.server._health import health

MAX_BODY = 16 * 2**20

_ENDPOINTS = (
    *_gate.ENDPOINTS,
    *_turns.ENDPOINTS,
    *_approvals.ENDPOINTS,
    *_operator.ENDPOINTS,
    *_decisions.ENDPOINTS,
    *_plugins.ENDPOINTS,
    *_fleet.ENDPOINTS,
)
# Not left to `mimetypes`, which on Windows may call a script plain text.
_MEDIA_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
        " require-trusted-types-for 'script'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def create_app(
    host: Host, *, authenticate: Authenticator | None = None, max_body: int = MAX_BODY
) -> Starlette:
    """An ASGI app with the API and the console.

    `await authenticate(request)` returns an `Identity`, or `None` to refuse. The default is the
    tokens in the environment, and those of `host.operators`. The app's lifespan runs a host that is
    not running yet. A mounted app gets no lifespan, so the outer app must run the host.
    """
    return assemble(host, authenticate, max_body, Waits())


def assemble(
    host: Host, authenticate: Authenticator | None, max_body: int, waits: Waits
) -> Starlette:
    if authenticate is None:
        if (tokens := Tokens.from_env()) is None:
            raise ConfigError(
                "set PLUGWARD_AGENT_TOKEN and PLUGWARD_OPERATOR_TOKEN, or pass `authenticate`"
            )
        authenticate = any_of(tokens, PersonalTokens(host))
    if not isinstance(max_body, int) or max_body < 1:
        raise ConfigError(f"max_body must be a number of bytes, 1 or more, not {max_body!r}")
    server = Server(host, authenticate, max_body, waits)
    routes = [
        *(
            Route(e.path, partial(e.respond, server), methods=[e.method], name=e.handler.__name__)
            for e in _ENDPOINTS
        ),
        Route("/health", partial(health, host), name="health"),
        Route("/openapi.json", _describe),
        *_console(),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(_with_headers)],
        exception_handlers={404: no_route, 405: no_route},
        lifespan=lambda _: running(host),
    )


@asynccontextmanager
async def running(host: Host) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(host)
        except UsageError as error:
            if error.code != "already_running":
                raise
        yield


async def _describe(request: Request) -> Response:
    servers = [{"url": request.scope.get("root_path") or "/"}]
    document = _openapi.document(_ENDPOINTS) | {"servers": servers}
    return Response(msgspec.json.encode(document), media_type="application/json")


def _console() -> list[Route]:
    """A route for each file. They hold no data, so they need no credential."""

    async def send(content: bytes, media_type: str, request: Request) -> Response:
        return Response(content, media_type=media_type)

    return [
        Route(
            "/" if file.name == "index.html" else f"/console/{file.name}",
            partial(send, file.read_bytes(), media_type),
            name=file.name,
        )
        for file in (files(__package__) / "console").iterdir()
        if (media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]))
    ]


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await app(scope, receive, send_with_headers)

    return guarded
