"""Running the app on its own, on uvicorn."""

import asyncio
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from plugward.host import Host
from plugward.sdk import ConfigError
from plugward.server._app import MAX_BODY, assemble, running
from plugward.server._auth import Authenticator
from plugward.server._endpoint import Waits

_BACKLOG = 2048
_GRACE = 20  # seconds for requests in flight; the drain must still fit into a supervisor's 30


async def serve(
    host: Host,
    *,
    port: int = 8787,
    bind: str = "127.0.0.1",
    authenticate: Authenticator | None = None,
    max_body: int = MAX_BODY,
    on_ready: Callable[[str], object] = lambda url: None,
) -> None:
    """Run the host and its app until SIGTERM, SIGINT or cancellation.

    Requests in flight are finished, and then the writer is drained.
    `on_ready` gets the address once connections are taken. Port 0 picks a free one. This needs
    asyncio; on trio, give `create_app` to a server that runs there.
    """
    import uvicorn

    from plugward.server._connections import ACCEPTED_AT_ONCE, Connection

    app = assemble(host, authenticate, max_body, waits := Waits())
    options = uvicorn.Config(
        app,
        http=Connection,
        backlog=ACCEPTED_AT_ONCE,
        lifespan="off",
        ws="none",
        log_config=None,
        timeout_graceful_shutdown=_GRACE,
    )

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            listener.listen(_BACKLOG)  # asyncio has one number for the queue, and for a batch

        async def on_tick(self, counter: int) -> bool:
            if counter % 10 == 0:  # once a second
                for connection in list(self.server_state.connections):
                    if isinstance(connection, Connection):
                        connection.drop_if_stalled(time.monotonic())
            return await super().on_tick(counter)

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            waits.end()
            await super().shutdown(sockets)

    server = Server(options)

    def stop(*_: object) -> None:
        server.should_exit = True

    with _listen(bind, port) as listener, _on_signals(stop):
        async with running(host):
            on_ready(_url(listener))
            serving = asyncio.create_task(server.serve([listener]))
            try:
                await asyncio.shield(serving)
            finally:
                stop()  # cancelled, uvicorn would leave its connections open
                with anyio.CancelScope(shield=True):
                    await serving


def _listen(bind: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in bind else socket.AF_INET
        listener = socket.create_server((bind, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError, TypeError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        message = f"cannot listen on {bind}, port {port}: {cause.partition(' (while')[0]}"
        raise ConfigError(message, code="cannot_listen") from None
    # asyncio does this only for sockets of its own making. Without it, each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


@contextmanager
def _on_signals(handler: Callable[..., None]) -> Iterator[None]:
    """uvicorn raises a signal again when it is done, which by default would cut off the drain."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
