"""Who may answer an approval, and when enough have. No I/O."""

import unicodedata
from collections.abc import Iterable, Sequence

from plugward.host._model.approvals import Approval, Vote
from plugward.sdk import Question, UsageError

MAX_VOTES = 256
"""For each approval, counting those that edits have voided."""


def person(name: str) -> str:
    """Names that differ only in case, spaces or Unicode form are one person's."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_entitled(vote: Vote, ask: Question, principal: str | None) -> bool:
    if not ask.has_terms:
        return True
    if not vote.verified or (ask.not_requester and person(vote.by) == person(principal or "")):
        return False
    # Exactly as written: to be lenient here could let in somebody else.
    return not ask.approvers or any(
        each.removeprefix("role:") in vote.roles if each.startswith("role:") else each == vote.by
        for each in ask.approvers
    )


def votes_missing(approval: Approval, ask: Question) -> int:
    agreed = {
        person(vote.by)
        for vote in approval.votes
        if vote.allow
        and vote.revision == approval.revision
        and is_entitled(vote, ask, approval.principal)
    }
    return max(ask.quorum - len(agreed), 0)


def are_met(approval: Approval, asks: Iterable[Question]) -> bool:
    return not any(votes_missing(approval, ask) for ask in asks)


def hold(approval: Approval, asks: Sequence[Question]) -> bool:
    """Whether an approval answers, or will answer, these questions on their present terms."""
    if approval.status == "pending":
        return set(map(_terms, asks)) <= set(map(_terms, approval.asks))
    return are_met(approval, (ask for ask in asks if ask.has_terms))


def check_vote(approval: Approval, vote: Vote) -> None:
    if not any(is_entitled(vote, ask, approval.principal) for ask in approval.asks):
        needs = "; ".join(ask.terms for ask in approval.asks)
        why = "may not answer" if vote.verified else "has a shared token, which cannot meet terms"
        raise UsageError(f"{vote.by} {why}: it needs {needs}", code="not_entitled")
    if vote.edited and (strict := forbids_edits(approval.asks)):
        raise UsageError(f"{strict} allows no edits", code="edit_not_allowed")
    if vote.allow and any(_voter(other) == _voter(vote) for other in approval.votes):
        raise UsageError(f"{vote.by} has already agreed", code="already_voted")
    if vote.allow and len(approval.votes) >= MAX_VOTES:
        raise UsageError(f"an approval is limited to {MAX_VOTES} votes", code="over_limit")


def forbids_edits(asks: Iterable[Question]) -> str | None:
    return next((f"{ask.plugin_id}/{ask.policy_id}" for ask in asks if not ask.allow_edit), None)


def _voter(vote: Vote) -> object:
    return person(vote.by), vote.verified, vote.revision


def _terms(ask: Question) -> object:
    names = ask.plugin_id, ask.policy_id, frozenset(ask.approvers)
    return *names, ask.quorum, ask.not_requester, ask.allow_edit, ask.allow_remember
