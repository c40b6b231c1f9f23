"""Where tokens are kept, apart from the registry, and how the plugin talks to that place."""

import os
from collections.abc import Awaitable, Callable
from typing import Literal, Protocol, TypeAlias, TypeVar, runtime_checkable

import anyio

from plugward.plugins.channels._errors import GatewayError
from plugward.plugins.channels._inputs import fingerprint
from plugward.plugins.channels._rows import Credential, Entry

T = TypeVar("T")

Presence: TypeAlias = Literal["present", "absent", "error"]


@runtime_checkable
class Gateway(Protocol):
    """Holds secrets by name. Any method may raise, and each call has a deadline."""

    @property
    def serves_nemoclaw(self) -> bool:
        """Whether NemoClaw kept its credentials here, so that their absence means something."""

    async def alive(self) -> bool: ...

    async def probe(self, name: str) -> Presence:
        """`absent` is only for an explicit "not found"."""

    async def put(self, name: str, key: str, secret: str) -> None:
        """Store a secret durably. `name` is always new, and `key` says what kind of token it is."""

    async def delete(self, name: str) -> None:
        """Remove a secret. One that is not there counts as removed."""

    async def resolve(self, name: str) -> str | None:
        """The secret, or `None` if it is not there."""


class Vault:
    """One operation's use of a gateway: liveness is asked once, and no failure says too much."""

    def __init__(self, gateway: Gateway, timeout: float) -> None:
        self.gateway, self._timeout = gateway, timeout
        self._alive: bool | None = None

    def afresh(self) -> "Vault":
        """For an undo, which deserves a try even if the gateway has just failed."""
        return Vault(self.gateway, self._timeout)

    async def alive(self) -> bool:
        if self._alive is None:
            try:
                self._alive = await self._attempt("answer", self.gateway.alive) is True
            except GatewayError:
                self._alive = False
        return self._alive

    async def require_alive(self) -> None:
        if not await self.alive():
            raise GatewayError("the credential gateway is not available")

    async def probe(self, name: str) -> Presence:
        try:
            answer = await self._call(f"probe {name}", lambda: self.gateway.probe(name))
        except GatewayError:
            return "error"
        return answer if answer in ("present", "absent") else "error"

    async def presence(self, entry: Entry) -> Presence:
        """Whether all of a channel's credentials are there."""
        answers = {await self.probe(credential.name) for credential in entry.credentials.values()}
        return "absent" if "absent" in answers else "error" if "error" in answers else "present"

    async def put(self, name: str, key: str, secret: str) -> None:
        await self._call(f"store {name}", lambda: self.gateway.put(name, key, secret))

    async def delete(self, name: str) -> None:
        await self._call(f"delete {name}", lambda: self.gateway.delete(name))

    async def resolve(self, name: str) -> str | None:
        secret = await self._call(f"read {name}", lambda: self.gateway.resolve(name))
        return (secret or "").strip() or None

    async def token(self, credential: Credential) -> str:
        """The token, if it is still the one that was checked for conflicts."""
        secret = await self.resolve(credential.name)
        if secret is None:
            message = f"the gateway does not hold {credential.name}"
            raise GatewayError(message, code="credential_missing")
        if credential.hash not in (None, fingerprint(secret)):
            message = f"{credential.name} in the gateway is not the token that was added"
            raise GatewayError(message, code="credential_changed")
        return secret

    async def _call(self, what: str, call: Callable[[], Awaitable[T]]) -> T:
        await self.require_alive()
        return await self._attempt(what, call)

    async def _attempt(self, what: str, call: Callable[[], Awaitable[T]]) -> T:
        cause = f"no answer within {self._timeout:g} s"
        with anyio.move_on_after(self._timeout) as deadline:
            try:
                return await call()
            except Exception as error:
                # Its text may quote the secret, so it is neither shown nor chained.
                number = error.errno if isinstance(error, OSError) else None
                cause = os.strerror(number) if isinstance(number, int) else type(error).__name__
        if deadline.cancelled_caught:
            self._alive = False  # or a thousand probes would each wait as long
        raise GatewayError(f"the credential gateway failed to {what}: {cause}")
