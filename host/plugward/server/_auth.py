"""Who is asking, and whether a browser was made to ask by another site."""

import hmac
import os
import re
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal, Self, get_args

from msgspec import Struct
from starlette.requests import Request

from plugward.host import Host
from plugward.sdk import ConfigError, UsageError

Role = Literal["agent", "embedder", "approver", "operator"]

_SHARED: tuple[Role, ...] = ("agent", "embedder", "operator")
_LIMITS = {
    "agent": "check and report, add turns and take injections",
    "embedder": "check and report, add turns and take injections",
    "approver": "read, and answer approvals",
}


class Identity(Struct, frozen=True):
    """An agent may check, report, add turns and take injections.

    An embedder may also say who the owner is. An approver may read, and answer approvals. An
    operator may do everything.
    """

    role: Role
    name: str | None = None
    """Recorded as the approver. Without one, the caller may state one, which meets no terms."""
    roles: tuple[str, ...] = ()
    """The person's own, for an approval's `role:NAME`."""

    def __post_init__(self) -> None:
        if self.role not in get_args(Role):
            raise ValueError(f"the role must be one of {get_args(Role)}, not {self.role!r}")


Authenticator = Callable[[Request], Awaitable[Identity | None]]


@dataclass(frozen=True, kw_only=True)
class Tokens:
    """Authentication by one bearer token for each role. A role without a token is shut."""

    agent: str | None = field(default=None, repr=False)
    operator: str | None = field(default=None, repr=False)
    embedder: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for role, token in self._by_role().items():
            if not re.fullmatch("[!-~]+", token):
                raise ConfigError(f"the {role} token must be printable ASCII, without spaces")
        if not (tokens := list(self._by_role().values())):
            raise ConfigError("give an agent token, an operator token, or both")
        if len(set(tokens)) < len(tokens):
            raise ConfigError("the tokens must differ, or an agent could approve its own calls")

    @classmethod
    def from_env(cls) -> Self | None:
        """From `PLUGWARD_AGENT_TOKEN`, and likewise for each role. `None` if none is set."""
        tokens = {
            role: os.getenv(f"PLUGWARD_{role.upper()}_TOKEN", "").strip() or None
            for role in _SHARED
        }
        return cls(**tokens) if any(tokens.values()) else None

    @classmethod
    def random(cls) -> Self:
        return cls(agent=secrets.token_hex(20), operator=secrets.token_hex(20))

    async def __call__(self, request: Request) -> Identity | None:
        for role, token in self._by_role().items():
            if hmac.compare_digest(bearer_token(request).encode(), token.encode()):
                return Identity(role)
        return None

    def _by_role(self) -> dict[Role, str]:
        tokens = {role: getattr(self, role) for role in _SHARED}
        return {role: token for role, token in tokens.items() if token is not None}


class PersonalTokens:
    """Authentication by the tokens of `host.operators`."""

    def __init__(self, host: Host) -> None:
        self._host = host

    async def __call__(self, request: Request) -> Identity | None:
        if (person := await self._host.operators.verify(bearer_token(request))) is None:
            return None
        return Identity("operator" if person.admin else "approver", person.name, person.roles)


def any_of(*authenticators: Authenticator) -> Authenticator:
    """Ask each in turn, until one knows the caller."""

    async def authenticate(request: Request) -> Identity | None:
        for each in authenticators:
            if (identity := await each(request)) is not None:
                return identity
        return None

    return authenticate


def bearer_token(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


async def admit(request: Request, authenticate: Authenticator, needs: Role) -> Identity:
    if request.method == "POST" and _is_cross_site(request):
        raise UsageError("a page on another site may not change anything here", code="cross_site")
    identity = await authenticate(request)
    if identity is None:
        raise UsageError("the token or other credential is missing or wrong", code="unauthorized")
    if {"embedder": "agent"}.get(identity.role, identity.role) not in (needs, "operator"):
        raise UsageError(f"an {identity.role} may only {_LIMITS[identity.role]}", code="forbidden")
    return identity


def name_on_record(identity: Identity, stated: str | None) -> str:
    if identity.name and stated not in (None, identity.name):
        message = f"you are signed in as {identity.name!r}, and cannot act as someone else"
        raise UsageError(message, code="forbidden")
    return identity.name or stated or "operator"


def _is_cross_site(request: Request) -> bool:
    """A browser sends an embedder's cookies whoever asks it to, but it also says who asked.

    `Sec-Fetch-Site` holds behind a proxy that rewrites `Host`. Browsers leave it out on plain HTTP
    beyond localhost. A client that sends neither header is no browser.
    """
    headers = request.headers
    if (site := headers.get("sec-fetch-site")) is not None:
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")
