"""The subject of an erasure, and which calls are its own."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from plugward.host._base.values import check_name
from plugward.host._model import layout
from plugward.host._model.attrs import by_path, freeze_attrs, has_all
from plugward.host._model.layout import SeenAttrs
from plugward.host._model.redaction import Redactor
from plugward.sdk import UsageError


class Whom(Struct, frozen=True):
    """Exactly one of the three is set."""

    principal: str | None
    session_key: str | None
    attrs: dict[str, str]

    @classmethod
    def of(
        cls, principal: str | None, session_key: str | None, attrs: object, redactor: Redactor
    ) -> "Whom":
        frozen = freeze_attrs(attrs)
        if (principal is not None) + (session_key is not None) + bool(frozen.shared()) != 1:
            raise UsageError("name one subject to erase: a principal, a session key, or attrs")
        scrubber = redactor.scrubber([frozen])
        scrubber.attrs(frozen)
        if scrubber.redacted:  # the erasure would find nothing, and call that a success
            raise UsageError("these attrs are redacted as secrets, so no record names them")
        return cls(
            None if principal is None else check_name(principal, "the principal"),
            None if session_key is None else check_name(session_key, "the session key"),
            by_path(frozen.shared()),
        )

    @property
    def digest(self) -> str:
        if self.attrs:
            return layout.digest("attrs", *(f"{k}={v}" for k, v in sorted(self.attrs.items())))
        name = ("principal", self.principal) if self.principal else ("session", self.session_key)
        return layout.digest(*filter(None, name))

    def made(self, principal: str | None, attrs: Mapping[str, Any] | None) -> bool | None:
        """Whether a call was the subject's, or `None` if the call does not say whose it was."""
        if self.attrs:
            return has_all(attrs or {}, self.attrs) if principal or attrs else None
        return None if principal is None else principal == self.principal

    def is_among(self, seen: SeenAttrs) -> tuple[bool, bool]:
        """Whether the subject has called in a session, and whether others have."""
        lists = [(layout.digest(v), seen.values.get(k, [])) for k, v in self.attrs.items()]
        theirs = bool(lists) and all(own in digests for own, digests in lists)
        return theirs, any(digests != [own] for own, digests in lists)
