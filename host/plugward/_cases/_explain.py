"""Comparing a decision with what a test expected, and saying what happened instead."""

import textwrap
from collections.abc import Iterable

from plugward.host import DecisionRecord, Step

_WORDS = {"allow": "allowed", "deny": "denied", "pending": "held for approval"}
_VERDICTS = {"allow": ("allow",), "deny": ("deny", "fault"), "pending": ("ask",)}


def mismatch(
    record: DecisionRecord,
    outcome: str,
    *,
    reason: str | None = None,
    by: str | None = None,
    code: str | None = None,
    title: str | None = None,
) -> str | None:
    """What the test expected and did not get, or `None` if it got all of it."""
    expected = f"expected {record.tool!r} to be {_WORDS[outcome]}"
    if record.outcome != outcome:
        return f"{expected}, but it was {_WORDS[record.outcome]}"
    if code is not None and code != record.code:
        return f"{expected} with the code {code!r}, not {record.code!r}"
    # A policy that crashes also denies, which would otherwise pass for the denial under test.
    if code is None and outcome == "deny" and not _on_purpose(record):
        return f"{expected} by a verdict, not by {record.code}; to expect that, give `code`"
    if reason is not None and reason not in (record.reason or ""):
        return f"{expected} with a reason that holds {reason!r}"
    deciding = [s for s in record.steps if s.verdict in _VERDICTS[outcome] and not s.shadow]
    if by is not None and not any(by in _names(step) for step in deciding):
        return f"{expected} by {by!r}"
    if title is not None and not any(title in (step.reason or "") for step in deciding):
        return f"{expected} with a title that holds {title!r}"
    return None


def explain(headline: str, record: DecisionRecord) -> str:
    lines = [headline, f"  call: {record.tool} {record.params} in the session {record.session_key}"]
    if record.reason:
        lines.append(f"  reason: {record.reason} ({record.code})")
    steps = [*record.steps, *(record.report.steps if record.report else ())]
    if not steps and record.outcome == "allow":
        lines.append("  no hook or policy matched this tool; check their `tools`")
    return "\n".join([*lines, *_describe(steps)])


def _on_purpose(record: DecisionRecord) -> bool:
    return not record.fault and (record.code == "denied" or record.approval_id is not None)


def _names(step: Step) -> tuple[str, ...]:
    return step.plugin_id, step.id, f"{step.plugin_id}/{step.id}"


def _describe(steps: Iterable[Step]) -> Iterable[str]:
    for step in steps:
        verdict = "no objection" if step.verdict == "none" else step.verdict
        why = f": {step.reason}" if step.reason else ""
        yield f"  {step.kind} {step.plugin_id}/{step.id}{' (shadow)' * step.shadow}: {verdict}{why}"
        for change in step.effects:
            where = change.namespace + ("" if change.key is None else f"[{change.key!r}]")
            yield f"    proposed {where} = {'UNSET' if change.unset else repr(change.value)}"
        if step.traceback:
            yield textwrap.indent(step.traceback.rstrip(), "    ")
