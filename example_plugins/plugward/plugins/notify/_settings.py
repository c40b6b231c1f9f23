"""The receivers. No error here quotes a URL, which is often a secret itself."""

import re
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

Kind = Literal["approval.requested", "approval.resolved", "guard.faulted"]


class _Receiver(Struct, frozen=True, kw_only=True):
    url: str | None = None
    url_env: str | None = None
    """The environment variable that has the URL."""
    events: Annotated[tuple[Kind, ...], Meta(min_length=1)] = get_args(Kind)

    def __post_init__(self) -> None:
        if bool(self.url) == bool(self.url_env):
            raise ValueError("give either `url` or `url_env`")

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class Service(_Receiver, frozen=True):
    """One of Apprise's."""


class Webhook(_Receiver, frozen=True, kw_only=True):
    secret: str | None = None
    secret_env: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.secret) == bool(self.secret_env):
            raise ValueError("give either `secret` or `secret_env`, to sign with")


class Settings(Struct, frozen=True):
    console_url: Annotated[str, Meta(pattern=r"^https?://[^\s#]+$")] | None = None
    """Where the approvers reach `plugward serve`."""
    webhooks: dict[str, Webhook] = {}
    apprise: dict[str, Service] = {}

    def __post_init__(self) -> None:
        names = [*self.webhooks, *self.apprise]
        if not names:
            raise ValueError("name a receiver under `webhooks` or `apprise`")
        for name in names:
            if names.count(name) > 1 or not re.fullmatch(r"[A-Za-z0-9][\w-]{0,49}", name, re.ASCII):
                raise ValueError(f"{name!r} must be one receiver's name, of letters and digits")
