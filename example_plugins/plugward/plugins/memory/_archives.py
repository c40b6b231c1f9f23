"""`--archive-files`. Nobody vouches for what a file says of itself, so it is only counted."""

import io
from collections import Counter
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import msgspec

from plugward.sdk import NotFoundError, UsageError
from plugward.sdk.text import sniff_encoding

_LONGEST_LINE = 16 * 2**20


def survey(paths: Iterable[str | PathLike[str]]) -> Counter[str]:
    """Count the lines of the files by the reason for which they give no candidate. It blocks."""
    counts: Counter[str] = Counter()
    for path in sorted({Path(path).expanduser().resolve() for path in paths}):
        if not path.is_file():
            problem = "is not a file" if path.exists() else "does not exist"
            raise NotFoundError(f"the archive file {path} {problem}", code="unknown_file")
        try:
            counts += _survey_file(path)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
    return counts


def _survey_file(path: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    with path.open("rb") as raw:
        encoding = sniff_encoding(raw.peek(4)[:4])
        with io.TextIOWrapper(raw, encoding, errors="replace") as file:
            while line := file.readline(_LONGEST_LINE):
                if line := line.strip():
                    counts[_reason(line)] += 1
    return counts


def _reason(line: str) -> str:
    try:
        record = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, RecursionError):
        return "unreadable_line"
    return "foreign_file" if "message" in record else "not_a_message"
