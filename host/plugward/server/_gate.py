"""The endpoints by which an agent has its calls judged, and reports them."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import anyio
import msgspec
from msgspec import Meta, Struct
from starlette.requests import ClientDisconnect

from plugward.host import Decision, Withheld
from plugward.sdk import CallKind, PlugwardError
from plugward.server._endpoint import Endpoint, Visit, while_wanted

_MOST_WAITING = 1000  # checks; one more is answered at once, as pending


class CheckRequest(Struct, forbid_unknown_fields=True):
    session_key: str
    tool: str
    params: dict[str, Any] = {}
    call_id: str | None = None
    principal: str | None = None
    parent: str | None = None
    wait: Annotated[
        float, Meta(ge=0, le=300, description="Seconds to wait for a pending call's approval.")
    ] = 0
    attrs: dict[str, Any] | None = None
    kind: CallKind = "tool"
    session_id: Annotated[
        str | None,
        Meta(description="That of the pending decision, when you repeat a call that has waited."),
    ] = None


class CheckResponse(Decision, frozen=True, kw_only=True):
    """A decision. If its outcome is `allow`, run the tool with its `params`, and then report."""

    receipt: Annotated[str | None, Meta(description="For the report. Set only if allowed.")] = None


class ReportRequest(Struct, forbid_unknown_fields=True):
    receipt: Annotated[str, Meta(description="From the check, unchanged.")]
    result: Any = None
    error: str | None = None
    ran: bool = True
    cancelled: bool = False


class ReportResponse(Struct):
    """Hand on `result`. If `withheld` is set, there is none, and its reason takes the place."""

    result: Any
    withheld: Withheld | None = None


async def check(visit: Visit, body: CheckRequest) -> CheckResponse:
    """Judge a call.

    The status is 200 for every outcome. The effects of an allowed call are already committed.
    With `wait`, a pending call is held until its approval closes, and is then checked again. A
    client that disconnects meanwhile leaves the approval unused.
    """
    server = visit.server
    receipts = await server.receipts()  # first, so that a failure here charges nothing
    judge = partial(
        visit.host.check,
        body.session_key,
        body.tool,
        body.params,
        call_id=body.call_id,
        principal=body.principal,
        parent=body.parent,
        attrs=body.attrs,
        kind=body.kind,
    )
    decision = await judge(session_id=body.session_id)
    approval_id = decision.approval_id if decision.outcome == "pending" else None
    if approval_id and body.wait and await _closes_in_time(visit, approval_id, body.wait):
        decision = await judge(session_id=decision.session_id)
    receipt = receipts.issue(decision) if decision.allowed else None
    return CheckResponse(**msgspec.structs.asdict(decision), receipt=receipt)


async def _closes_in_time(visit: Visit, id: str, seconds: float) -> bool:
    """Not if the client has left: a grant is good for one run, and nobody would make it."""
    waits, wait = visit.server.waits, partial(visit.host.approvals.wait, id, timeout=seconds)
    if waits.ended or len(waits.scopes) >= _MOST_WAITING:
        return False
    # After an error the call is still pending as far as anyone knows, and the client can ask again.
    with anyio.CancelScope() as scope, suppress(PlugwardError, ClientDisconnect):
        waits.scopes.add(scope)
        try:
            approval = await while_wanted(visit.request, wait)
            return approval.status != "pending" and not await visit.request.is_disconnected()
        finally:
            waits.scopes.discard(scope)
    return False


async def report(visit: Visit, body: ReportRequest) -> ReportResponse:
    """Report what came of an allowed call.

    This runs the after-hooks. Their effects commit once, however often a call is reported.
    """
    decision = (await visit.server.receipts()).redeem(body.receipt)
    result = await visit.host.report(
        decision, result=body.result, error=body.error, ran=body.ran, cancelled=body.cancelled
    )
    if isinstance(result, Withheld):
        return ReportResponse(None, result)
    try:
        return ReportResponse(msgspec.Raw(msgspec.json.encode(result)))
    except (TypeError, ValueError, RecursionError):
        reason = "the tool ran, but its result is withheld: it cannot be written as JSON"
        return ReportResponse(None, Withheld(reason, "invalid_value"))


ENDPOINTS = (
    Endpoint("POST", "/v1/check", check, role="agent"),
    # A receipt holds the params in base64, and the result needs room beside it.
    Endpoint("POST", "/v1/report", report, role="agent", body_allowance=3),
)
