"""What a notice says, as data and as text. No I/O."""

import json
import re
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from plugward.sdk import ApprovalInfo, JobContext
from plugward.sdk.events import ApprovalRequested, ApprovalResolved, GuardFaulted
from plugward.sdk.text import visible

_LONGEST_LINE = 400

# What chat services read as a mention, a link, a tag or a style. Not all have a way to escape it.
_ACTIVE = re.compile(
    r"[<>`*~]|\](?=\s*[(:\[])|:(?=//)|(?<![^\W_])@|@(?=(?i:everyone|here|channel|all)\b)"
)
_WIDE = 0xFEE0  # from an ASCII sign to its full-width form, which reads the same and does nothing


class Notice(Struct, frozen=True):
    id: str
    type: str
    at: datetime
    title: str
    """Ours alone, with no text from a call."""
    data: dict[str, Any] = {}
    lines: list[tuple[str, str]] = []
    link: str | None = None

    @property
    def payload(self) -> bytes:
        data = self.data | {"url": self.link}
        return msgspec.json.encode({"type": self.type, "timestamp": self.at, "data": data})

    @property
    def text(self) -> str:
        """The link comes first, where no service that cuts a long message loses it."""
        facts = (f"{label}: {_inert(value)}" for label, value in self.lines if value)
        return "\n".join(filter(None, [self.link, *facts])) or self.title


def of_approval(
    event: ApprovalRequested | ApprovalResolved,
    approval: ApprovalInfo,
    job: JobContext,
    console: str | None,
) -> Notice:
    data = msgspec.to_builtins(approval)
    lines = [("Question", ask.title) for ask in approval.asks]
    lines += [
        ("Tool", approval.tool),
        ("Params", json.dumps(approval.params, ensure_ascii=False)),
        ("Edited by", approval.edited_by or ""),
        ("Principal", approval.principal or ""),
        ("Session", approval.session_key),
    ]
    if isinstance(event, ApprovalResolved):
        kind, title = (
            "approval.resolved",
            f"A call was {'approved' if event.allowed else 'refused'}",
        )
        data["allowed"] = event.allowed
        lines += ("By", event.by), ("Reason", approval.reason or "")
    elif approval.status == "pending":
        kind, title = "approval.requested", "A call waits for approval"
        lines += (("Needs", ask.terms) for ask in approval.asks if ask.has_terms)
        lines.append(("Expires", f"{approval.expires_at:%Y-%m-%d %H:%M} UTC"))
    else:  # the notice is late
        kind, title = (
            "approval.requested",
            f"A call waited for approval, which is {approval.status}",
        )
    link = _link(console, f"approvals/{approval.id}")
    return Notice(
        job.id, kind, job.created_at, title, data, [*lines, ("Approval", approval.id)], link
    )


def of_fault(event: GuardFaulted, job: JobContext, console: str | None) -> Notice:
    lines = [
        ("Guard", f"{event.plugin_id}/{event.guard_id}"),
        ("Code", event.code),
        ("Tool", event.tool),
        ("Session", event.session_key),
        ("Decision", event.decision_id),
    ]
    link, data = _link(console, f"decisions/{event.decision_id}"), msgspec.to_builtins(event)
    return Notice(job.id, "guard.faulted", job.created_at, "A guard failed", data, lines, link)


def _link(console: str | None, path: str) -> str | None:
    return console and f"{console.rstrip('/')}/#/{path}"


def _inert(text: str) -> str:
    """On one line, so that it cannot pass for another of ours."""
    shown = visible(text[:_LONGEST_LINE]) + "…" * (len(text) > _LONGEST_LINE)
    return _ACTIVE.sub(lambda sign: chr(ord(sign[0]) + _WIDE), shown)
