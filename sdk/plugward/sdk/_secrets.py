"""Finding secrets in text.

Running a pattern over a long text is slow. So cheap searches for fixed words find the few places
where one could match, and it is tried only there.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, starmap, zip_longest

Span = tuple[int, int]

SECRET_NAMES = (
    "access_key",
    "account_key",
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

# A shape's hints in lower case, how far before one it can begin, and its pattern. Group 1, if
# there is one, is the secret.
_SHAPES = (
    (("-----begin",), 0, r"-----BEGIN[A-Z ]* PRIVATE KEY-----(?s:.*?)(?:-----END[A-Z ]*-----|\Z)"),
    (("bearer ",), 0, r"\b(?i:bearer) +([\w.~+/=-]{8,})"),
    (("authorization:",), 0, r"(?i:authorization): *[A-Za-z][\w-]{1,20} +([\w.~+/=:-]{8,})"),
    (("cookie:",), 0, r"""(?i:cookie): *((?:[^\s;="']{1,256}=[^\s;"']*(?:; ?)?)+)"""),
    (("://",), 0, r"://[^\s/:@]{0,256}:([^\s/]{1,256})@"),
    (("sk-", "k_live_", "k_test_"), 1, r"\b(?:sk-|[sr]k_(?:live|test)_)[\w-]{16,}"),
    (("ghp_", "gho_", "ghu_", "ghs_", "ghr_"), 0, r"\bgh[pousr]_\w{20,}"),
    (("whsec_", "pwo_"), 0, r"\b(?:whsec|pwo)_[\w+/=-]{20,}"),
    (("github_pat_", "glpat-"), 0, r"\b(?:github_pat_|glpat-)[\w-]{20,}"),
    (("npm_", "hf_"), 0, r"\b(?:npm|hf)_[A-Za-z0-9]{30,}"),
    (("pypi-",), 0, r"\bpypi-AgE[\w-]{50,}"),
    (("sg.",), 0, r"\bSG\.[\w-]{22}\.[\w-]{43}"),
    (("xox", "xapp-"), 0, r"\b(?:xox[a-z]|xapp)-[\w-]{8,}"),
    (("akia", "asia"), 0, r"\bA[KS]IA[0-9A-Z]{16}\b"),
    (("hooks.slack",), 0, r"hooks\.slack\.com/services/([\w/]+)"),
    (("aiza",), 0, r"\bAIza[\w-]{30,}"),
    (("eyj",), 0, r"\b(?<!-)eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"),
    ((":aa",), 12, r"(?<!\d)\d{6,12}:AA[\w-]{30,}"),
)
_HINTS = tuple(hint for hints, *_ in _SHAPES for hint in hints)
_MAX_NESTED = 4
_FLAG = re.compile("--(?!-)")
_COMMONEST_FIRST = " :etaoinsrc_.lmdupfhygbwvkxjqz"  # in the JSON of tool calls, roughly
_WORD_START = r"(?:\b|(?<=\\[nrt]))"  # in quoted text, the `n` of a line's end is no letter
_VALUE = "|".join(
    (
        r"""b?"((?:[^"\\\n]|\\.)+)"?""",
        r"""b?'((?:[^'\\\n]|\\.)+)'?""",
        r"""\\+["']((?:[^"'\\\n]|\\++(?!["']))+)""",  # inside a string that is itself quoted
        r"""((?:\[[^\]\n]*\]?|\{[^}\n]*\}?)[^\s"',;&}]*)""",
        r"""(?:(?:basic|bearer|token) +)?([^\s"',;&]+)""",
    )
)
# "The token is expired" gives nothing away. So in a sentence a value must be quoted, or be no word.
_SPOKEN = "|".join(
    (
        r"""["'`\u201c\u2018]([^\s"'`\u201d\u2019]{4,})""",
        r"""(?=[^\s"',;]{0,64}?(?:[\d_@#$%^&*+]|(?-i:[a-z][A-Z]))|[^\s"',;]{20})([^\s"',;]{5,}[^\s"',;.!?:)])""",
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
        self._find_hint = _finder(_HINTS)
        self._find_name = _finder(self._names)

    def is_secret_name(self, key: str) -> bool:
        return _squeeze(key).endswith(self._names)

    def may_occur_in(self, text: str) -> bool:
        """A quick test, for plain text or JSON, that is never wrong when it says no."""
        return bool(
            self._custom or self._find_hint(text.lower()) or self._find_name(_squeeze(text))
        )

    def find(self, text: str) -> list[Span]:
        """Where each secret starts and ends, in order. Those that overlap count as one."""
        lowered = text.encode("ascii", "replace").lower()  # of the same length, unlike `str.lower`
        custom = (match.span() for pattern in self._custom for match in pattern.finditer(text))
        spans: list[Span] = []
        for start, end in sorted(chain(custom, _shaped(text, lowered), self._named(text, lowered))):
            if spans and start < spans[-1][1]:
                spans[-1] = spans[-1][0], max(end, spans[-1][1])
            elif start < end:
                spans.append((start, end))
        return spans

    def mask(self, text: str, cover: Callable[[str], str] = lambda _: "[redacted]") -> str:
        """Replace each secret in `text` with `cover(secret)`."""
        parts, done = list[str](), 0
        for start, end in self.find(text):
            parts += text[done:start], cover(text[start:end])
            done = end
        return "".join([*parts, text[done:]]) if parts else text

    def _named(self, text: str, lowered: bytes) -> Iterator[Span]:
        """A name is looked for backwards from each sign that could follow one, as those are few."""
        assignment, flag, signs = _naming(self._names)
        backwards, size = lowered[::-1], len(text)
        starts = (size - match.end() for sign in signs for match in sign.finditer(backwards))
        yield from _matches_at(assignment, text, starts)
        yield from _matches_at(flag, text, (match.start() for match in _FLAG.finditer(text)))


@cache
def _naming(
    names: tuple[str, ...],
) -> tuple[re.Pattern[str], re.Pattern[str], list[re.Pattern[bytes]]]:
    def spelled(words: Iterable[str]) -> str:
        return "|".join("[_. -]?".join(map(re.escape, word)) for word in words) or "(?!)"

    name = spelled(names)
    eman = spelled(
        word.encode("ascii", "replace").decode()[::-1]
        for word in sorted(names, key=len, reverse=True)
    )
    assigned = rf"""(?:\\*["'])?[ \t]*(?:=>|[=:])[ \t]*(?:{_VALUE})"""
    tagged = rf">([^<>]++)</(?:[\w:.-]{{0,64}}?)(?:{name})>"
    signs = (rf"""{sign}[ \t]*(?:["']\\*)?(?:{eman})""" for sign in ":=")
    return (
        re.compile(rf"(?i)(?:{name})(?:{assigned}|{tagged}| is(?: now)?:? +(?:{_SPOKEN}))"),
        re.compile(rf"--(?i:(?:{name}) +(?:{_VALUE}))"),
        [re.compile(sign.encode()) for sign in (*signs, f"si (?:{eman})", f">(?:{eman})")],
    )


def _shaped(text: str, lowered: bytes) -> Iterator[Span]:
    places = defaultdict[str, list[int]](list)
    for search, hints in _hint_searches():
        for match in search.finditer(lowered):
            hint, offset = hints[(match.lastindex or 1) - 1]
            places[hint].append(match.start() - offset)
    for words, reach, shape in _SHAPES if places else ():
        found = (place for word in words for place in places.get(word, ()))
        if starts := {max(place - back, 0) for place in found for back in range(reach + 1)}:
            pattern = re.sub(r"^\\b", lambda _: _WORD_START, shape)
            yield from _matches_at(re.compile(pattern), text, starts)


@cache
def _hint_searches() -> list[tuple[re.Pattern[bytes], list[tuple[str, int]]]]:
    """Hints that share a rare character are found in one pass, which stops only at that."""
    groups = defaultdict[str, list[tuple[str, int]]](list)
    for hint in _HINTS:
        rare = next(character for character in "_-:jzxk.bi" if character in hint)
        groups[rare].append((hint, hint.index(rare)))

    def around(hint: str, offset: int) -> str:
        return f"(?<={re.escape(hint[: offset + 1])})(?={re.escape(hint[offset + 1 :])})()"

    return [
        (re.compile(f"{re.escape(rare)}(?:{'|'.join(starmap(around, hints))})".encode()), hints)
        for rare, hints in groups.items()
    ]


def _matches_at(pattern: re.Pattern[str], text: str, starts: Iterable[int]) -> Iterator[Span]:
    """A match may hold the start of the next, as `credentials: password: x` does.

    Only the last few starts inside one are tried. To try all would take quadratic time on
    `token=token=token=...`.
    """
    done, places = 0, sorted(starts)
    for start, later in zip_longest(places, places[_MAX_NESTED:], fillvalue=len(text)):
        if later >= done and (match := pattern.match(text, start)):
            done = max(done, match.end())
            yield match.span(match.lastindex or 0)


def _squeeze(text: str) -> str:
    return text.replace("_", "").replace("-", "").replace(".", "").replace(" ", "").lower()


@cache
def _finder(words: tuple[str, ...]) -> Callable[[str], object]:
    """A search for any of the words.

    `re` skips quickly to a letter that can begin a match, and is slow at trying one. So each word
    is looked for from its rarest letter, and what comes before that is checked last.
    """
    rests: dict[str, list[str]] = {}
    for word in words:
        _, rarest, after = word.partition(max(word, key=_rarity))
        rests.setdefault(rarest, []).append(f"{re.escape(after)}(?<={re.escape(word)})")
    groups = (f"{re.escape(rarest)}(?:{'|'.join(rest)})" for rarest, rest in rests.items())
    return re.compile("|".join(groups) or "(?!)").search


def _rarity(letter: str) -> int:
    return place if (place := _COMMONEST_FIRST.find(letter)) >= 0 else len(_COMMONEST_FIRST)
