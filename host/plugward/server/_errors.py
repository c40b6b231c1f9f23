"""Errors as JSON, with the status that each code gets."""

import logging
from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from plugward.sdk import ConfigError, NotFoundError, PlugwardError
from plugward.sdk.text import visible

logger = logging.getLogger("plugward.server")

_STATUS = {
    "unauthorized": 401,
    "forbidden": 403,
    "cross_site": 403,
    "invalid_receipt": 403,
    "method_not_allowed": 405,
    "not_entitled": 403,
    "approval_closed": 409,
    "state_changed": 409,
    "approval_edited": 409,
    "already_voted": 409,
    "load_failed": 409,
    "body_too_large": 413,
    "unsupported_media_type": 415,
    "internal_error": 500,
    "not_running": 503,
    "provider_unavailable": 503,
}
_STATUS_BY_FAULT = {"embedder": 400, "plugin": 502, "store": 503}
_WORTH_A_RETRY = ("busy", "store_unavailable", "records_full")
_LONGEST_MESSAGE = 4000  # a message may quote its input


class Problem(Struct):
    """Match on `code`. The message is for people."""

    code: str
    message: str
    fault: Literal["plugin", "embedder", "store"]


class Failure(Struct):
    """The body of every error."""

    error: Problem


def refusal(error: PlugwardError, headers: Mapping[str, str] | None = None) -> Response:
    status, headers = _status(error), dict(headers or {})
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if error.code in _WORTH_A_RETRY:
        headers["Retry-After"] = "1"
    message = str(error)[:_LONGEST_MESSAGE].encode(errors="backslashreplace").decode()
    body = msgspec.json.encode(Failure(Problem(error.code, message, error.fault)))
    return Response(body, status, headers, "application/json")


def crash(request: Request) -> Response:
    """For an exception that nobody foresaw. Its text could hold a secret, so the log gets it."""
    logger.exception("%s %s failed", request.method, visible(request.scope["path"]))
    return refusal(PlugwardError("the server failed; see its log", code="internal_error"))


async def no_route(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.status_code == 405:
        message = f"this path does not take {request.method}"
        return refusal(PlugwardError(message, code="method_not_allowed"), error.headers)
    return refusal(NotFoundError("there is nothing at this path; openapi.json lists the routes"))


def _status(error: PlugwardError) -> int:
    if isinstance(error, NotFoundError):
        return 404
    if isinstance(error, ConfigError):
        return 409  # the request is sound, and the server's own files are not
    return _STATUS.get(error.code) or _STATUS_BY_FAULT[error.fault]
