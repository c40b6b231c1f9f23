"""Pure helpers for text that comes from outside: decode it, show it, and mask its secrets."""

import json
import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from itertools import groupby

from plugward.sdk._errors import UsageError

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
    by_folded = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word.lower(), by_folded, n=1)
    return f" (did you mean {by_folded[nearest[0]]!r}?)" if nearest else ""


SECRET_NAMES = (
    "access_key",
    "api_key",
    "api_keys",
    "authorization",
    "cookie",
    "cookies",
    "credential",
    "credentials",
    "jwt",
    "passphrase",
    "passwd",
    "password",
    "password_confirmation",
    "passwords",
    "private_key",
    "secret",
    "secret_key",
    "secret_string",
    "secret_value",
    "secrets",
    "token",
)

# Each shape follows the lower-case texts of which one must occur for it to match. Looking for
# those is many times cheaper than running the pattern. Group 1, if there is one, is the secret.
_SHAPES = (
    (("private key-",), r"-----BEGIN[A-Z ]* PRIVATE KEY-----(?s:.*?)(?:-----END[A-Z ]*-----|\Z)"),
    (("bearer ",), r"(?i:\bbearer) +([\w.~+/=-]{8,})"),
    (("://",), r"://[^\s/:@]{0,256}:([^\s/]{1,256})@"),
    (("sk-", "k_live_", "k_test_"), r"\b(?:sk-|[sr]k_(?:live|test)_)[\w-]{16,}"),
    (("ghp_", "gho_", "ghu_", "ghs_", "ghr_"), r"\bgh[pousr]_\w{20,}"),
    (("whsec_", "pwo_"), r"\b(?:whsec|pwo)_[\w+/=-]{20,}"),
    (("github_pat_", "glpat-"), r"\b(?:github_pat_|glpat-)[\w-]{20,}"),
    (("xox", "xapp-"), r"\b(?:xox[a-z]|xapp)-[\w-]{8,}"),
    (("akia", "asia"), r"\bA[KS]IA[0-9A-Z]{16}\b"),
    (("hooks.slack",), r"hooks\.slack\.com/services/([\w/]+)"),
    (("aiza",), r"\bAIza[\w-]{30,}"),
    (("eyj",), r"(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"),
    ((":aa",), r"(?<!\d)\d{6,12}:AA[\w-]{30,}"),
)
_VALUE = "|".join(
    (
        r"""b?"((?:[^"\\\n]|\\.)+)"?""",
        r"""b?'((?:[^'\\\n]|\\.)+)'?""",
        r"""\\+["']((?:[^"'\\\n]|\\++(?!["']))+)""",  # inside a string that is itself quoted
        r"""((?:\[[^\]\n]*\]?|\{[^}\n]*\}?)[^\s"',;&}]*)""",
        r"""(?:(?:basic|bearer|token) +)?([^\s"',;&]+)""",
    )
)


class Secrets:
    """Finds secrets by the name they go under, and by their shape.

    A name matches the end of a key, whatever its case and separators: `api_key` covers
    `X-Api-Key` and `openaiApiKey`, while `token` does not cover `max_tokens`. `patterns` are
    regular expressions, used beside the shapes of well-known credentials.
    """

    def __init__(self, names: Iterable[str] = SECRET_NAMES, patterns: Iterable[str] = ()) -> None:
        self._names = tuple(filter(None, map(_squeeze, names)))
        self._custom = [re.compile(pattern) for pattern in patterns]
        self._find_hint = _finder(hint for hints, _ in _SHAPES for hint in hints)
        self._find_name = _finder(self._names)
        spelled = "|".join("[_. -]?".join(map(re.escape, name)) for name in self._names)
        named = rf"""(?:{spelled})(?:\\*["'])?[ \t]*(?:=>|[=:])[ \t]*|--(?:{spelled}) +"""
        self._assignment = f"(?i)(?:{named})(?:{_VALUE})"

    def is_secret_name(self, key: str) -> bool:
        return _squeeze(key).endswith(self._names)

    def may_occur_in(self, text: str) -> bool:
        """A quick test, for plain text or JSON, that is never wrong when it says no."""
        return bool(
            self._custom or self._find_hint(text.lower()) or self._find_name(_squeeze(text))
        )

    def mask(self, text: str, cover: Callable[[str], str] = lambda _: "[redacted]") -> str:
        """Replace each secret in `text` with `cover(secret)`."""

        def replace(match: re.Match[str]) -> str:
            start, end = match.span(match.lastindex or 0)
            source = match.string
            return (
                source[match.start() : start] + cover(source[start:end]) + source[end : match.end()]
            )

        lowered = text.lower()
        for custom in self._custom:
            text = custom.sub(lambda match: match[0] and cover(match[0]), text)
        for hints, shape in _SHAPES:
            if any(hint in lowered for hint in hints):
                text = re.sub(shape, replace, text)
        return re.sub(self._assignment, replace, text) if self._find_name(_squeeze(text)) else text


def _squeeze(text: str) -> str:
    return text.replace("_", "").replace("-", "").replace(".", "").replace(" ", "").lower()


def _finder(words: Iterable[str]) -> Callable[[str], object]:
    """A search for any of the words. Grouping them by first letter spares `re` most tries."""
    groups = (
        f"{re.escape(first)}(?:{'|'.join(re.escape(word[1:]) for word in group)})"
        for first, group in groupby(sorted(words), key=lambda word: word[0])
    )
    return re.compile("|".join(groups) or "(?!)").search
