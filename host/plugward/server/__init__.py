"""The HTTP API and the operator's console. Mount `create_app(host)`, or `await serve(host)`.

`_gate` and `_turns` hold what an agent may call; `_approvals`, `_operator`, `_decisions` and
`_plugins` hold the rest. `_auth` and `_jwt` say who is asking.
`_endpoint` turns their annotations into request handling, and `_openapi` into a document.
The files in `console/` are served as they are.
"""

from importlib.util import find_spec

from plugward.sdk import MissingExtraError

if not (find_spec("starlette") and find_spec("uvicorn")):
    raise MissingExtraError.of("server", "the HTTP server")

from plugward.server._app import create_app
from plugward.server._auth import Authenticator, Identity, PersonalTokens, Tokens, any_of
from plugward.server._jwt import Jwt
from plugward.server._serve import serve

__all__ = [
    "Authenticator",
    "Identity",
    "Jwt",
    "PersonalTokens",
    "Tokens",
    "any_of",
    "create_app",
    "serve",
]
