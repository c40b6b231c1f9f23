"""What the operator says of tools. It names no value, but for the address book in `allow`."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct

Patterns = str | Annotated[tuple[str, ...], Meta(min_length=1)]
Name = Annotated[str, Meta(min_length=1, max_length=200)]


class Vouch(Struct, frozen=True, kw_only=True):
    """A part of a result that no outsider can set."""

    tools: Patterns
    kind: Name
    field: Name | None = None


class Sink(Struct, frozen=True, kw_only=True):
    """With neither `params` nor `text`, it is always asked about in a tainted session."""

    tools: Patterns
    params: dict[Name, Name] = {}
    """The kind of each param that says where the call goes."""
    text: tuple[Name, ...] = ()
    """The params in which links and addresses are looked for."""


class Settings(Struct, frozen=True, kw_only=True):
    sources: Patterns
    sinks: Annotated[tuple[Sink, ...], Meta(min_length=1)]
    private: Patterns | None = None
    vouch: tuple[Vouch, ...] = ()
    allow: dict[Name, tuple[Name, ...]] = {}
    action: Literal["ask", "deny"] = "ask"
    expires_in: Annotated[float, Meta(gt=0, le=366 * 86_400, description="seconds")] = 900.0

    @property
    def doubts(self) -> Iterator[str]:
        used = {kind for sink in self.sinks for kind in sink.params.values()}
        used |= {"link", "email"} if any(sink.text for sink in self.sinks) else set()
        for kind in sorted({*self.allow, *(vouch.kind for vouch in self.vouch)} - used):
            yield f"no sink has a param of the kind {kind!r}, so to trust one does nothing"
