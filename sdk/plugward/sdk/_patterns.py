"""Matching tool names, in one way for the gate and for every plugin."""

import fnmatch
import re
import unicodedata
from collections.abc import Iterable

from plugward.sdk._errors import ConfigError

_BRACKETS = re.compile(r"\[[^\]]+\]")
# A list or a regular expression in a glob's place would match nothing, and so guard nothing.
_NOT_A_GLOB = re.compile(r"[,;|]|^\^|\$$")


class ToolPatterns:
    """Glob patterns, matched as the gate matches `tools`. A bare string is one pattern."""

    __slots__ = ("_match", "patterns")

    def __init__(self, tools: str | Iterable[str]) -> None:
        given = [tools] if isinstance(tools, str) else tools
        self.patterns = tuple(map(_checked, given))
        """In the form in which they are compared: lower case, with no surrounding spaces."""
        self._match = re.compile("|".join(map(fnmatch.translate, self.patterns)) or "(?!)").match

    def matches(self, tool: str) -> bool:
        """Whether any pattern does, without regard to case."""
        return self._match(_fold(tool)) is not None


def _checked(pattern: str) -> str:
    if not (folded := _fold(pattern)):
        raise ConfigError("a tool pattern is blank", code="invalid_pattern")
    if found := _NOT_A_GLOB.search(_BRACKETS.sub("?", folded)):
        raise ConfigError(
            f"the tool pattern {pattern!r} holds {found[0]!r}; give a list of globs, such as"
            f' ["pay*", "refund"], or write [{found[0]}] for the character itself',
            code="invalid_pattern",
        )
    return folded


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip().casefold())
