"""Putting the passages that a search has found in order.

The weights are round numbers from the middle of a wide plateau on `benchmarks/recall.py`.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

AROUND = {-2: 0.25, -1: 0.5, 1: 0.25, 2: 0.125}
"""How much a neighbour counts, by its distance. What led up to a passage says most about it."""

_MEANING = 0.6  # against 1 for words
_SCENE = 0.4
_NAMED = 1.2
_ANSWER = 1.1
_UNRELATED = 0.15  # a cosine below this finds nothing by itself


class Contender(NamedTuple):
    serial: int
    claim: str
    scene: str
    """Equal for the passages of one session on one day."""
    sender: str
    """As words of the index."""
    asks: bool
    around: tuple[int | None, ...]
    """The serials of its neighbours, in the order of `AROUND`."""


def rank(
    pool: Sequence[Contender],
    asked: Collection[str],
    bm25: Mapping[int, float],
    cosines: Mapping[int, float],
) -> list[tuple[int, float]]:
    """Serials with their scores, best first: one for each claim, and among equals the latest."""
    words, meaning = _scaled(bm25, pool), _standing_out(cosines)
    questions = {contender.serial for contender in pool if contender.asks}
    own = {
        contender: _relevance(contender, words, meaning)
        for contender in pool
        if contender.serial in bm25 or cosines.get(contender.serial, 0) >= _UNRELATED
    }
    scenes: dict[str, float] = {}
    for contender, score in own.items():
        scenes[contender.scene] = max(score, scenes.get(contender.scene, 0))

    best: dict[str, tuple[float, int]] = {}
    for contender, score in own.items():
        score += _SCENE * scenes[contender.scene]
        if any(word in asked for word in contender.sender.split()):
            score *= _NAMED
        if _neighbours(contender)[-1] in questions:
            score *= _ANSWER
        best[contender.claim] = max((score, contender.serial), best.get(contender.claim, (0, 0)))
    return [(serial, score) for score, serial in sorted(best.values(), reverse=True)]


def _relevance(contender: Contender, words: dict[int, float], meaning: dict[int, float]) -> float:
    score = words.get(contender.serial, 0) + _MEANING * meaning.get(contender.serial, 0)
    for distance, serial in _neighbours(contender).items():
        if serial is not None:
            score += AROUND[distance] * _MEANING * meaning.get(serial, 0)
            if abs(distance) > 1:  # BM25 has counted the words of the nearest already
                score += AROUND[distance] * words.get(serial, 0)
    return score


def _neighbours(contender: Contender) -> dict[int, int | None]:
    return dict(zip(AROUND, contender.around, strict=True))


def _scaled(bm25: Mapping[int, float], pool: Sequence[Contender]) -> dict[int, float]:
    """In units of the pool's typical score, so that a common word weighs less against meaning."""
    scores = {each.serial: bm25[each.serial] for each in pool if each.serial in bm25}
    typical = math.hypot(*scores.values()) / math.sqrt(len(pool) or 1)
    return {serial: score / typical for serial, score in scores.items()}


def _standing_out(cosines: Mapping[int, float]) -> dict[int, float]:
    """Each cosine, plus its standard deviations above the mean, which compare across models."""
    mean = sum(cosines.values()) / (len(cosines) or 1)
    spread = math.hypot(*(c - mean for c in cosines.values())) / math.sqrt(len(cosines) or 1)
    return {
        serial: max(0, cosine) + max(0, cosine - mean) / (spread or 1)
        for serial, cosine in cosines.items()
    }
