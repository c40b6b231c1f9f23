"""The `send_message` tool."""

import time
from typing import Annotated, TypedDict

import anyio
from msgspec import Meta, Struct

from plugward.plugins.channels._errors import GatewayError, SendError
from plugward.plugins.channels._operation import Storage
from plugward.plugins.channels._policy import Policies
from plugward.plugins.channels._telegram import TOKEN_KEY, BotApi, RateLimited
from plugward.sdk import Deny, PlugwardError, ToolContext

MAX_PART = 4096
MAX_TEXT = 8 * MAX_PART

_MAX_ATTEMPTS = 5
_MAX_REMEMBERED_WAITS = 1000


class Message(Struct):
    chat_id: Annotated[
        int | Annotated[str, Meta(pattern=r"^(-?[0-9]{1,20}|@[A-Za-z0-9_]{1,64})$")],
        Meta(description="The chat's numeric id, or a channel's @username"),
    ]
    text: Annotated[
        str,
        Meta(
            pattern=r"\S",
            max_length=MAX_TEXT,
            description="Plain text. A long one goes out as several messages.",
        ),
    ]


class Sent(TypedDict):
    message_ids: list[int]


class Sender:
    def __init__(self, storage: Storage, policies: Policies, bot: BotApi, patience: float) -> None:
        self._storage, self._policies, self._bot, self._patience = storage, policies, bot, patience
        self._not_before: dict[tuple[str | None, str], float] = {}
        """By sandbox and chat, so that a model's retry also honours `retry_after`."""

    async def send(self, params: Message, ctx: ToolContext) -> Sent:
        parts, ids = split(params.text), list[int]()
        give_up_at = time.monotonic() + self._patience
        try:
            for part in parts:
                ids.append(await self._send_part(ctx, params.chat_id, part, give_up_at))
        except PlugwardError as error:
            error.args = (f"{error}; {_progress(len(ids), len(parts), error.code)}",)
            raise
        return {"message_ids": ids}

    async def _send_part(
        self, ctx: ToolContext, chat_id: int | str, text: str, give_up_at: float
    ) -> int:
        """Only `retry_after` leads to another attempt: it says that nothing was sent."""
        key, attempts = (ctx.call.principal, str(chat_id).lower()), 0
        while True:
            now = time.monotonic()
            if (ready_at := self._not_before.get(key, now)) > now:
                if ready_at > give_up_at:
                    raise RateLimited(ready_at - now)
                await anyio.sleep(ready_at - now)
                continue
            self._not_before.pop(key, None)
            try:
                return await self._bot.send_message(await self._token(ctx), chat_id, text)
            except RateLimited as limit:
                if len(self._not_before) >= _MAX_REMEMBERED_WAITS:
                    del self._not_before[next(iter(self._not_before))]
                self._not_before[key] = time.monotonic() + limit.seconds
                if (attempts := attempts + 1) == _MAX_ATTEMPTS:
                    raise

    async def _token(self, ctx: ToolContext) -> str:
        """Read for each request, so that a stop also ends a send that is waiting or half done."""
        tried = None
        while True:
            entry = await self._policies.telegram_entry(ctx.call, ctx)
            if isinstance(entry, Deny):
                raise SendError(entry.reason, code="send_denied")
            credential = entry.credentials[TOKEN_KEY]
            try:
                return await self._storage.vault().token(credential)
            except GatewayError as error:
                if credential == tried or error.code != "credential_missing":
                    raise
                tried = credential  # it may have been replaced since the row was read


def split(text: str) -> list[str]:
    """Cut `text` into messages, at a paragraph, line or word if one ends in the second half.

    Telegram's limit is in "characters", and its offsets are in UTF-16 units, so those are counted.
    """
    parts = []
    while text:
        part = text[:MAX_PART].encode("utf-16-le")[: 2 * MAX_PART].decode("utf-16-le", "ignore")
        if len(part) < len(text):
            for gap in ("\n\n", "\n", " "):
                if (at := part.rfind(gap, len(part) // 2)) > 0:
                    part = part[: at + len(gap)]
                    break
        parts.append(part)
        text = text[len(part) :]
    return [part for part in parts if not part.isspace()]  # Telegram refuses a blank one


def _progress(sent: int, total: int, code: str) -> str:
    before = f"{sent} of the {total} parts of the text had been sent" if sent else ""
    if code == "send_unknown":
        doubt = "may have arrived, so do not send it again unless you know that it did not"
        return f"{before}, and the next {doubt}" if sent else f"the message {doubt}"
    return before or "nothing was sent"
