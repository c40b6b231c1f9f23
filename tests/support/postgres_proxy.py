"""A proxy on loopback that reads enough of PostgreSQL's protocol to spoil a chosen commit."""

import re
import socket
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue

MOMENTS = ("before", "during", "after", "late")


class Cut:
    """What to do to the next commit. In every case, the client's connection is cut.

    `before`: the server never gets it. `during`: the cut comes as the server gets it. `after`: the
    cut comes once the server has answered. `late`: the server gets it only upon `release`.
    """

    def __init__(self, moment, then=lambda: None):
        self.moment, self.then = moment, then
        self.made = threading.Event()
        self.release = threading.Event()
        self.answered = threading.Event()


class Proxy:
    """Stands in front of a `Cluster`. Stores reach it through `url`."""

    def __init__(self, cluster):
        self._target = ("127.0.0.1", cluster.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        port = self._listener.getsockname()[1]
        self.url = cluster.url.replace(f":{cluster.port}/", f":{port}/")
        self.url += "?sslmode=disable&gssencmode=disable"
        self.requests = []
        """The SQL of each round trip, while `recording`."""
        self.recording = False
        self.connections = 0
        self._refusing = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._cuts = SimpleQueue()
        self._sockets = set()

    def __enter__(self):
        _start(self._accept)
        return self

    def __exit__(self, *exc_info):
        _hang_up(self._listener)
        self._listener.close()
        self.sever()
        self._flowing.set()

    def cut_next_commit(self, moment, then=lambda: None):
        """`then` runs just before the client's connection is cut."""
        self._cuts.put(cut := Cut(moment, then))
        return cut

    def sever(self):
        _hang_up(*self._sockets)

    def go_down(self):
        self._refusing = True
        self.sever()

    def go_silent(self):
        """Keep every connection open, and pass nothing on."""
        self._flowing.clear()

    def come_back(self):
        self._refusing = False
        self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                _start(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        self.connections += 1
        with client, suppress(OSError, EOFError):
            if self._refusing:
                return
            with socket.create_connection(self._target) as server:
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets |= {client, server}
                try:
                    self._relay(client, server)
                finally:
                    self._sockets -= {client, server}
                    _hang_up(client, server)

    def _relay(self, client, server):
        cut, is_set_up = None, False

        def answer():
            with suppress(OSError):
                while (data := server.recv(65536)) and cut is None:
                    client.sendall(data)
            if cut is None:
                _hang_up(client)
            else:
                cut.answered.set()

        _start(answer)
        for request, statement in _requests(client):
            self._flowing.wait()
            if self.recording and statement and is_set_up:
                self.requests.append(statement)
            # A pool opens connections when it likes, and the store greets each one once.
            is_set_up |= "pg_backend_pid" in statement
            with suppress(Empty):
                cut = self._cuts.get_nowait() if ".commit_batch(" in statement else None
            if cut is not None:
                _spoil(cut, request, client, server)
                return
            server.sendall(request)


def _spoil(cut, request, client, server):
    with suppress(OSError):
        if cut.moment in ("during", "after"):
            server.sendall(request)
    if cut.moment == "after":
        cut.answered.wait(30)
    cut.then()
    _hang_up(client)
    cut.made.set()
    if cut.moment == "late" and cut.release.wait(60):
        server.sendall(request)
        cut.answered.wait(30)


def _requests(client):
    """Yield what the client sends before each wait for an answer, with the SQL that it runs."""
    prepared = {}
    with client.makefile("rb") as stream:

        def sized():
            size = stream.read(4)
            if len(size) < 4:
                raise EOFError
            return size + stream.read(int.from_bytes(size) - 4)

        yield sized(), ""  # the start-up message has no type
        request, statement = b"", b""
        while kind := stream.read(1):
            message = sized()
            request += kind + message
            if kind == b"Q":
                statement = message[4:-1]
            elif kind in b"PB":
                first, second = re.match(rb"([^\0]*)\0([^\0]*)", message[4:]).groups()
                if kind == b"P":
                    prepared[first] = second
                else:
                    statement = prepared.get(second, b"")
            if kind in b"SQpX":
                yield request, statement.decode()
                request, statement = b"", b""


def _start(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _hang_up(*sockets):
    for end in sockets:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
