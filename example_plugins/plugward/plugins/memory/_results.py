"""What the library calls return, which is also what `--json` prints."""

from datetime import date, datetime
from typing import NamedTuple

from msgspec import Struct

from plugward.plugins.memory._text import Role


class Day(Struct, kw_only=True):
    day: date
    candidate_count: int
    top_candidates: list[str]


class BatchSummary(Struct, kw_only=True):
    batch: int
    days: int
    candidates: int
    staged_entries: int


class Removed(Struct, kw_only=True):
    removed_diary_entries: int
    removed_staged_entries: int


class BackfillResult(Struct, kw_only=True):
    agent_id: str
    workspace_dir: str
    applied: bool = False
    rem: bool = False
    days: list[Day] = []
    candidate_count: int = 0
    remaining_count: int = 0
    """Candidates within the range that are left for later batches."""
    staged_entries: int = 0
    written_diary_entries: int = 0
    replaced_diary_entries: int = 0
    batch_count: int = 0
    batches: list[BatchSummary] = []
    session_count: int = 0
    messages_read: int = 0
    skipped: dict[str, int] = {}
    """Messages, by the reason for which they gave no candidate."""
    skipped_sessions: dict[str, int] = {}
    rollback: Removed | None = None


class Continuation(Struct, frozen=True):
    advanced: bool
    has_more: bool


class BatchOutcome(NamedTuple):
    result: BackfillResult
    continuation: Continuation


class Hit(Struct, kw_only=True, omit_defaults=True):
    text: str
    role: Role
    session_key: str
    seq: int
    day: date
    timestamp: datetime
    score: float
    """From 0 to 1, relative to the best hit of this search."""
    sender: str | None = None


class Promotion(Struct, kw_only=True):
    text: str
    session_key: str
    day: date
    score: float
    recalls: int
    queries: int


class PromoteResult(Struct, kw_only=True):
    agent_id: str
    path: str
    applied: bool
    promotions: list[Promotion]
    skipped: dict[str, int]
    """Recalled entries, by the reason for which they were not chosen."""


class ForgetResult(Removed, kw_only=True):
    agent_id: str
    session_key: str
    removed_passages: int
    removed_promotions: int


class RebuildResult(Struct, kw_only=True):
    agent_id: str
    indexed_passages: int
    written_diary_entries: int
    removed_diary_entries: int
