"""Turning any text into the words that the index holds, and a query into FTS5 syntax."""

import re
import unicodedata
from datetime import date
from itertools import groupby

MONTHS = (  # `strftime` would follow the locale
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
MAX_QUERY_LENGTH = 2000
_MAX_TERMS = 64

# Scripts without spaces between words, and Korean, whose particles attach: Thai and Lao, Myanmar,
# Khmer, kana, Han, Hangul.
_UNSPACED = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U0003ffff]+)"
)
# Hebrew and Arabic vowel marks, which writers mostly leave out, and emoji's variation selectors.
_OPTIONAL = re.compile("[\u0591-\u05bd\u05bf-\u05c2\u0640\u064b-\u065f\u0670\ufe00-\ufe0f]")
_MONTH_NAMES = {name[:length].lower(): name.lower() for name in MONTHS for length in (3, 4, None)}
_MONTH = rf"(?P<month>{'|'.join(_MONTH_NAMES)})"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_DATES = [
    re.compile(rf"\b{pattern}\b", re.ASCII)
    for pattern in (
        rf"{_DAY}\.? (?:of )?{_MONTH}",
        rf"{_MONTH}\.? {_DAY}",
        r"\d{4}-(?P<month>0[1-9]|1[0-2])(?:-(?P<day>\d\d))?",
    )
]
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about an and are as at be been but by can could d did do does for from had has have he
        her him his how i if in is it its ll m me my of on or our re s she should so t that the
        their them they this to us ve was we were what when where which who whom why will with
        would you your""",
    )
)


def words(text: str) -> list[str]:
    """Runs of letters, digits and marks, in one case and one normal form."""
    if text.isascii():
        return re.findall(r"[a-z0-9]+", text.lower())
    text = _OPTIONAL.sub("", unicodedata.normalize("NFKC", text).casefold())
    runs = groupby(text, lambda char: unicodedata.category(char)[0] in "LNM")
    found = ("".join(chars) for is_word, chars in runs if is_word)
    return [part for word in found for part in _UNSPACED.split(word) if part]


def content_words(text: str) -> list[str]:
    return list(dict.fromkeys(word for word in words(text) if word not in _STOP_WORDS))


def indexed(text: str) -> str:
    """Unspaced text becomes its characters and their pairs, so any part of it can be found."""
    found = words(text)
    if text.isascii():
        return " ".join(found)
    return " ".join(term for word in found for term in (*_pairs(word), *_singles(word)))


def of_day(day: date) -> str:
    """The day of the month is joined to the month, or any small number in a query would match."""
    month = MONTHS[day.month - 1].lower()
    return f"{month} {month}{day.day} {day.year}"


def query_words(query: str) -> list[str]:
    query = query[:MAX_QUERY_LENGTH]
    return content_words(query) or words(query)


def expressions(query: str) -> list[str]:
    """FTS5 expressions, to be tried until one finds something. Every term is a quoted word."""
    found = query_words(query)
    precise = [*_dates(query), *(term for word in found for term in _pairs(word) or word)]
    loose = [term for word in found for term in _singles(word)]
    return [
        " OR ".join(f'"{term}"' for term in list(dict.fromkeys(terms))[:_MAX_TERMS])
        for terms in (precise, loose)
        if terms
    ]


def _dates(query: str) -> list[str]:
    """The terms of `of_day` for each date such as 8 May, May 8th or 2026-05-08."""
    terms, query = [], query[:MAX_QUERY_LENGTH].lower()
    for found in (found for pattern in _DATES for found in pattern.finditer(query)):
        month = _MONTH_NAMES.get(found["month"]) or MONTHS[int(found["month"]) - 1].lower()
        terms += [month, f"{month}{int(found['day'])}"] if found["day"] else [month]
    return terms


def _pairs(word: str) -> list[str]:
    if not _UNSPACED.match(word):
        return [word]
    return [word[start : start + 2] for start in range(len(word) - 1)]


def _singles(word: str) -> list[str]:
    return list(word) if _UNSPACED.match(word) else []
