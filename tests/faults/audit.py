"""Holding the ledger against the store, once the faults are over."""

from collections import Counter, defaultdict
from contextlib import suppress

from plugward.sdk import NotFoundError
from tests.faults.worker import GRANTED, LIMITS, REFUNDABLE, new_host

_RECORDED = "pay", "wire", "deploy", "book", "merge", "mail", "order"
_ORDINARY = {"done", "denied", "approval_required", "approval_used", "approval_refused"}
_EXPECTED = _ORDINARY | {
    None,
    "already_voted",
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
            *await refunds(calls, host.facade("budget")),
            *quorums(calls),
            *standing_grants(calls),
            *jobs(calls, await _queued(host)),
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


async def refunds(calls, budget):
    problems = []
    for session, group in _by_target(calls, "book", "refund"):
        count = Counter((c.kind, "done" if c.done else c.in_doubt and "doubt") for c in group)
        least = count["book", "done"] - count["refund", "done"] - count["refund", "doubt"]
        most = count["book", "done"] + count["book", "doubt"] - count["refund", "done"]
        used = 0
        with suppress(NotFoundError):  # no call on it has committed
            [used] = (each.used for each in await budget.status(session) if each.name == "book")
        if max(least, used) > REFUNDABLE:
            problems.append(f"budget exceeded: {session} kept {least}, and is charged {used}")
        elif not least <= used <= most:
            problems.append(f"wrong refund: {session} is charged {used}, not {least} to {most}")
    return problems


def quorums(calls):
    voters = defaultdict(set)
    for call in calls:
        if call.kind == "vote" and (call.done or call.in_doubt):
            id, name = call.target.split()
            voters[id].add(name)
    for call_id, group in _by_target(calls, "merge"):
        runs = [call for call in group if call.done]
        if len(runs) > 1:
            yield f"approval used twice: {call_id} ran {len(runs)} times"
        elif runs and len(voters[runs[0].approval]) < 2:
            yield f"ran short of its quorum: {call_id}"


def standing_grants(calls):
    given = {c.target for c in calls if c.kind == "remember" and (c.done or c.in_doubt)}
    for id, count in Counter(c.approval for c in calls if c.kind == "mail" and c.done).items():
        if id not in given:
            yield f"ran without a grant: under {id}"
        elif count > GRANTED:
            yield f"standing grant overspent: {id} let {count} calls through"


async def _queued(host):
    orders, after = set(), None
    while page := await host.jobs.list(after=after, limit=1000):
        orders, after = orders | {job.payload for job in page}, page[-1].id
    return orders


def jobs(calls, queued):
    """A job exists if and only if its decision committed."""
    made = queued | {call.target for call in calls if call.kind == "job"}
    for call in calls:
        if call.kind == "order" and call.done and call.target not in made:
            yield f"job lost: {call.target}"
        elif call.kind == "order" and call.target in made and not (call.done or call.in_doubt):
            yield f"job of a refused call: {call.target} ended in {call.answer}"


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
        if call.done and call.kind in _RECORDED and call.decision not in logged:
            yield f"decision not recorded: {call.decision}"
    if followed != log[: len(followed)]:
        yield "log entries missed: a reader that followed the log saw another one than is stored"
