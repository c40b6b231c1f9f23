"""Masking many texts. They are searched as one, since a search is slow to start."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, zip_longest

from plugward.plugins.mask._finders import SECRET, Finder
from plugward.sdk import PluginError

MAX_CHARACTERS = 2**24

_BETWEEN = "\n\0\"'\n"  # only the pattern for a private key reads on across it
_FENCE = _BETWEEN + "-----END-----" + _BETWEEN  # and this ends that too


def covered(
    texts: list[str], holders: Sequence[object], find: Finder, patterns: Sequence[re.Pattern[str]]
) -> dict[int, str]:
    """Those that change, by their index. `holders` has the list or object of each of the first."""
    if sum(map(len, texts)) > MAX_CHARACTERS:
        message = f"a result is limited to {MAX_CHARACTERS:,} characters"
        raise PluginError(message, code="over_limit")
    padded, gap = texts, _BETWEEN
    if "-----BEGIN" in (whole := gap.join(texts)):
        padded, gap = _fenced(texts, holders), ""
        whole = gap.join(padded)
    if not (found := find(whole)) and not patterns:
        return {}
    starts = [0, *accumulate(map(len(gap).__add__, map(len, padded)))]
    # An operator's pattern may have a `^`, or read on to the end, so it gets one text at a time.
    found += (
        (start + match.start(), start + match.end(), SECRET)
        for pattern in patterns
        for start, text in zip(starts, texts, strict=False)
        for match in pattern.finditer(text)
        if match[0]
    )
    parts: dict[int, list[str]] = {}
    done: dict[int, int] = {}
    for start, end, cover in sorted(found):
        index = bisect_right(starts, start) - 1
        while starts[index] < end:  # a key that is split over a list of lines goes on
            text, offset, kept = texts[index], starts[index], done.get(index, 0)
            if kept < end - offset and start - offset < len(text):
                begins = max(start - offset, 0)
                parts.setdefault(index, []).extend([text[kept:begins], cover] * (kept <= begins))
                done[index] = end - offset
            index += 1
    return {index: "".join(own) + texts[index][done[index] :] for index, own in parts.items()}


def _fenced(texts: list[str], holders: Sequence[object]) -> list[str]:
    """A private key whose end is missing takes the rest of its list or object, and no more."""
    return [
        text + (_BETWEEN if holder is following is not None else _FENCE)
        for text, holder, following in zip_longest(texts, holders, holders[1:])
    ]
