"""The health route. Anyone may ask, so it tells no more than a code."""

from typing import Literal

import anyio
import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from plugward.host import Host
from plugward.sdk import PlugwardError, StoreError
from plugward.server._errors import refusal

_PATIENCE = 2.0


class Health(Struct):
    status: Literal["ok"]


async def health(host: Host, request: Request) -> Response:
    error: PlugwardError = StoreError("")
    try:
        with anyio.move_on_after(_PATIENCE):
            await host.sessions.list(limit=1)
            return Response(msgspec.json.encode(Health("ok")), media_type="application/json")
    except PlugwardError as failure:
        error = failure
    return refusal(type(error)("the host cannot read its store", code=error.code))
