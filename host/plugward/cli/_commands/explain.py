"""`plugward explain`: one decision, drawn as a tree."""

from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

from plugward.cli import _output
from plugward.cli._commands.approvals import describe_vote
from plugward.cli._common import ConfigOption, JsonOption, StoreOption, host_for, synchronous
from plugward.cli._parser import Argument, Commands
from plugward.host import Approval, DecisionRecord, Step
from plugward.sdk import NotFoundError


class _Node(NamedTuple):
    label: str
    children: Sequence["_Node"] = ()
    text: str = ""
    """Lines that belong to the label, such as a traceback."""


def register(app: Commands) -> None:
    app.add(explain)


@synchronous
async def explain(
    id: Annotated[str, Argument(metavar="ID", help="A decision's id, or an approval's.")],
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show how a decision came about: every hook and policy, the approval, and the outcome."""
    async with host_for(config, store, plugins=False) as host:
        record = await host.decisions.get(id)
        approval_id = record.approval_id or record.grant_id if record else id
        approval = await host.approvals.get(approval_id) if approval_id else None
        if record is None and approval is not None:
            record = await host.decisions.get(approval.used_by or approval.decision_id)
    if record is None:
        message = f"there is no decision {id!r}; it may have been pruned"
        raise NotFoundError(message, code="unknown_decision")
    if as_json:
        _output.dump(record)
        return
    for line in _draw(_tree(record, approval)):
        _output.line(line)


def _draw(node: _Node, first: str = "", rest: str = "") -> Iterator[str]:
    yield first + node.label
    for line in node.text.rstrip("\n").split("\n") if node.text else ():
        yield f"{rest}  | {line}"  # the bar keeps a message's lines from passing for ours
    for child in node.children[:-1]:
        yield from _draw(child, rest + "├─ ", rest + "│  ")
    for child in node.children[-1:]:
        yield from _draw(child, rest + "└─ ", rest + "   ")


def _tree(record: DecisionRecord, approval: Approval | None) -> _Node:
    verdict = "deny (fault)" if record.fault else record.outcome
    nodes = [_Node(f"decision {record.id}, at {_output.when(record.at)}"), _call(record)]
    if record.session_id is not None and not record.is_answer:
        steps = [_step(step, committed=_committed(record, step)) for step in record.steps]
        title = f"chain of configuration {record.fingerprint}"
        nodes.append(_Node(title, steps or [_Node("no hook or policy matched")]))
    if record.dropped:
        nodes.append(_Node(f"effects were dropped: {record.dropped}"))
    if record.approval_id or record.grant_id:
        nodes.append(_approval(record, approval))
    if record.outcome == "allow":
        nodes.append(_report(record))
    else:
        culprit = f" by {record.plugin_id}/{record.policy_id}" if record.plugin_id else ""
        nodes.append(_Node(f"{verdict}{culprit} [{record.code}]: {record.reason}"))
    return _Node(f"{verdict}: {record.tool}", nodes)


def _call(record: DecisionRecord) -> _Node:
    facts = {"parent": record.parent, "principal": record.principal, "call id": record.call_id}
    lines = [f"{name}: {value}" for name, value in facts.items() if value]
    if record.attrs:
        lines.append(f"attrs: {_output.brief(record.attrs)}")
    if record.original_params is not None:
        lines.append(f"original params: {_output.brief(record.original_params)}")
    if record.editor:
        lines.append(f"edited by: {record.editor}")
    marks = [mark for mark in ("redacted", "cut") if getattr(record, mark)]
    marked = f" ({', '.join(marks)})" if marks else ""
    lines.append(f"params{marked}: {_output.brief(record.params)}")
    what = "call to a model" if record.kind == "model" else "call"
    return _Node(f"{what} in session {record.session_key}", [_Node(line) for line in lines])


def _committed(record: DecisionRecord, step: Step) -> bool:
    """A shadow's effects also need that shadow's own consent."""
    return record.outcome == "allow" and not any(
        other.shadow and other.objected
        for other in record.steps
        if other.plugin_id == step.plugin_id
    )


def _step(step: Step, *, committed: bool | None) -> _Node:
    kind = "after-hook" if step.kind == "after" else step.kind
    verdict = {"none": "no objection", "fault": f"fault [{step.code}]"}.get(step.verdict)
    label = f"{'shadow ' * step.shadow}{kind} {step.plugin_id}/{step.id}"
    label += f" (v{step.plugin_version}, {step.micros / 1000:.2f} ms): {verdict or step.verdict}"
    label += " (not enforced)" if step.shadow and step.verdict not in ("none", "allow") else ""
    label += f": {step.reason}" if step.reason else ""
    fate = {True: "committed", False: "not committed", None: "proposed"}[committed]
    effects = []
    for change in step.effects:
        key = "" if change.key is None else f"[{_output.brief(change.key)}]"
        value = "unset" if change.unset else f"= {_output.brief(change.value)}"
        effects.append(
            _Node(f"{'job' if change.job else 'effect'} ({fate}): {change.namespace}{key} {value}")
        )
    if step.memo is not None:
        effects.append(_Node(f"memo ({fate}): {_output.brief(step.memo)}"))
    return _Node(label, effects, step.traceback or "")


def _approval(record: DecisionRecord, approval: Approval | None) -> _Node:
    if approval is None:
        answered = f", answered by {record.approver}" if record.approver else ""
        return _Node(f"approval {record.approval_id or record.grant_id}: pruned{answered}")
    lines = [f"requested {_output.when(approval.requested_at)}, in decision {approval.decision_id}"]
    if approval.repeats:
        lines.append(f"repeats approval {approval.repeats}, outcome unknown")
    if len(approval.votes) > 1 or approval.status == "pending":
        lines += (f"vote: {describe_vote(vote, approval)}" for vote in approval.votes)
    if approval.grant:
        lines.append(f"standing grant: {approval.grant.covers}")
    if approval.resolved_at:
        answer = "refused" if approval.status == "refused" else "granted"
        why = f": {approval.reason}" if approval.reason else ""
        lines.append(f"{answer} {_output.when(approval.resolved_at)}, by {approval.by}{why}")
    if approval.used_by:
        lines.append(f"used in decision {approval.used_by}")
    return _Node(f"approval {approval.id}: now {approval.status}", [_Node(x) for x in lines])


def _report(record: DecisionRecord) -> _Node:
    if (report := record.report) is None:
        return _Node("outcome unknown: the call was never reported")
    nodes = [_Node(f"error: {report.error}")] if report.error else []
    for step in report.steps:
        committed = _committed(record, step)
        nodes.append(_step(step, committed=None if committed and report.dropped else committed))
    if report.dropped:
        nodes.append(_Node(f"effects were dropped: {report.dropped}"))
    if report.withheld:
        nodes.append(_Node("the result was withheld"))
    status = report.status.replace("_", " ")
    return _Node(f"outcome {status}, reported {_output.when(report.at)}", nodes)
