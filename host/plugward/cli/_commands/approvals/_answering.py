"""The commands that answer an approval, and those for standing grants."""

import sys
from enum import StrEnum
from typing import Annotated, Any

import click

from plugward.cli import _output
from plugward.cli._commands.approvals._looking import Id, find, repeats, status_of
from plugward.cli._common import (
    ConfigOption,
    JsonOption,
    StoreOption,
    host_for,
    operator_name,
    parse_attrs,
    parse_object,
    synchronous,
)
from plugward.cli._moments import parse_seconds
from plugward.cli._parser import Argument, Option
from plugward.host import Approval, Host, Remember
from plugward.sdk import UsageError

By = Annotated[str | None, Option(metavar="NAME", help="Who answers. Default: your user name.")]
Roles = Annotated[
    list[str] | None,
    Option("--role", metavar="NAME", help="A role of yours. Default: those in `operators`."),
]


class Outcome(StrEnum):
    ok = "ok"
    error = "error"
    not_run = "not_run"


@synchronous
async def allow(
    id: Id,
    by: By = None,
    roles: Roles = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="For the record.")] = None,
    changes: Annotated[
        list[str] | None,
        Option("--set", metavar="K=V", help="Change one param; K:=JSON for other than text."),
    ] = None,
    params: Annotated[str | None, Option(metavar="JSON", help="Replace all params.")] = None,
    revision: Annotated[
        int, Option(metavar="N", help="The edit that you have seen in `show`.")
    ] = 0,
    remember: Annotated[
        bool, Option("--remember", help="Give a standing grant for further such calls.")
    ] = False,
    calls: Annotated[int | None, Option(metavar="N", help="So many further calls.")] = None,
    span: Annotated[
        str | None, Option("--for", metavar="TIME", help="For so long. Default: 1h.")
    ] = None,
    same: Annotated[
        list[str] | None,
        Option(metavar="PARAM", help="Only this must be unchanged. Default: all params."),
    ] = None,
    any_params: Annotated[bool, Option("--any-params", help="None must be.")] = False,
    yes: Annotated[bool, Option("--yes", help="Do not ask about the grant.")] = False,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let the call run, once. The agent has to make it again before the approval expires."""
    if (changes and params) or (same and any_params):
        raise click.BadParameter("give --set or --params, and --same or --any-params, not both")
    standing = None
    if remember or calls is not None or span or same or any_params:
        seconds = parse_seconds(span or "1h", "--for")
        standing = Remember(calls=calls, seconds=seconds, same=[] if any_params else same or None)
    async with host_for(config, store, plugins=False) as host:
        approval = await find(host, id)
        edit = _changed(approval, changes) if changes else None
        edit = edit if params is None else parse_object(params, "--params")
        if standing:
            _confirm(await host.approvals.covers(id, standing, params=edit), yes)
        answer = {"params": edit, "remember": standing, "revision": revision, "reason": reason}
        approval = await _vote(host, id, by, roles, allow=True, **answer)
    _tell(approval, as_json)


@synchronous
async def deny(
    id: Id,
    by: By = None,
    roles: Roles = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="The agent sees it.")] = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Refuse the call."""
    async with host_for(config, store, plugins=False) as host:
        await find(host, id)
        approval = await _vote(host, id, by, roles, allow=False, reason=reason)
    _tell(approval, as_json)


@synchronous
async def settle(
    id: Id,
    outcome: Annotated[Outcome, Argument(help="What came of the call.")],
    by: By = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record what came of a call whose outcome is unknown. The grant stays used."""
    by = operator_name(by)
    async with host_for(config, store, plugins=False) as host:
        await find(host, id)
        approval = await host.approvals.settle(id, outcome=outcome.value, by=by)
    if as_json:
        _output.dump(approval)
    else:
        _output.line(
            f"Settled: {approval.tool} in {approval.session_key} is {status_of(approval)}."
        )


@synchronous
async def grants(
    session: Annotated[str | None, Option(metavar="KEY", help="Only this session.")] = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the standing grants that can still be spent."""
    async with host_for(config, store, plugins=False) as host:
        live = await host.approvals.grants(session_key=session)
    if as_json:
        _output.dump(live)
        return
    rows = ((g.id, g.by, g.calls_left or "any", _output.when(g.expires_at), g.covers) for g in live)
    _output.table(["id", "by", "left", "until", "covers"], rows, empty="No standing grants.")


@synchronous
async def revoke(
    id: Id,
    by: By = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """End a standing grant."""
    async with host_for(config, store, plugins=False) as host:
        grant = await host.approvals.revoke(id, by=operator_name(by))
    if as_json:
        _output.dump(grant)
    else:
        _output.line(f"Revoked: {grant.tool} in {grant.session_key} is asked about again.")


def _changed(approval: Approval, words: list[str]) -> dict[str, Any]:
    changes = parse_attrs(words, "--set")
    for name in (word.partition("=")[0].strip() for word in words):
        if name.endswith(":"):
            continue
        # `amount=50` must not make a text of a number, nor a slip add a param beside the real one.
        if not isinstance(approval.params.get(name), str):
            known = f"{name} is not a text" if name in approval.params else f"there is no {name}"
            raise click.BadParameter(f"{known} in the call; write {name}:=JSON", param_hint="--set")
    return approval.params | changes


def _confirm(covers: str, yes: bool) -> None:
    _output.note(f"The standing grant covers {covers}.")
    if not (yes or (sys.stdin.isatty() and click.confirm("Give it?", err=True))):
        raise UsageError("nothing was granted; confirm the standing grant, or add --yes")


async def _vote(
    host: Host, id: str, by: str | None, roles: list[str] | None, **answer: Any
) -> Approval:
    by = operator_name(by)
    known = None if roles or not by.strip() else await host.operators.get(by)
    held = roles or (known.roles if known else ())
    try:
        return await host.approvals.resolve(id, by=by, roles=held, **answer)
    except UsageError as error:
        if error.code == "approval_edited":
            advice = "read it with `plugward approvals show`, and add --revision"
        elif error.code == "not_entitled":
            advice = "say who answers with --by"
            asks = approval.asks if (approval := await host.approvals.get(id)) else ()
            if not held and any(who.startswith("role:") for ask in asks for who in ask.approvers):
                advice += ", and give their role with --role or `plugward operators add`"
        else:
            raise
        raise UsageError(f"{error}; {advice}", code=error.code) from None


def _tell(approval: Approval, as_json: bool) -> None:
    if as_json:
        _output.dump(approval)
        return
    call = f"{approval.tool} in {approval.session_key}"
    if approval.status == "refused":
        _output.line(f"Refused: {call}.")
        return
    if approval.status == "pending":
        needs = "; ".join(ask.terms for ask in approval.asks if ask.has_terms)
        _output.line(f"Counted: {call} still waits. It needs {needs}.")
    else:
        edited = " as edited" * bool(approval.revision)
        _output.line(
            f"Granted: {call} may run once{edited}, until {_output.when(approval.expires_at)}."
        )
    if approval.repeats:
        _output.note(f"warning: {repeats(approval)}")
