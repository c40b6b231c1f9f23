"""`plugward check`: one call, or a file of them."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import click
import msgspec
from msgspec import Struct

from plugward.cli import _output
from plugward.cli._common import (
    AttrOption,
    ConfigOption,
    JsonOption,
    StoreOption,
    host_for,
    parse_attrs,
    parse_object,
    synchronous,
)
from plugward.cli._parser import Argument, Commands, Option
from plugward.host import Decision, Host
from plugward.sdk import CallKind, UsageError
from plugward.sdk.text import did_you_mean

_STATUS = {"allow": 0, "deny": 3, "pending": 4}
# With one of these codes and no plugin behind it, a denial means that the call was never judged.
_NOT_JUDGED = {
    *("invalid_value", "over_limit", "internal_error"),
    *("store_damaged", "store_unavailable", "commit_unknown", "records_full", "busy"),
}
_CAUSES = {
    ("NaN", "Infinity", "-Infinity"): "JSON has no NaN or Infinity",
    ("#", "//"): "JSON has no comments",
    ("```",): "remove the Markdown fence",
    ("True", "False", "None"): "JSON spells these true, false and null",
}


class _Call(Struct):
    session: str
    tool: str
    params: dict[str, Any] = {}
    call_id: str | None = None
    principal: str | None = None
    parent: str | None = None
    attrs: dict[str, Any] | None = None
    kind: CallKind = "tool"

    async def check(self, host: Host) -> Decision:
        return await host.check(
            self.session,
            self.tool,
            self.params,
            call_id=self.call_id,
            principal=self.principal,
            parent=self.parent,
            attrs=self.attrs,
            kind=self.kind,
        )


def register(app: Commands) -> None:
    app.add(check)


@synchronous
async def check(
    tool: Annotated[str | None, Argument(metavar="TOOL", help="The tool's name.")] = None,
    params: Annotated[str, Argument(metavar="PARAMS_JSON", help="Its params.")] = "{}",
    session: Annotated[str | None, Option(metavar="KEY", help="The session.")] = None,
    call_id: Annotated[str | None, Option(metavar="ID", help="The call's id.")] = None,
    principal: Annotated[str | None, Option(metavar="NAME", help="Who calls.")] = None,
    parent: Annotated[str | None, Option(metavar="KEY", help="The parent session.")] = None,
    attr: AttrOption = None,
    model: Annotated[bool, Option("--model", help="TOOL names a model.")] = False,
    file: Annotated[
        Path | None,
        Option("--file", metavar="FILE", help="Check each line of a JSONL file, or of -."),
    ] = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> int:
    """Judge a call and commit its effects, without running the tool.

    Exits with 0 for allow, 3 for deny and 4 for pending, or with 1 if it could not be judged.

    With --file, each line is a JSON object with `session` and `tool`, and optionally `params`,
    `call_id`, `principal`, `parent`, `attrs` and `kind` ("tool" or "model"). The file may be UTF-8,
    UTF-16 or UTF-32, with lines of up to 32 Mi characters. Session keys are taken exactly as
    written. The status is 0 if every line was judged, and --json gives one decision a line, with
    its `line` number.
    """
    if file is not None:
        if (tool, session, call_id, principal, parent) != (None,) * 5 or attr or model:
            raise click.BadParameter("each line names its own call", param_hint="--file")
        return await _check_file(file, host_for(config, store, create=True), as_json)
    if tool is None or session is None:
        raise click.BadParameter("give TOOL and --session KEY, or --file FILE")
    call = _Call(session, tool, parse_object(params, "PARAMS_JSON"), call_id, principal, parent)
    call.attrs, call.kind = parse_attrs(attr), "model" if model else "tool"
    async with host_for(config, store, create=True) as host:
        _warn_about(host)
        decision = await call.check(host)
    if _not_judged(decision):
        raise UsageError(decision.reason or "")
    if as_json:
        _output.dump(decision)
    else:
        _output.line(f"{decision.outcome}  {_why(decision)}".rstrip())
        if decision.outcome != "deny" and decision.params != call.params:
            _output.line(f"params: {_output.brief(decision.params)}")
        _output.line(f"decision: {decision.id}")
        if decision.code == "plugin_error":
            _output.note(f"See what failed with: plugward explain {decision.id}")
    return _STATUS[decision.outcome]


async def _check_file(path: Path, host: Host, as_json: bool) -> int:
    from plugward._files import open_lines

    counts: Counter[str] = Counter()
    shown = 0
    async with open_lines(path) as lines, host:
        _warn_about(host)
        with (
            _output.progress("checking", _size(path)) as advance,
            _output.Table(["line", "session", "tool", "params", "outcome", "why"]) as table,
        ):
            async for line in lines:
                advance(lines.bytes_read - shown)
                shown = lines.bytes_read
                if not counts:
                    _refuse_a_document(path, line.text)
                try:
                    decision = await _judge(host, line.text, line.problem)
                except UsageError as error:
                    counts["bad"] += 1
                    _output.error(f"{path}, line {line.number}: {error}")
                    continue
                counts[decision.outcome] += 1
                if as_json:
                    _output.dump({"line": line.number, **decision.to_json()}, compact=True)
                else:
                    call = decision.session_key, decision.tool, _output.brief(decision.params, 36)
                    table.add(line.number, *call, decision.outcome, _why(decision))
    if not counts:
        _output.note(f"warning: {path} holds no calls")
    if not as_json:
        summary = "{allow} allowed, {deny} denied, {pending} pending".format_map(counts)
        _output.line()
        _output.line(summary + (f", {counts['bad']} not judged" if counts["bad"] else ""))
    return 1 if counts["bad"] else 0


def _refuse_a_document(path: Path, first_line: str) -> None:
    """Read by the line, it would give an error for each, and its last call might be charged."""
    if first_line in ("[", "{") or first_line.replace(" ", "").startswith("[{"):
        raise UsageError(
            f"{path} is a JSON array or indented JSON, and a call file has one object a line;"
            " `jq -c '.[]'` converts an array"
        )


async def _judge(host: Host, text: str, problem: str | None) -> Decision:
    if problem:
        raise UsageError(problem)
    try:
        data = msgspec.json.decode(text)
        for key in data if isinstance(data, dict) else ():
            if key not in _Call.__struct_fields__:
                raise UsageError(f"unknown key {key!r}{did_you_mean(key, _Call.__struct_fields__)}")
        call = msgspec.convert(data, _Call)
    except RecursionError:
        raise UsageError("the line is nested too deeply") from None
    except msgspec.DecodeError as error:
        raise UsageError(f"{error}{_cause(text, str(error))}") from None
    decision = await call.check(host)
    if _not_judged(decision):
        raise UsageError(decision.reason or "")
    return decision


def _cause(text: str, error: str) -> str:
    if not (place := re.search(r"invalid character \(byte (\d+)\)", error)):
        return ""
    rest = text.encode()[int(place[1]) :].decode(errors="ignore")
    return next((f"; {cause}" for starts, cause in _CAUSES.items() if rest.startswith(starts)), "")


def _not_judged(decision: Decision) -> bool:
    return decision.plugin_id is None and decision.code in _NOT_JUDGED


def _why(decision: Decision) -> str:
    if decision.outcome == "pending":
        return f"{decision.reason} (approval {decision.approval_id})"
    if decision.code == "denied":
        return f"{decision.plugin_id}: {decision.reason}"
    return decision.reason or ""


def _warn_about(host: Host) -> None:
    if not host.plugins:
        _output.note("warning: no plugins are loaded, so nothing guards these calls")
    for diagnostic in host.diagnostics:
        _output.note(f"warning: plugin {diagnostic.plugin_id}: {diagnostic.message}")


def _size(path: Path) -> int | None:
    return path.stat().st_size if path.is_file() else None
