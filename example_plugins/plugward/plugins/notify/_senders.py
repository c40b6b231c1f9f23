"""Delivering a notice. A URL may be a secret, so no error or log line of a library gets out."""

import base64
import hmac
import importlib.util
import logging
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from ssl import SSLContext

import anyio

from plugward.plugins.notify._notices import Notice
from plugward.plugins.notify._settings import Service, Webhook
from plugward.sdk import ConfigError, MissingExtraError

_TIMEOUT = 15.0
_SHORTEST_KEY = 24  # bytes, as Standard Webhooks asks
_LOGGERS = (
    "httpx",
    "apprise",
    "urllib3.connection",
    "urllib3.connectionpool",
    "urllib3.poolmanager",
)

_sending = ContextVar("plugward_sending_a_notice", default=False)


class DeliveryError(Exception):
    """Its text is safe to keep and to show."""


def webhook_sender(hook: Webhook) -> Callable[[Notice], Awaitable[None]]:
    _require("httpx", "notify", "A webhook")
    try:  # what comes from the environment can be missing here, as in an operator's shell
        _ = hook.url and _web_address(hook.url), hook.secret and _key(hook.secret)
    except DeliveryError as error:
        raise ConfigError(str(error), code="invalid_settings") from None

    async def send(notice: Notice) -> None:
        url = _web_address(_setting(hook.url, hook.url_env))
        key, body, now = (
            _key(_setting(hook.secret, hook.secret_env)),
            notice.payload,
            int(time.time()),
        )
        signature = hmac.digest(key, f"{notice.id}.{now}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": notice.id,
            "webhook-timestamp": str(now),
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        if not 200 <= (status := await _post(url, headers, body)) < 300:
            raise DeliveryError(f"the receiver answered {status}")

    return send


def apprise_sender(service: Service) -> Callable[[Notice], Awaitable[None]]:
    _require("apprise", "apprise", "A receiver under `apprise`")

    def deliver(notice: Notice) -> None:
        import apprise  # it takes a second, so it waits for a thread

        url, client = _setting(service.url, service.url_env), apprise.Apprise()
        with _discreetly():
            known = client.add(url)
            sent = known and client.notify(
                notice.text, notice.title, body_format="text", timeout=_TIMEOUT
            )
        if not sent:
            raise DeliveryError(
                "the service did not take it" if known else "Apprise cannot read the URL"
            )

    return lambda notice: anyio.to_thread.run_sync(deliver, notice, abandon_on_cancel=True)


async def _post(url: str, headers: dict[str, str], body: bytes) -> int:
    """It follows no redirect, and reads no answer beyond its status."""
    tls = await anyio.to_thread.run_sync(_tls)
    import httpx

    with _discreetly(), anyio.fail_after(_TIMEOUT):
        async with (
            httpx.AsyncClient(verify=tls, timeout=_TIMEOUT) as client,
            client.stream("POST", url, headers=headers, content=body) as response,
        ):
            return response.status_code


@cache
def _tls() -> SSLContext:
    import httpx

    return httpx.create_ssl_context()


@contextmanager
def _discreetly() -> Iterator[None]:
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_is_not_ours)
    token = _sending.set(True)
    try:
        yield
    except Exception as error:
        raise DeliveryError(f"the receiver was not reached: {type(error).__name__}") from None
    finally:
        _sending.reset(token)


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not _sending.get()


def _require(package: str, extra: str, feature: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise MissingExtraError.of(extra, feature)


def _setting(value: str | None, variable: str | None) -> str:
    if found := (value or os.environ.get(variable or "", "")).strip():
        return found
    # Not by its name, in case the secret itself was written there.
    raise DeliveryError("the environment variable that the receiver names is not set")


def _web_address(url: str) -> str:
    if not url.strip().lower().startswith(("https://", "http://")):
        raise DeliveryError("a webhook's URL must start with https:// or http://")
    return url


def _key(secret: str) -> bytes:
    with suppress(ValueError):
        key = base64.b64decode(secret.strip().removeprefix("whsec_"), validate=True)
        if len(key) >= _SHORTEST_KEY:
            return key
    raise DeliveryError("a webhook is signed with whsec_ and 24 bytes or more in base64")
