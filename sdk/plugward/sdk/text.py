"""Pure helpers for text that comes from outside: decode it, show it, and mask its secrets."""

import json
import re
from collections.abc import Iterable

from plugward.sdk._errors import UsageError
from plugward.sdk._secrets import SECRET_NAMES, Secrets

__all__ = [
    "SECRET_NAMES",
    "Secrets",
    "decode",
    "did_you_mean",
    "sniff_encoding",
    "text_of",
    "visible",
]


def sniff_encoding(head: bytes) -> str:
    """Name the codec of a file from its first four bytes. The codec drops any byte order mark."""
    return json.detect_encoding(head)


def decode(data: bytes, name: str) -> str:
    """Decode the UTF-8, UTF-16 or UTF-32 file `name`, with its line ends as `\\n`."""
    encoding = sniff_encoding(data[:4])
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        message = f"{name}, line {line}: not valid {error.encoding.upper()}; save the file as UTF-8"
        raise UsageError(message, code="invalid_encoding") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def text_of(value: object) -> str:
    """A JSON value as a name. `42`, `42.0` and `"42"` all give the same."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


# Letters and marks that draw nothing, which `isprintable` lets through.
_BLANKS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


def visible(text: str) -> str:
    """Spell out what could hide or disguise text: controls, direction marks and blank glyphs."""
    if text.isprintable() and not _BLANKS.search(text):
        return text
    return "".join(
        char.encode("unicode_escape").decode()
        if not char.isprintable() or _BLANKS.match(char)
        else char
        for char in text
    )


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A suffix for an error message that names the nearest choice, or `""`."""
    from difflib import get_close_matches  # only an error needs it

    by_folded = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word.lower(), by_folded, n=1)
    return f" (did you mean {by_folded[nearest[0]]!r}?)" if nearest else ""
