"""`plugward decisions`."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Annotated, Any

import click

from plugward.cli import _latest, _output
from plugward.cli._common import (
    AttrOption,
    ByOption,
    ConfigOption,
    JsonOption,
    StoreOption,
    host_for,
    operator_name,
    parse_attrs,
    read_config,
    synchronous,
)
from plugward.cli._moments import parse_moment
from plugward.cli._parser import Commands, Option
from plugward.host import DecisionRecord, Host

_COLUMNS = ["id", "time", "session", "tool", "outcome", "params", "why"]
_BRIEF = 60


class Outcome(StrEnum):
    allow = "allow"
    deny = "deny"
    pending = "pending"


class Kind(StrEnum):
    tool = "tool"
    model = "model"


def register(app: Commands) -> None:
    group = app.add_group("decisions", "Read and prune the record of decisions.")
    group.add(list_decisions, "list")
    group.add(prune)


def _text(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help)


@synchronous
async def list_decisions(
    session: Annotated[str | None, _text("KEY", "Only this session.")] = None,
    tool: Annotated[str | None, _text("GLOB", "Only these tools.")] = None,
    outcome: Annotated[Outcome | None, Option(help="Only this outcome.")] = None,
    plugin: Annotated[
        str | None, _text("ID", "Only what this plugin decided, or objected to as a shadow.")
    ] = None,
    principal: Annotated[str | None, _text("NAME", "Only this caller.")] = None,
    attr: AttrOption = None,
    kind: Annotated[Kind | None, Option(help="Only calls to tools, or to models.")] = None,
    call_id: Annotated[str | None, _text("ID", "Only this call id.")] = None,
    code: Annotated[str | None, Option("--code", help="Only this code.")] = None,
    faults: Annotated[bool, Option("--faults", help="Only denials by a failure.")] = False,
    since: Annotated[str | None, _text("TIME", "From an ISO time, or an age such as 2h.")] = None,
    until: Annotated[str | None, _text("TIME", "Before this time or age.")] = None,
    limit: _latest.LimitOption = None,
    everything: _latest.AllOption = False,
    follow: Annotated[bool, Option("--follow", "-f", help="Then wait for more.")] = False,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the latest decisions, oldest first. With --follow, --json writes one on each line."""
    most = _latest.how_many(limit, everything)
    filters: dict[str, Any] = {
        "session_key": session,
        "tool": tool,
        "outcome": outcome and outcome.value,
        "plugin_id": plugin,
        "principal": principal,
        "attrs": parse_attrs(attr),
        "kind": kind and kind.value,
        "call_id": call_id,
        "code": code,
        "fault": faults or None,
        "since": parse_moment(since, "--since"),
        "until": parse_moment(until, "--until"),
    }
    # A follower may start before the agent does, and must then watch the store that it will use.
    async with host_for(config, store, plugins=False, create=follow and store is None) as host:
        newest = await host.decisions.list(limit=1)
        end = newest[0].position if newest else 0
        backlog = _backlog(host, filters, most, end, warn=limit is None and not follow)
        table = _output.Table(_COLUMNS, empty="" if follow else "No decisions.")
        with _output.JsonList() if as_json and not follow else table as output:

            def show(record: DecisionRecord) -> None:
                if isinstance(output, _output.JsonList):
                    output.add(record)
                elif as_json:
                    _output.dump(record, compact=True)
                else:
                    output.add(*_row(record))

            async for record in backlog:
                show(record)
            if follow:
                table.flush()
                async for record in host.decisions.stream(after=end, follow=True, **filters):
                    show(record)
                    table.flush()


@synchronous
async def prune(
    before: Annotated[
        str | None, _text("TIME", "An ISO time, or an age such as 30d. Default: retention_days.")
    ] = None,
    by: ByOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove old decisions and closed approvals. Plugin state is not touched."""
    if (moment := parse_moment(before, "--before")) is None:
        file = read_config(config, store)
        if file is None or file.records.retention_days is None:
            raise click.BadParameter("give --before, or set retention_days under [records]")
        moment = datetime.now(UTC) - timedelta(days=file.records.retention_days)
    if moment > datetime.now(UTC):
        raise click.BadParameter("that is in the future; for all, give 0s", param_hint="--before")
    by = operator_name(by)
    async with host_for(config, store, plugins=False) as host:
        count = await host.decisions.prune(moment)
        await host.audit.record("prune", by=by, detail=f"{count:,} decisions")
    if as_json:
        _output.dump({"pruned": count, "before": moment})
    else:
        noun = "decision" if count == 1 else "decisions"
        _output.line(f"Pruned {count:,} {noun} from before {_output.when(moment)}.")


async def _backlog(
    host: Host, filters: dict[str, Any], most: int | None, end: int, *, warn: bool
) -> AsyncIterator[DecisionRecord]:
    """The matches up to the position `end`, where following takes over."""
    if most is None:
        async for record in host.decisions.stream(**filters):
            if record.position > end:
                break
            yield record
    elif most:
        latest = await host.decisions.list(limit=most + warn, before=end + 1, **filters)
        if len(latest) > most:
            _latest.note_more(most)
        for record in reversed(latest[:most]):
            yield record


def _row(record: DecisionRecord) -> tuple[str, ...]:
    call = record.session_key, record.tool, record.outcome, _output.brief(record.params, _BRIEF)
    return record.id, _output.when(record.at), *call, "; ".join(_notes(record))


def _notes(record: DecisionRecord) -> list[str]:
    notes = []
    if record.fault:
        notes.append(f"fault: {record.reason}")
    elif record.code == "denied":
        notes.append(f"{record.plugin_id}/{record.policy_id}: {record.reason}")
    elif record.approval_status not in (None, "pending"):
        notes.append(f"it waited, and its approval is now {record.approval_status}")
    elif record.reason:
        notes.append(record.reason)
    elif record.approver:
        how = "under a standing grant of" if record.grant_id else "approved by"
        notes.append(f"{how} {record.approver}" + ("" if record.report else ", outcome unknown"))
    if record.editor:
        notes.append(f"edited by {record.editor}")
    if record.report and record.report.status != "ok":
        notes.append("the tool failed" if record.report.status == "error" else "it was not run")
    return notes + [
        f"shadow {step.plugin_id} would {step.verdict}: {step.reason}"
        for step in record.steps
        if step.shadow and step.objected
    ]
