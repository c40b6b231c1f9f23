"""Holding the ledger against the store, once the faults are over."""

from collections import Counter, defaultdict

from tests.faults.worker import LIMITS, new_host

_ORDINARY = {"done", "denied", "approval_required", "approval_used", "approval_refused"}
_EXPECTED = _ORDINARY | {
    None,
    "approval_closed",
    "approval_expired",  # by a clock that has jumped
    "busy",
    "commit_unknown",
    "records_full",
    "store_unavailable",
}


async def audit(location, calls, followed):
    """Return a sentence for each broken guarantee. `followed` is the log as it was read live."""
    async with new_host(location, background=False) as host:
        await host.store.verify()
        log = await read_log(host.store)
        return [
            *budgets(calls, await _charges(host)),
            *approvals(calls, {a.id: _answer(a) async for a in host.approvals.stream()}),
            *writes(calls, {k: v async for k, v in host.keyed_state("probe", "lists").items()}),
            *records(calls, log, followed),
            *(f"{c.kind} {c.id} ended in {c.answer}" for c in calls if c.answer not in _EXPECTED),
        ]


async def read_log(store, after=None):
    """The position and id of each entry."""
    entries = []
    while page := await store.read_log(after=after, limit=1000):
        entries += [(entry.position, entry.id) for entry in page]
        after = page[-1].position
    return entries


def _answer(approval):
    """A grant that a wrong clock has expired was still not lost."""
    return "granted" if approval.status == "expired" and approval.by else approval.status


async def _charges(host):
    spent = {
        entry.key: entry.extensions.get("budget", {}).get("spent", {}).get("pay", [])
        for entry in await host.sessions.list("pay-")
    }
    charges = {key: sum(int(amount) for _, amount in rows) for key, rows in spent.items()}
    async for person, limits in host.keyed_state("budget", "principals").items():
        charges[person] = sum(int(charge.amount) for charge in limits["wire"])
    return charges


def _by_target(calls, *kinds):
    groups = defaultdict(list)
    for call in calls:
        if call.kind in kinds:
            groups[call.target].append(call)
    return groups.items()


def budgets(calls, charges):
    for tool, limit in LIMITS.items():
        for budget, group in _by_target(calls, tool):
            ran, doubtful = sum(c.done for c in group), sum(c.in_doubt for c in group)
            charged = charges.get(budget, 0)
            if max(ran, charged) > limit:
                yield f"budget exceeded: {budget} allows {limit}; {ran} ran, {charged} charged"
            elif not ran <= charged <= ran + doubtful:
                yield f"wrong charge: {budget}: {ran} ran, {doubtful} in doubt, {charged} charged"
            elif charged < limit and any(call.answer == "denied" for call in group):
                yield f"denied too soon: {budget} has used {charged} of {limit}"


def approvals(calls, statuses):
    answers = dict(_by_target(calls, "grant", "refuse"))
    for id, group in answers.items():
        stood = [call.kind for call in group if call.done]
        if len(stood) > 1:
            yield f"approval answered twice: {id}: {stood}"
        elif stood and statuses.get(id) not in {"grant": ("granted", "used")}.get(
            stood[0], ("refused",)
        ):
            yield f"answer lost: {id} got a {stood[0]}, and is {statuses.get(id)}"
    for call_id, group in _by_target(calls, "deploy"):
        runs = [call for call in group if call.done]
        if len(runs) > 1:
            yield f"approval used twice: {call_id} ran {len(runs)} times"
        for run in runs:
            grants = [call for call in answers.get(run.approval, ()) if call.kind == "grant"]
            if not any(grant.done or grant.in_doubt for grant in grants):
                yield f"ran without a grant: {call_id}"
            elif statuses.get(run.approval) != "used":
                yield f"approval not used up: {run.approval} is {statuses.get(run.approval)}"


def writes(calls, lists):
    stored = Counter(id for ids in lists.values() for id in ids)
    for call in calls:
        if call.kind != "append":
            continue
        if stored[call.id] > 1:
            yield f"write applied twice: {call.id} in {call.target}"
        elif call.done and not stored[call.id]:
            yield f"acknowledged write lost: {call.id} in {call.target}"
        elif stored[call.id] and not (call.done or call.in_doubt):
            yield f"refused write applied: {call.id} ended in {call.answer}"


def records(calls, log, followed):
    logged = {id for _, id in log}
    for call in calls:
        # The record of a `look`, which changes nothing, is buffered and may be lost to a kill.
        if call.done and call.kind in ("pay", "wire", "deploy") and call.decision not in logged:
            yield f"decision not recorded: {call.decision}"
    if followed != log[: len(followed)]:
        yield "log entries missed: a reader that followed the log saw another one than is stored"
