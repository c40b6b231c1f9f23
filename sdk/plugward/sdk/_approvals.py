"""An approval, as plugins see it."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

ApprovalStatus = Literal["pending", "granted", "refused", "used", "expired", "void"]


class Question(Struct, frozen=True):
    """One policy's reason to ask, and its terms."""

    plugin_id: str
    policy_id: str
    title: str
    description: str = ""
    approvers: tuple[str, ...] = ()
    quorum: int = 1
    not_requester: bool = False
    allow_edit: bool = True
    allow_remember: bool = True

    @property
    def has_terms(self) -> bool:
        return bool(self.approvers) or self.quorum > 1 or self.not_requester

    @property
    def terms(self) -> str:
        """In words."""
        count = f"{self.quorum} different people, each " * (self.quorum > 1)
        who = " or ".join(self.approvers) or "anyone"
        return f"{count}{who}{', other than the requester' * self.not_requester}"


class ApprovalInfo(Struct, frozen=True, kw_only=True):
    """What is on record of an approval. Its params and texts are redacted and cut."""

    id: str
    status: ApprovalStatus
    session_key: str
    tool: str
    params: dict[str, Any]
    principal: str | None
    attrs: dict[str, Any]
    asks: list[Question]
    expires_at: datetime
    by: str | None
    reason: str | None
    edited_by: str | None
