"""From a message's text to what may be remembered of it."""

import hashlib
import re
import unicodedata
from typing import Literal, TypeAlias

from plugward.sdk.text import Secrets

Role: TypeAlias = Literal["user", "assistant"]

PASSAGE_LENGTH = 800
SNIPPET_LENGTH = 280
_SHORTEST = 6  # 12 with the label "User: ". The longer label must not let one letter through.

_CONTEXT = re.compile(
    r"<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>.*?(?:<<<END_OPENCLAW_INTERNAL_CONTEXT>>>|\Z)", re.DOTALL
)
_RECALLED = re.compile(
    r"(?:^(?:Untrusted c|C)ontext[^\n]{0,200}:\s{1,8})?"
    r"<active_memory_plugin>.*?(?:</active_memory_plugin>|\Z)",
    re.DOTALL | re.MULTILINE,
)
# What a channel appends, such as a group's topic. It has blank lines of its own, and no end mark.
_APPENDED = re.compile(
    r"^[^\S\n]*(?:Context: ⟦openclaw:ctx⟧|Untrusted context \(metadata[^\n]{0,80}\):)[^\S\n]*$.*",
    re.DOTALL | re.MULTILINE,
)
# A header with its fenced JSON, or else its paragraph. These quote other people.
_METADATA = re.compile(
    r"^[^\n]{0,200}(?:⟦openclaw:ctx⟧|\(untrusted[^\n()]{0,80}\):)[ \t]*(?:\n|\Z)"
    r"(?:\s{0,8}```.*?(?:\n```[ \t]*$|\Z)|.*?(?:\n\n|\Z))",
    re.DOTALL | re.MULTILINE,
)
_DELIVERY_HINT = re.compile(r"^Delivery: [^\n]{0,300}`message` tool[^\n]*", re.MULTILINE)
_STAMP = re.compile(r"\A\s*\[[A-Za-z]{3} \d{4}-\d\d-\d\d \d\d:\d\d[^\]\n]{0,40}\]")
_COLOURS = re.compile(r"\x1b\[[0-?]{0,64}[@-~]")  # or pasted terminal output would read "32mError"
_CONTROLS = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\u202a-\u202e\u2066-\u2069\ufeff]")

# The token alone, with any quotes or emphasis, or as JSON.
_SILENCE = r'(?i:(?:[\W_]{0,8}NO_REPLY){1,8}[\W_]{0,8}|\{ ?"action" ?: ?"NO_REPLY" ?\})\Z'
_THINKING = r"(?i:(?:\w+:)?(?:think(?:ing)?|thought|antthinking))"
_SILENCE_AFTER_THINKING = (
    rf"<{_THINKING}\b(?:.*</{_THINKING}>|(?!.*</{_THINKING}>).*[ >]) ?{_SILENCE}"
)
_EXEC_NOTICE = (
    r"(?i:exec finished(?:\Z|:| ?\()"
    r"|exec (?:completed|failed) \([\w-]{1,64}, (?:code -?\d+|signal [^)]{1,64})\)(?:\Z| ::))"
)
_PROMPTS = (
    r"System(?: \(untrusted\))?: ?\[",
    r"\[cron:",
    r"\[OpenClaw (?:heartbeat|exec completion\]|cron wake\]|session event\])",
    r"\[(?:Subagent (?:Context|Task)|Inter-session message)\]",
    r"Read HEARTBEAT\.md if it exists",
    r"Follow the heartbeat monitor scratch context",
    r"Pre-compaction memory flush",
    r"A new session was started via /new or /reset",
)
_AUTOMATED = {
    "user": re.compile("|".join((_SILENCE, _EXEC_NOTICE, *_PROMPTS))),
    "assistant": re.compile(rf"{_SILENCE}|{_SILENCE_AFTER_THINKING}|{_EXEC_NOTICE}|HEARTBEAT_OK\Z"),
}
_OWN_OUTPUT = re.compile(
    r"(?:User|Assistant): |(?:- )?<!-- openclaw-memory-promotion:|Write a dream diary entry"
    r"|Session backfill found \d+ trusted"
)


def clean(text: str, role: Role) -> str:
    """One line, without what the runtime wrapped around the speaker's words."""
    text = _CONTEXT.sub(" ", text.replace("\r\n", "\n"))
    if role == "user":
        text = _STAMP.sub("", text)
        for wrapping in (_RECALLED, _APPENDED, _METADATA, _DELIVERY_HINT):
            text = wrapping.sub("\n", text)
        text = _STAMP.sub("", text)
    return " ".join(_CONTROLS.sub("", _COLOURS.sub("", text)).split())


def objection(text: str, role: Role) -> str | None:
    """Why cleaned text is not worth remembering."""
    if not text:
        return "no_text"
    if _AUTOMATED[role].match(text):
        return "automated"
    if _OWN_OUTPUT.match(text):
        return "own_output"
    if len(text) < _SHORTEST and sum(map(_width, text)) < _SHORTEST:
        return "too_short"
    return None


def _width(char: str) -> int:
    return 2 if unicodedata.east_asian_width(char) == "W" and char.isalpha() else 1


def redact(text: str, secrets: Secrets) -> str:
    return secrets.mask(text, lambda found: "***" if len(found) < 18 else _abridged(found))


def _abridged(secret: str) -> str:
    return f"{secret[:6]}…{secret[-4:]}"


def cut(text: str, length: int) -> str:
    """At most `length` UTF-16 units, which is how OpenClaw counts. No character is split."""
    text = text[:length]
    return (
        text
        if text.isascii()
        else text.encode("utf-16-le")[: 2 * length].decode("utf-16-le", "ignore")
    )


def wrap(text: str) -> list[str]:
    """Split into passages, at spaces where there are any."""
    passages, start = [], 0
    while start < len(text):
        passage = cut(text[start : start + PASSAGE_LENGTH], PASSAGE_LENGTH)
        end = start + len(passage)
        if end < len(text) and text[end] != " " and " " in passage:
            passage = passage.rpartition(" ")[0]
        passages.append(passage)
        start += len(passage)
        start += text.startswith(" ", start)
    return passages


def snippet(role: Role, text: str) -> str:
    return cut(f"{role.capitalize()}: {text}", SNIPPET_LENGTH).rstrip()


def claim_of(text: str) -> str:
    """Equal for passages that say the same, whoever said it and when."""
    return digest(text.casefold())


def digest(*parts: object, length: int = 32) -> str:
    return hashlib.sha256("\n".join(map(str, parts)).encode()).hexdigest()[:length]


def checksum(line: str, length: int) -> str:
    """Of a line's words. A change of only their spacing or normal form is no edit."""
    return digest(" ".join(unicodedata.normalize("NFC", line).split()), length=length)


def inert(text: str) -> str:
    """Markdown that reads the same, but holds no marker, tag or self-loading image."""
    text = text.replace("<", "&lt;").replace("-->", "--&gt;").replace("![", "!&#91;")
    return text.replace("openclaw:dreaming", "openclaw&#58;dreaming")
