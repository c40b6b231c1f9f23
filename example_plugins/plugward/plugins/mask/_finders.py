"""Where a text has something to mask. No I/O.

Numbers are looked for in an outline of the text, with every digit as `0` and every letter as `A`. A
pattern can then begin with fixed characters, which is many times quicker to search for.
"""

import re
import string
from collections.abc import Collection, Iterator
from typing import Literal

from plugward.sdk.text import Secrets

Kind = Literal["secrets", "cards", "ibans", "emails"]
Finding = tuple[int, int, str]

SECRET = "[secret]"

_OUTLINE = bytes.maketrans((string.digits + string.ascii_letters).encode(), b"0" * 10 + b"A" * 52)
# As a gap, `?` is what is left of a space beyond ASCII.
_CARD = re.compile(
    rb"0000(?<![0A_]0000)(?<!0\.0000)"  # not within a word, nor after a decimal point
    rb"(?:0{9,15}(?!\.0)|([ ?.-])(?:0000\1[0]{4}\1[0]{1,4}(?:\1[0]{3})?|0{6}\1[0]{4,5}))(?![0A_])"
)
_IBAN = re.compile(
    rb"00(?<=AA00)(?<![0A]AA00)(?:[0A]{11,30}(?![0A])|(?:[ ?-][0A]{4}){2,7}(?:[ ?-][0A]{1,3})?)"
)
_DOMAIN = re.compile(r"@(?:[\w-]{1,63}\.){1,10}(?:xn--[a-z0-9-]{2,59}|[^\W\d_]{2,24})(?![^\W_])")
_LOCAL_BACKWARDS = re.compile(r"[\w+%-](?:[\w.+%-]|'(?=\w)){0,63}")
_NAME_BACKWARDS = re.compile(r"""["'\\]* *[:=] *["'\\]*([\w-]+)""")
_NO_DOMAINS = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp")  # as in icon@2x.png

# By a card's first digits, the lengths that its scheme issues. Timestamps begin otherwise.
_SCHEMES = (
    (re.compile("4"), (13, 16, 19)),
    (re.compile("5[1-5]|222[1-9]|22[3-9]|2[3-6]|27[01]|2720|220[0-4]"), (16,)),
    (re.compile("3[47]"), (15,)),
    (re.compile("30[0-5]|3[689]"), (14, 16)),
    (re.compile("35|6011|62|64[4-9]|65|50|5[6-8]|6304|67"), (16, 19)),
)
_IBAN_COUNTRIES = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN_LENGTHS = {code: n for n, codes in _IBAN_COUNTRIES.items() for code in codes.split()}
_AS_DIGITS = {ord(letter): str(n) for n, letter in enumerate(string.ascii_uppercase, 10)}
_DOUBLED = str.maketrans("0123456789", "0246813579")


class Finder:
    def __init__(self, kinds: Collection[Kind], secrets: Secrets, plain: Secrets) -> None:
        self._kinds, self._secrets, self._plain = kinds, secrets, plain

    def is_secret_key(self, key: str) -> bool:
        is_wanted = "secrets" in self._kinds
        return (
            is_wanted and self._secrets.is_secret_name(key) and not self._plain.is_secret_name(key)
        )

    def __call__(self, text: str) -> list[Finding]:
        """In order, each with what to put in its place. They may overlap."""
        kinds, found = self._kinds, list[Finding]()
        if "secrets" in kinds:
            spans = self._secrets.find(text)
            found += ((*span, SECRET) for span in spans if not self._is_plain(text, *span))
        if "\\" in text:  # where an error quotes a text, the `n` of a line's end is no letter
            text = text.replace("\\n", "\n\n").replace("\\r", "\n\n").replace("\\t", "\n\n")
        if "emails" in kinds:
            found += _emails(text)
        if "cards" in kinds or "ibans" in kinds:
            outline = text.encode("ascii", "replace").translate(_OUTLINE)
            found += _cards(text, outline) if "cards" in kinds else ()
            found += _ibans(text, outline) if "ibans" in kinds else ()
        return sorted(found)

    def _is_plain(self, text: str, start: int, end: int) -> bool:
        """As in `?page_token=…`, unless the value shows itself to be a secret."""
        named = _NAME_BACKWARDS.match(text[max(start - 80, 0) : start][::-1])
        is_plain = named is not None and self._plain.is_secret_name(named[1][::-1])
        return is_plain and not self._secrets.find(text[start:end])


def _emails(text: str) -> Iterator[Finding]:
    for domain in _DOMAIN.finditer(text) if "@" in text else ():
        at, end = domain.span()
        local = _LOCAL_BACKWARDS.match(text[max(at - 64, 0) : at][::-1])
        if local and not text.endswith(_NO_DOMAINS, at, end):
            yield at - local.end(), end, "[email]"


def _cards(text: str, outline: bytes) -> Iterator[Finding]:
    place = 0
    while match := _CARD.search(outline, place):
        start, end = match.span()
        place = start + 4  # what is no card may end in one
        # Three more digits may be a part of it, or the code that follows it.
        for last in (end, end - 4) if match[1] and end - start == 23 else (end,):
            if _is_card(re.sub("[^0-9]", "", text[start:last]) if match[1] else text[start:last]):
                yield start, (place := last), "[card]"
                break


def _is_card(digits: str) -> bool:
    if not any(len(digits) in lengths and begins.match(digits) for begins, lengths in _SCHEMES):
        return False
    weighed = digits[::-2] + digits[-2::-2].translate(_DOUBLED)
    return sum(map(int, weighed)) % 10 == 0


def _ibans(text: str, outline: bytes) -> Iterator[Finding]:
    place = 0
    while match := _IBAN.search(outline, place):
        start, place = match.start() - 2, match.start() + 2
        if (length := _IBAN_LENGTHS.get(text[start : start + 2].upper())) is None:
            continue
        # In groups of four, a short word after it looks like one more group.
        end = start + length + (length - 1) // 4 * (not text[place].isalnum())
        iban = re.sub("[^0-9A-Z]", "", text[start:end].upper())
        is_whole = len(iban) == length and outline[end : end + 1] not in (b"0", b"A")
        if is_whole and int((iban[4:] + iban[:4]).translate(_AS_DIGITS)) % 97 == 1:
            yield start, end, "[iban]"
