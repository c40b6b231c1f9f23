"""From words as they are written to the arguments that a program gets. Globs stay as they are."""

import os
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from itertools import islice

from plugward.plugins.coding._acts import NAME, UNKNOWN, is_known
from plugward.plugins.coding._command import unescaped
from plugward.plugins.coding._shell.scope import BREAK, Scope
from plugward.plugins.coding._shell.syntax import Node, parse, text

MAX_WORDS = 4_096
MAX_CHARACTERS = 2**20

# Braces and commas outside quotes, which expand; and the mark of quotes, which keeps an empty word.
_OPEN, _COMMA, _CLOSE, _QUOTED = "\ue004", "\ue005", "\ue006", "\ue007"
_ACTIVE = str.maketrans("{,}", _OPEN + _COMMA + _CLOSE)
_PLAIN = str.maketrans(_OPEN + _COMMA + _CLOSE, "{,}", _QUOTED)
_BRACES = re.compile(f"{_OPEN}([^{_OPEN}{_CLOSE}]*){_CLOSE}")
_SPECIAL = re.compile(r"\\[$`\\\n]|`((?:\\.|[^`\\])*)`|\$[({]|\$([A-Za-z_]\w*|[\d@*#?$!])", re.S)
_PARAMETER = re.compile(r"([A-Za-z_]\w*|\d+|[@*#?$!])(\[.*?\])?(:?[-=?+]|##?|%%?|)(.*)", re.S)


class TooComplexError(Exception):
    """The line is over one of our limits."""


class Words:
    """`substitute` follows a script, as in `$(...)`, and gives what it would print."""

    def __init__(
        self, scope: Scope, substitute: Callable[[str], str], pipe_file: Callable[[Node], str]
    ) -> None:
        self._scope, self._substitute, self._pipe_file = scope, substitute, pipe_file

    def within(self, scope: Scope) -> "Words":
        return Words(scope, self._substitute, self._pipe_file)

    def arguments(self, nodes: Iterable[Node]) -> list[str]:
        written: list[str] = []
        before: Node | None = None
        for node in nodes:
            if node.type == "$" and node.next_sibling and node.next_sibling.type == "string":
                piece = ""  # the sign of a string that is to be translated
            else:
                piece = self._piece(node, splits=True)
            written.append(written.pop() + piece if before and _touch(before, node) else piece)
            before = node
        expanded = (word for each in written for word in _expand_braces(each))
        return [w.translate(_PLAIN) for each in expanded for w in each.split(BREAK) if w]

    def value(self, node: Node | None) -> str:
        """As one word, as on the right of `=`."""
        if node is not None and node.type == "array":
            return BREAK.join(self.arguments(node.named_children))
        return "" if node is None else self._piece(node, splits=False).translate(_PLAIN)

    def interpolated(self, source: str) -> str:
        """Text in which only `$` and backticks are special. The tree misses some of those."""
        pieces, at = [], 0
        while found := _SPECIAL.search(source, at):
            pieces.append(source[at : found.start()])
            at = found.end()
            if found[1] is not None:
                pieces.append(self._substitute(re.sub(r"\\([$`\\])", r"\1", found[1])))
            elif found[2]:
                pieces.append(self._scope.get(found[2]))
            elif found[0].startswith("\\"):
                pieces.append(found[0][1:].strip("\n"))
            else:
                at = _end_of_expansion(source, found.start())
                pieces.append(self._expansion(source[found.start() : at]))
        return _limited("".join([*pieces, source[at:]]))

    def _piece(self, node: Node, *, splits: bool) -> str:
        source = text(node)
        match node.type:
            case "raw_string":
                return _QUOTED + source[1:-1]
            case "ansi_c_string":
                return _QUOTED + unescaped(source[2:-1])
            case "string":
                return self._quoted(node)
            case "concatenation" | "command_name" | "translated_string":
                parts = node.named_children if node.type == "translated_string" else node.children
                return _limited("".join(self._piece(part, splits=splits) for part in parts))
            case "process_substitution":
                return self._pipe_file(node)
            case "simple_expansion" | "expansion" | "command_substitution" | "arithmetic_expansion":
                value, separators = self._expansion(source), self._scope.get("IFS")
                table = dict.fromkeys(map(ord, separators), BREAK) if is_known(separators) else {}
                return value.translate(table) if splits else value
            case _:
                pieces = re.split(r"\\(.)", source.replace("\\\n", ""), flags=re.S)
                return "".join(p if n % 2 else p.translate(_ACTIVE) for n, p in enumerate(pieces))

    def _quoted(self, node: Node) -> str:
        source, pieces, at = node.text or b"", [], 1
        for child in node.named_children:
            if child.type != "string_content":
                start = child.start_byte - node.start_byte
                pieces += [self._between(source[at:start]), self._expansion(text(child))]
                at = child.end_byte - node.start_byte
        value = _limited("".join([*pieces, self._between(source[at:-1])]))
        return value if source == b'"$@"' else _QUOTED + value

    def _between(self, source: bytes) -> str:
        written = source.decode(errors="replace")  # with no closing quote, it may end in a letter
        plain = re.sub(r"\\(.)", lambda m: '"' if m[1] == '"' else m[0], written, flags=re.S)
        return self.interpolated(plain)

    def _expansion(self, written: str) -> str:
        source = written.lstrip()  # the tree may count the spaces before it as its own
        spaces = written.removesuffix(source)
        if source.startswith("$((") and source.endswith("))"):
            self.interpolated(source[3:-2])
            return spaces + NAME
        if source.startswith("$("):
            return spaces + self._substitute(source[2:-1])
        if source.startswith("${"):
            return spaces + self._parameter(source[2:-1])
        return self.interpolated(written)

    def _parameter(self, source: str) -> str:
        if not (found := _PARAMETER.fullmatch(source)):
            self.interpolated(source)
            return UNKNOWN
        name, index, operator, rest = found.groups()
        self.interpolated(index or "")
        value, operand = self._scope.get(name), re.sub("[\"']", "", self.interpolated(rest))
        if operator.lstrip(":") in ("-", "="):
            is_unset = name not in self._scope.variables and name not in os.environ
            return operand if is_unset or not value else value
        if operator.endswith("+"):
            return value and operand
        if operator[:1] in ("#", "%"):
            return _trimmed(value, operator, operand)
        if (replacing := re.fullmatch(r"(//?)([^/*?[\\#%]+)/?(.*)", operand)) and not operator:
            return value.replace(replacing[2], replacing[3], -1 if replacing[1] == "//" else 1)
        if rest and not operator:
            return NAME if name == "#" else UNKNOWN
        return value


def _touch(left: Node, right: Node) -> bool:
    """Whether they are one word, which the tree has split."""
    if (parent := left.parent) is None or parent != right.parent:
        return False
    gap = (parent.text or b"")[
        left.end_byte - parent.start_byte : right.start_byte - parent.start_byte
    ]
    return not gap.replace(b"\\\n", b"")


def _end_of_expansion(source: str, start: int) -> int:
    closer = re.compile(r"\)" if source[start + 1] == "(" else r"\}")
    for found in islice(closer.finditer(source, start), 32):
        if (root := parse(f": {source[start : found.end()]}")) and not root.has_error:
            return found.end()
    raise TooComplexError("has a `$(` or `${` whose end was not found")


def _trimmed(value: str, operator: str, pattern: str) -> str:
    if not is_known(pattern) or len(value) > MAX_WORDS:
        return UNKNOWN
    cuts = range(len(value) + 1)
    for cut in cuts if operator in ("#", "%%") else reversed(cuts):
        head, tail = value[:cut], value[cut:]
        gone, kept = (head, tail) if operator[0] == "#" else (tail, head)
        if fnmatchcase(gone, pattern):
            return kept
    return NAME if (operator, pattern) == ("##", "*/") and not is_known(value) else value


def _expand_braces(word: str) -> list[str]:
    waiting, done = [word], []
    while waiting:
        if (found := _BRACES.search(each := waiting.pop())) is None:
            done.append(each)
            continue
        options = found[1].split(_COMMA)
        if len(options) == 1:
            options = [NAME if re.fullmatch(r"\w+\.\.[\w.]+", found[1]) else f"{{{found[1]}}}"]
        waiting += [each[: found.start()] + one + each[found.end() :] for one in reversed(options)]
        if len(waiting) + len(done) > MAX_WORDS:
            raise TooComplexError(f"expands to over {MAX_WORDS:,} words")
    return done


def _limited(value: str) -> str:
    if len(value) > MAX_CHARACTERS:
        raise TooComplexError(f"expands to over {MAX_CHARACTERS:,} characters")
    return value
