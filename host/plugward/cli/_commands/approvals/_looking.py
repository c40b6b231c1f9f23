"""`approvals list` and `show`."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from enum import StrEnum
from typing import Annotated

import click

from plugward.cli import _output
from plugward.cli._common import (
    ConfigOption,
    JsonOption,
    StoreOption,
    host_for,
    synchronous,
)
from plugward.cli._parser import Argument, Option
from plugward.host import Approval, Host, Remember, Vote
from plugward.sdk import NotFoundError, UsageError

Id = Annotated[str, Argument(metavar="ID", help="The approval's id.")]

_PAGE = 256
_BRIEF = 60


class Status(StrEnum):
    pending = "pending"
    granted = "granted"
    refused = "refused"
    used = "used"
    unknown = "unknown"
    expired = "expired"
    void = "void"


@synchronous
async def list_approvals(
    session: Annotated[str | None, Option(metavar="KEY", help="Only this session.")] = None,
    status: Annotated[
        Status | None,
        Option(help="Default: pending. `unknown` is used, and never reported."),
    ] = None,
    everything: Annotated[bool, Option("--all", help="Closed approvals too.")] = False,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the approvals that wait for an answer, oldest first."""
    if status and everything:
        raise click.BadParameter("give either --status or --all")
    wanted = None if everything else status or Status.pending
    empty = "No approvals." if status or everything else "No pending approvals."
    columns = ["id", "status", "expires", "session", "tool", "params", "why"]
    shortened = False
    async with host_for(config, store, plugins=False) as host:
        with _output.JsonList() if as_json else _output.Table(columns, empty=empty) as output:
            async for approval in _select(host, wanted, session):
                if isinstance(output, _output.JsonList):
                    output.add(approval)
                    continue
                params = _output.brief(approval.params, _BRIEF)
                shortened |= params.endswith("…")
                state = status_of(approval), _output.when(approval.expires_at)
                call = approval.session_key, approval.tool, params
                output.add(approval.id, *state, *call, _why(approval))
    if shortened:
        _output.note("Params are shortened here. Read them whole with: plugward approvals show ID")


@synchronous
async def show(
    id: Id, config: ConfigOption = None, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """Show an approval. While it is pending, that is the whole call, secrets included."""
    async with host_for(config, store, plugins=False) as host:
        approval, offer = await find(host, id), None
        with suppress(UsageError):  # it is closed, or offers none
            offer = await host.approvals.covers(id, Remember())
    if as_json:
        _output.dump(approval)
        return
    _output.table(
        ["what", "value"],
        (row for row in (*_facts(approval), ("--remember covers", offer)) if row[1]),
    )
    kept = "" if approval.status == "pending" else " (as kept on record)"
    for title, params in (
        ("ORIGINAL PARAMS", approval.original_params),
        ("PARAMS", approval.params),
    ):
        if params is not None:
            _output.line()
            _output.line(title + kept)
            # In JSON a line break inside a text is `\n`, so no text can pass for a line of ours.
            for line in json.dumps(params, indent=2, ensure_ascii=False).split("\n"):
                _output.line(line)


async def find(host: Host, id: str) -> Approval:
    if (approval := await host.approvals.get(id)) is not None:
        return approval
    # The two kinds of id look alike, and are often shown side by side.
    if (record := await host.decisions.get(id)) is None:
        hint = "`plugward approvals list` shows the ids"
    elif record.approval_id:
        hint = f"that is a decision, and its approval is {record.approval_id}"
    else:
        hint = f"that is a decision ({record.outcome}) which asked nobody"
    raise NotFoundError(f"there is no approval {id!r}; {hint}", code="unknown_approval")


async def _select(
    host: Host, status: Status | None, session: str | None
) -> AsyncIterator[Approval]:
    if status is Status.pending:  # these have an index of their own
        after = None
        while page := await host.approvals.pending(session_key=session, after=after, limit=_PAGE):
            after = page[-1].id
            for approval in page:
                yield approval
        return
    async for approval in host.approvals.stream():
        states = (None, approval.status, approval.outcome)
        if status in states and session in (None, approval.session_key):
            yield approval


def status_of(approval: Approval) -> str:
    if approval.outcome is None:
        return approval.status
    return f"used, outcome {approval.outcome.replace('_', ' ')}"


def describe_vote(vote: Vote, approval: Approval) -> str:
    did = "edited and agreed" if vote.edited else "agreed" if vote.allow else "refused"
    notes = [*vote.roles, *["unverified"] * (not vote.verified)]
    who = f"{vote.by} ({', '.join(notes)})" if notes else vote.by
    void = ", voided by an edit" * (vote.revision != approval.revision)
    return f"{who} {did} {_output.when(vote.at)}{void}{f': {vote.reason}' if vote.reason else ''}"


def _why(approval: Approval) -> str:
    titles = "; ".join(f"{ask.plugin_id}: {ask.title}" for ask in approval.asks)
    return f"REPEATS {approval.repeats}, outcome unknown; {titles}" if approval.repeats else titles


def repeats(approval: Approval) -> str:
    return f"this call may already have run: approval {approval.repeats} was used, outcome unknown"


def _facts(approval: Approval) -> Iterator[tuple[str, str | None]]:
    yield "id", approval.id
    yield "status", status_of(approval)
    yield "repeats", approval.repeats and repeats(approval)
    yield "session", approval.session_key
    yield "principal", approval.principal
    yield "attrs", _output.brief(approval.attrs) if approval.attrs else None
    yield approval.kind, approval.tool
    yield "call id", approval.call_id
    for ask in approval.asks:
        yield "asked by", f"{ask.plugin_id}/{ask.policy_id}: {ask.title}"
        yield "", ask.description
        yield "needs", ask.terms if ask.has_terms else None
    for vote in approval.votes:
        yield "vote", describe_vote(vote, approval)
    yield "revision", f"{approval.revision}, by {approval.edited_by}" if approval.revision else None
    if approval.grant:
        yield "standing grant", approval.grant.covers
        yield "revoked by", approval.grant.revoked_by
    yield "requested", f"{_output.when(approval.requested_at)}, in decision {approval.decision_id}"
    yield "expires", _output.when(approval.expires_at)
    if approval.resolved_at:
        yield "answered", f"{_output.when(approval.resolved_at)}, by {approval.by}"
    yield "reason", approval.reason
    yield "used", approval.used_by and f"in decision {approval.used_by}"
    yield "settled by", approval.settled_by
