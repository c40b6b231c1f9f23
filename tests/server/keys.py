"""An identity provider's set of keys, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt


@contextmanager
def key_server(signing_key, kid):
    """It counts its `fetches`, and a test may change its `status` or `body`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            key = jwt.algorithms.ECAlgorithm.to_jwk(signing_key.public_key(), as_dict=True)
            server.fetches += 1
            self.send_response(server.status)
            self.end_headers()
            self.wfile.write(server.body or json.dumps({"keys": [key | {"kid": kid}]}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.fetches, server.status, server.body = 0, 200, None
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
