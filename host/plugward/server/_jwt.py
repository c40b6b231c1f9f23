"""Signing in with a JWT from an identity provider."""

import logging
from typing import Any
from urllib.parse import urlsplit

import anyio
from starlette.requests import Request

from plugward.sdk import ConfigError, MissingExtraError, PlugwardError
from plugward.server._auth import Identity, bearer_token

logger = logging.getLogger("plugward.server")

# Only those with a public key. Under any other, whoever can check a token can make one.
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)] + [
    "EdDSA"
]
_LEEWAY = 30  # seconds by which the provider's clock may differ
_FETCH_TIMEOUT = 5


class Jwt:
    """Takes a token that the provider signed for `audience`. Its holder is an approver.

    A claim's name may be a dotted path. With `required_role`, only those who have it get in.
    Those with `admin_role` are operators. If the name is the `email`, one that the token calls
    unverified is refused.
    """

    def __init__(
        self,
        *,
        issuer: str,
        audience: str,
        jwks_url: str,
        name_claim: str = "sub",
        roles_claim: str = "roles",
        required_role: str | None = None,
        admin_role: str | None = None,
    ) -> None:
        try:
            import cryptography  # noqa: F401 - without it, PyJWT would refuse every token
            import jwt
        except ImportError as error:
            raise MissingExtraError.of("jwt", "Signing in with a JWT") from error
        if not (issuer and audience and jwks_url):
            raise ConfigError("to take JWTs, give their issuer, their audience and the JWKS URL")
        address = urlsplit(jwks_url)
        is_local = address.scheme == "http" and address.hostname in (
            "localhost",
            "127.0.0.1",
            "::1",
        )
        if address.scheme != "https" and not is_local:
            raise ConfigError("the JWKS URL must be https, or anyone on the way could sign in")
        self._keys = jwt.PyJWKClient(jwks_url, timeout=_FETCH_TIMEOUT)
        self._issuer, self._audience = issuer, audience
        self._name_claim, self._roles_claim = name_claim, roles_claim
        self._required_role, self._admin_role = required_role, admin_role
        self._threads: anyio.CapacityLimiter | None = None

    async def __call__(self, request: Request) -> Identity | None:
        if (token := bearer_token(request)).count(".") != 2:
            return None
        # Threads of our own, so that a provider that hangs holds up nobody else's.
        self._threads = self._threads or anyio.CapacityLimiter(4)
        claims = await anyio.to_thread.run_sync(self._verify, token, limiter=self._threads)
        if claims is None:
            return None
        name, listed = _claim(claims, self._name_claim), _claim(claims, self._roles_claim)
        roles = tuple(
            r
            for r in (listed if isinstance(listed, list) else [listed])
            if isinstance(r, str) and r.strip()
        )
        if not isinstance(name, str) or not name.strip():
            logger.warning("refused a JWT that has no %r", self._name_claim)
            return None
        if self._name_claim == "email" and claims.get("email_verified", True) not in (True, "true"):
            return None  # anyone may have typed that address into their profile
        if self._admin_role in roles:
            return Identity("operator", name, roles)
        return Identity("approver", name, roles) if self._required_role in (None, *roles) else None

    def _verify(self, token: str) -> dict[str, Any] | None:
        import jwt

        try:
            jwt.get_unverified_header(token)  # what is no JWT at all costs no request
            self._require_keys()
            return jwt.decode(
                token,
                self._keys.get_signing_key_from_jwt(token),
                algorithms=_ALGORITHMS,
                issuer=self._issuer,
                audience=self._audience,
                leeway=_LEEWAY,
                options={"require": ["exp", "iss", "aud"]},
            )
        except (jwt.PyJWKClientConnectionError, jwt.PyJWKSetError, OSError, ValueError):
            message = "the identity provider gave no keys; try again"
            raise PlugwardError(message, code="provider_unavailable") from None
        except jwt.PyJWTError as error:
            logger.info("refused a JWT: %s", type(error).__name__)
            return None

    def _require_keys(self) -> None:
        """The client has one error for a reply without keys and for a token with an unknown key."""
        import jwt

        try:
            self._keys.get_signing_keys()
        except jwt.PyJWKClientError as error:
            raise jwt.PyJWKSetError from error


def _claim(claims: dict[str, Any], name: str) -> object:
    """Some providers name a claim by a URL, which has dots of its own."""
    if name in claims:
        return claims[name]
    value: Any = claims
    for part in name.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value
