"""The REM preview: a day's candidates, sorted by English keyword rules into what may last."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from plugward.plugins.memory._records import Passage
from plugward.plugins.memory._text import inert
from plugward.sdk.text import visible

_FACT, _CANDIDATE, _DURABLE = 1.4, 1.8, 4.0


class _Cue(NamedTuple):
    weight: float
    words: str
    reflection: str = ""


_CUES = (
    _Cue(
        3.2,
        r"always|never|prefers?|preferred|preference|from now on|by default|usually|every \w+",
        "Some of what was said reads as a standing rule or habit.",
    ),
    _Cue(
        2.4,
        r"remember|keep in mind|(?:do not|don.t) forget|for future reference|note that|memory",
        "Something was put forward to be remembered.",
    ),
    _Cue(
        1.8,
        r"prefers?|i (?:like|love|hate|dislike|want)|i.d rather|favou?rite",
        "A liking or a dislike was stated outright.",
    ),
    _Cue(
        1.4,
        r"decided|agreed|settled on|my (?:name|wife|husband|partner|son|daughter|birthday)",
        "A decision or a personal fact came up.",
    ),
    _Cue(-4.2, r"heartbeat|uptime|health check|alerts?|monitoring|polling|no new \w+"),
    _Cue(-2.8, r"today|tonight|tomorrow|yesterday|this (?:morning|afternoon|week)|flight|hotel"),
    _Cue(-2.0, r"for now|right now|at the moment|temporar(?:y|ily)|just this once|debugging"),
)


def reflect(passages: Iterable[Passage]) -> list[str]:
    """The body of a day's block, or nothing if no rule finds anything."""
    scored = {p.claim: (p, cues, sum(c.weight for c in cues)) for p, cues in map(_cues, passages)}
    facts = sorted((f for f in scored.values() if f[2] >= _FACT), key=lambda fact: -fact[2])
    reflections = [c.reflection for c in _CUES if any(c in cues for _, cues, _ in facts)]
    sections = {
        "What Happened": _numbered(_cite(passage) for passage, _, _ in facts[:4]),
        "Reflections": _numbered(filter(None, reflections)),
        "Candidates": [
            f"- [{_outlook(cues, score)}] {_cite(passage)}"
            for passage, cues, score in facts[:4]
            if score >= _CANDIDATE
        ],
        "Possible Lasting Updates": [
            f"- {_cite(passage)}" for passage, _, score in facts[:3] if score >= _DURABLE
        ],
    }
    return [line for title, items in sections.items() if items for line in ("", title, *items)][1:]


def _cues(passage: Passage) -> tuple[Passage, list[_Cue]]:
    text = passage.text.lower()
    return passage, [cue for cue in _CUES if re.search(rf"\b(?:{cue.words})\b", text)]


def _outlook(cues: list[_Cue], score: float) -> str:
    if score >= _DURABLE:
        return "likely_durable"
    return "likely_situational" if any(cue.weight < 0 for cue in cues) else "unclear"


def _cite(passage: Passage) -> str:
    return inert(f"{passage.snippet} [{visible(passage.session_key)}#{passage.seq}]")


def _numbered(items: Iterable[str]) -> list[str]:
    return [f"{number}. {item}" for number, item in enumerate(items, 1)]
