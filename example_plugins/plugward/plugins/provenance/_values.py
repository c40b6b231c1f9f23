"""The values in a call or a result, and when two are the same. No I/O."""

import html
import re
import string
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from plugward.plugins.provenance._settings import Sink
from plugward.sdk.text import text_of

SHORTEST_SAID = 3

_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_SCHEME = re.compile("https?://")
_CHUNK = re.compile(r"""[^\s<>"'`()\[\]{}|*]+""")
_LINK = re.compile(r"://|https?:.|\w\.[^\W\d_]{2}|\d\.\d+\.\d+\.\d|^//\w|\.xn--", re.IGNORECASE)
# Endings of file names that are no top-level domains.
_FILE = re.compile(
    r"[\w-]+\.(?:csv|docx?|gif|html?|ics|jpe?g|json|log|pdf|png|pptx?|svg|toml|txt|xlsx?|xml|ya?ml)",
    re.IGNORECASE,
)
_ENTITY = re.compile(r"&(?:#\d{1,64};?|#x[0-9a-f]{1,64};?|\w{2,32};)", re.IGNORECASE)
_AUTHORITY = re.compile(r"(?:https?:[/\\]*|//)[^\s/\\?#]+", re.IGNORECASE)
_OTHER_HOST = re.compile(r"@|%[0-9a-f]{2}|[\u3002\uff0e\uff61][a-z]", re.IGNORECASE)
_FIELD_NAME = re.compile(r"[A-Za-z_ -]+\d?")
_NO_WAY_UP = r"(?!.*(?:[/\\]|%2f|%5c)(?:\.|%2e){2}(?![\w.-]))"
_JOIN_BEFORE, _JOIN_AFTER = ".@/+-%'\u2019", ".@/+-=?&#%:"
_NEAR = 16  # characters beside a word, which tell whether it goes on


class Value(NamedTuple):
    param: str
    kind: str
    text: str

    @property
    def key(self) -> str:
        """Only ASCII loses its case. Beyond it, one letter's small form can be another domain's."""
        text = self.text.strip()
        lowered = text.lower() if text.isascii() else text.translate(_LOWER)
        return (
            lowered[scheme.end() :] if (scheme := _SCHEME.match(lowered)) else lowered
        ).removesuffix("/")

    @property
    def kinds(self) -> tuple[str, ...]:
        """An address in a text is as good as one that could be written to."""
        is_address = self.kind == "link" and "@" in self.text and "/" not in self.text
        return (self.kind, "email") if is_address else (self.kind,)


def leaves_at(value: Any, path: str | None, *, deep: bool = False) -> Iterator[str]:
    """The texts and numbers at a dotted path. Lists are flattened, and objects there if `deep`.

    The keys of such an object count too, as in `{"ann@example.com": "Ann"}`, unless they could be
    the names of fields.
    """
    waiting = [(value, path)]
    while waiting:
        value, path = waiting.pop()
        if isinstance(value, list):
            waiting += ((item, path) for item in reversed(value))
        elif isinstance(value, dict) and path is None:
            waiting += ((item, None) for item in reversed(value.values()) if deep)
            waiting += ((key, None) for key in value if deep and not _FIELD_NAME.fullmatch(key))
        elif isinstance(value, dict) and path is not None:
            first, dot, rest = path.partition(".")
            inside = value.values() if first == "*" else [value.get(first)]
            waiting += ((item, rest if dot else None) for item in inside)
            waiting += [(value.get(path), None)] if dot else []
        elif value is not None and (path is None or deep):  # a text may stand for a whole object
            yield from filter(None, [text_of(value).strip()])


def guarded_in(params: Mapping[str, Any], sink: Sink) -> Iterator[Value]:
    for name, kind in sink.params.items():
        yield from (Value(name, kind, text) for text in leaves_at(params, name, deep=True))
    for name in sink.text:
        for text in leaves_at(params, name, deep=True):
            yield from (Value(name, "link", link) for link in links_in(text))


def links_in(text: str) -> Iterator[str]:
    """Whatever a mail or chat program could make a link of, with a scheme or without."""
    yield from _spelt_in(text)
    # Nothing says whether it will be shown as plain text or as HTML, so it is read both ways.
    if (as_html := _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)) != text:
        yield from _spelt_in(as_html)


def _spelt_in(text: str) -> Iterator[str]:
    yield from _whole_links(text)
    # To a browser, the host of https://example.com'@16909060 does not end at the quote.
    for authority in _AUTHORITY.findall(text):
        rest = _CHUNK.findall(authority)[1:]
        if any(_OTHER_HOST.search(chunk) and not any(_whole_links(chunk)) for chunk in rest):
            yield authority


def _whole_links(text: str) -> Iterator[str]:
    for chunk in _CHUNK.findall(text):
        if "." in chunk or "//" in chunk or ":" in chunk:
            link = chunk.strip(".,;:!?_~").removeprefix("mailto:")
            if _LINK.search(link) and not _FILE.fullmatch(link):
                yield link


def was_not_said(values: Sequence[Value], said: Sequence[str]) -> list[Value]:
    words = _as_one(tuple(said))
    return [value for value in values if not _is_token_of(value.key, words)]


@lru_cache(64)  # the same words come with every check, until the owner says more
def _as_one(said: tuple[str, ...]) -> str:
    lowered = "\n".join(said).encode().lower().decode()
    return lowered.replace("https://", " ").replace("http://", " ")


def _is_token_of(key: str, words: str) -> bool:
    """Whole, so that to have named bob@example.com is not to have named example.com."""
    place = -1
    while len(key) >= SHORTEST_SAID and (place := words.find(key, place + 1)) >= 0:
        end = place + len(key)
        before, after = words[max(place - _NEAR, 0) : place][::-1], words[end : end + _NEAR]
        if not (_goes_on(before, _JOIN_BEFORE) or _goes_on(after, _JOIN_AFTER)):
            return True
    return False


def _goes_on(beside: str, joiners: str) -> bool:
    """An accent can be a character of its own, and is still a part of the word."""
    nearest = beside.lstrip(joiners)[:1] or " "
    return nearest == "_" or unicodedata.category(nearest)[0] in "LMN"


class AllowList:
    def __init__(self, patterns: Mapping[str, Sequence[str]]) -> None:
        self._patterns = {
            kind: re.compile(
                "|".join(_expression(Value("", kind, each).key) for each in listed) or "(?!)"
            )
            for kind, listed in patterns.items()
        }

    def has(self, value: Value) -> bool:
        patterns = filter(None, map(self._patterns.get, value.kinds))
        return len(value.text) <= 2048 and any(p.fullmatch(value.key) for p in patterns)


def _expression(pattern: str) -> str:
    """Before a slash, `*` stays within one name. Or `*@example.com` would take a list of two.

    After one it takes no `..`, which would lead out of the folder that the pattern names.
    """
    if pattern == "*":
        return "(?s:.*)"
    name, slash, path = map(re.escape, pattern.partition("/"))
    within = name.replace(r"\*", "[a-z0-9._+-]*")
    within += _NO_WAY_UP if r"\*" in path else ""
    return within + (r"(?:/\S*)?" if path == r"\*" else slash + path.replace(r"\*", r"\S*"))
