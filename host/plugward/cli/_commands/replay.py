"""`plugward replay`."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from msgspec import Struct

from plugward.cli import _output
from plugward.cli._common import ConfigOption, JsonOption, StoreOption, host_for, synchronous
from plugward.cli._parser import Commands, Option
from plugward.host import Config, Replayed


class _Summary(Struct):
    replayed: int = 0
    changed: int = 0
    skipped: int = 0
    unfaithful_sessions: int = 0
    unfaithful_changes: int = 0

    def count(self, result: Replayed) -> None:
        self.replayed += not result.skipped
        self.changed += result.changed
        self.skipped += result.skipped
        self.unfaithful_sessions += result.newly_unfaithful
        self.unfaithful_changes += result.changed and result.unfaithful is not None


def register(app: Commands) -> None:
    app.add(replay)


@synchronous
async def replay(
    against: Annotated[
        Path, Option(metavar="FILE", help="The config to try. Its `store` is ignored.")
    ],
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Judge the recorded calls under another config, and show which decisions would change.

    No tool runs, and the store is only read. The exit status is 0 even if decisions change.
    --json gives results and a summary.
    """
    summary, candidate = _Summary(), Config.read(against)
    for plugin in candidate.plugins:
        if plugin.mode == "shadow":
            _output.note(f"warning: {plugin.plugin} is a shadow in {against}, so it is not tried")
    async with (
        host_for(config, store, plugins=False) as host,
        host.decisions.replay(candidate) as results,
    ):
        await (_write_json if as_json else _write_table)(results, summary)


async def _write_json(results: AsyncIterator[Replayed], summary: _Summary) -> None:
    _output.write('{"results": ')
    with _output.progress("replaying") as advance, _output.JsonList() as output:
        async for result in results:
            advance(1)
            summary.count(result)
            if result.changed or result.newly_unfaithful:
                output.add(result)
    _output.line(f', "summary": {_output.brief(summary)}}}')


async def _write_table(results: AsyncIterator[Replayed], summary: _Summary) -> None:
    columns = ["decision", "time", "session", "tool", "was", "would be", "why"]
    with _output.progress("replaying") as advance, _output.Table(columns) as table:
        async for result in results:
            advance(1)
            summary.count(result)
            if not (result.changed or result.newly_unfaithful):
                continue
            record = result.record
            call = record.id, _output.when(record.at), record.session_key, record.tool
            if result.newly_unfaithful:
                table.add(*call, "", "", f"unfaithful from here: {result.unfaithful}")
            if result.changed:
                doubt = "(unfaithful) " if result.unfaithful else ""
                table.add(*call, record.outcome, result.outcome, doubt + _why(result))
    if summary.changed or summary.unfaithful_sessions:
        _output.line()
    _output.line(f"{summary.changed:,} of {summary.replayed:,} decisions would change.")
    if summary.unfaithful_sessions:
        _output.line(
            f"Unfaithful sessions: {summary.unfaithful_sessions:,},"
            f" with {summary.unfaithful_changes:,} of the changes."
        )
    if summary.skipped:
        _output.line(f"Skipped, as they never reached a policy: {summary.skipped:,}.")


def _why(result: Replayed) -> str:
    record = result.record
    if result.reason:
        return f"{result.plugin_id}/{result.policy_id}: {result.reason}"
    if record.outcome == "allow":
        return f"it would run with {_output.brief(result.params, 200)}"
    return f"no longer stopped by {record.plugin_id}/{record.policy_id}"
