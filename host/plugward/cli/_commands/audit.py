"""`plugward audit`."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import Annotated

from plugward.cli import _latest, _output
from plugward.cli._common import ConfigOption, JsonOption, StoreOption, host_for, synchronous
from plugward.cli._moments import parse_moment
from plugward.cli._parser import Commands, Option
from plugward.host import AuditEntry, Host


def register(app: Commands) -> None:
    app.add(audit)


@synchronous
async def audit(
    by: Annotated[str | None, Option(metavar="NAME", help="Only this person's.")] = None,
    act: Annotated[str | None, Option(help="Only this kind, such as halt.")] = None,
    session: Annotated[str | None, Option(metavar="KEY", help="Only this session.")] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="From an ISO time, or an age such as 2h.")
    ] = None,
    limit: _latest.LimitOption = None,
    everything: _latest.AllOption = False,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List what operators did and how approvals were answered, newest first."""
    most = _latest.how_many(limit, everything)
    wanted = {"by": by, "act": act, "session_key": session}
    start, shown = parse_moment(since, "--since"), 0
    table = _output.Table(["time", "by", "act", "session", "what"], empty="Nothing is on record.")
    async with host_for(config, store, plugins=False) as host:
        with _output.JsonList() if as_json else table as output:
            async for entry in _matching(host, wanted, start):
                if shown == most:
                    if limit is None:
                        _latest.note_more(shown)
                    break
                shown += 1
                if isinstance(output, _output.JsonList):
                    output.add(entry)
                else:
                    what = " ".join(filter(None, [entry.detail, entry.approval_id]))
                    who, key = entry.by or "", entry.session_key or ""
                    output.add(_output.when(entry.at), who, entry.act, key, what)


async def _matching(
    host: Host, wanted: dict[str, str | None], since: datetime | None
) -> AsyncIterator[AuditEntry]:
    async for entry in host.audit.stream():
        if since and entry.at < since:
            return
        if all(value in (None, getattr(entry, name)) for name, value in wanted.items()):
            yield entry
