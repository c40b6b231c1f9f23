"""Summing up passages by the day."""

from datetime import date

from plugward.plugins.memory._records import Passage
from plugward.plugins.memory._results import Day

_TOP = 5


def tally(days: dict[date, Day], passage: Passage) -> None:
    """Count a passage towards its day. The first few stand for the day."""
    if (day := days.get(passage.day)) is None:
        day = days[passage.day] = Day(day=passage.day, candidate_count=0, top_candidates=[])
    day.candidate_count += 1
    if len(day.top_candidates) < _TOP:
        day.top_candidates.append(passage.snippet)
