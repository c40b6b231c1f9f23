"""The two calls of Telegram's Bot API that the plugin makes.

The token is part of the URL, and httpx's client logs URLs. So requests go straight to its
transport, which logs none and follows no redirect, and no exception of httpx is shown or chained.
"""

import ipaddress
import ssl
from importlib.util import find_spec
from typing import Any
from urllib.parse import quote, urlsplit

import anyio
import anyio.to_thread
import msgspec
from msgspec import Struct

from plugward.plugins.channels._errors import SendError
from plugward.sdk import MissingExtraError
from plugward.sdk.text import visible

TOKEN_KEY = "TELEGRAM_BOT_TOKEN"

_MAX_REPLY_BYTES = 2**20
_MAX_DESCRIPTION = 300


class RateLimited(SendError):
    code = "rate_limited"

    def __init__(self, seconds: float) -> None:
        super().__init__(f"Telegram asks to wait {seconds:.0f} s before the next message")
        self.seconds = seconds


class _Parameters(Struct):
    retry_after: int | None = None
    migrate_to_chat_id: int | None = None


class _Result(Struct):
    message_id: int | None = None
    username: str | None = None


class _Reply(Struct):
    ok: bool
    result: _Result | None = None
    description: str = ""
    parameters: _Parameters | None = None


class BotApi:
    def __init__(self, base: str, timeout: float) -> None:
        self._base, self._timeout = base.rstrip("/"), timeout
        self._tls: ssl.SSLContext | None = None

    async def send_message(self, token: str, chat_id: int | str, text: str) -> int:
        """One attempt. Returns the message's id."""
        # For a preview, Telegram would fetch whatever URL the model wrote, secrets included.
        message = {"chat_id": chat_id, "text": text, "link_preview_options": {"is_disabled": True}}
        result = await self._call(token, "sendMessage", message)
        if result.message_id is None:
            raise _unknown("its answer names no message")
        return result.message_id

    async def username(self, token: str) -> str:
        return _scrubbed((await self._call(token, "getMe", {})).username or "", token)

    async def _call(self, token: str, method: str, payload: dict[str, Any]) -> _Result:
        url = f"{self._base}/bot{quote(token, safe=':')}/{method}"
        return _interpret(*await self._post(url, payload), token)

    async def _post(self, url: str, payload: dict[str, Any]) -> tuple[int, bytes]:
        transport = await anyio.to_thread.run_sync(self._connection)
        import httpx

        written = False

        async def trace(event: str, info: dict[str, Any]) -> None:
            nonlocal written
            if event.endswith("send_request_headers.started"):
                written |= info["request"].method == b"POST"  # and not a proxy's CONNECT

        cause = f"no answer within {self._timeout:g} s"
        try:
            with anyio.move_on_after(self._timeout) as scope:
                request = httpx.Request("POST", url, json=payload, extensions={"trace": trace})
                response = await transport.handle_async_request(request)
                body = b""
                async for chunk in response.stream:
                    body += chunk
                    if len(body) > _MAX_REPLY_BYTES:
                        # Not `break`, which would leave httpx's generators unfinished.
                        cause = "it is too long"
                        scope.cancel()
                return response.status_code, body
        except Exception as error:
            cause = type(error).__name__
        finally:
            with anyio.CancelScope(shield=True):
                await transport.aclose()
        raise _unknown(cause) if written else SendError(f"Telegram was not reached: {cause}")

    def _connection(self) -> Any:
        """A new one for each request: on a stale one, a failure would be an unknown outcome.

        This imports and reads files, so it runs in a thread.
        """
        from urllib.request import getproxies, proxy_bypass

        require_httpx()
        import httpx

        address, proxy = urlsplit(self._base), None
        if address.scheme == "https" and not proxy_bypass(address.netloc):
            proxies = getproxies()
            proxy = proxies.get("https") or proxies.get("all")
        if proxy and "://" not in proxy:
            proxy = f"http://{proxy}"
        self._tls = self._tls or httpx.create_ssl_context()
        return httpx.AsyncHTTPTransport(verify=self._tls, proxy=proxy)


def require_httpx() -> None:
    if find_spec("httpx") is None:
        raise MissingExtraError.of("channels", "talking to Telegram")


def check_base_url(url: str) -> None:
    """Raise `ValueError` unless tokens can be sent there."""
    address = urlsplit(url)
    if not address.hostname or address.port == 0 or address.username or {"?", "#"} & set(url):
        raise ValueError("`telegram_api` must be a URL with no user, query or fragment")
    if address.scheme != "https" and not (address.scheme == "http" and _is_local(address.hostname)):
        raise ValueError("`telegram_api` must be https, or http on a loopback address")


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _interpret(status: int, body: bytes, token: str) -> _Result:
    try:
        reply = msgspec.json.decode(body, type=_Reply)
    except (ValueError, RecursionError):
        reply = None
    if reply and reply.ok and reply.result:
        return reply.result
    # A server's error, or a proxy's, can come after the message went out.
    if status >= 500 or (status < 300 and (reply is None or reply.ok)):
        raise _unknown(f"HTTP {status}, with no usable answer")
    parameters = (reply and reply.parameters) or _Parameters()
    if parameters.retry_after is not None:
        raise RateLimited(min(max(parameters.retry_after, 0), 366 * 86_400))
    reason = _scrubbed(reply.description, token) if reply else ""
    if parameters.migrate_to_chat_id is not None:
        reason += f"; the chat's id is now {parameters.migrate_to_chat_id}"
    raise SendError(f"Telegram refused: {reason or f'HTTP {status}'}", code="send_refused")


def _scrubbed(text: str, token: str) -> str:
    for form in (token, quote(token, safe=":"), quote(token, safe=""), token.partition(":")[2]):
        text = text.replace(form, "[redacted]") if form else text
    return visible(text[:_MAX_DESCRIPTION])


def _unknown(cause: str) -> SendError:
    return SendError(f"Telegram's answer is unknown: {cause}", code="send_unknown")
