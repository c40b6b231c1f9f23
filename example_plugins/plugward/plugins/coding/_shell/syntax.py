"""The syntax tree, put right where tree-sitter's differs from how bash reads a line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from plugward.sdk import MissingExtraError

try:
    import tree_sitter_bash
    from tree_sitter import Language, Node, Parser
except ImportError:
    raise MissingExtraError.of("coding", "the coding plugin") from None

__all__ = ["DOCUMENT", "Link", "Node", "chain", "parse", "text"]

DOCUMENT = re.compile("\ue008([qu])([0-9a-f]*)")
"""A here-document, quoted or not, as the name of a file to read: its text in hexadecimal."""

_BASH = Language(tree_sitter_bash.language())
_MAX_ROUNDS = 100
_OPERATORS = ("&&", "||", "|", "|&")
_ON_ONE_LINE = ("command", "file_redirect", "declaration_command", "unset_command")
_BEFORE_A_KEYWORD = re.compile(
    rb"(?:(?:time|-p|!)[ \t]+)+(?=(?:for|while|until|if|case|function|\{|\[\[|time|!)\s|\w+\(\))"
)
_WORD = rb"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\;&|<>()])"""
_DOCUMENT_START = re.compile(
    rb"<<(-?)[ \t]*(%s++)((?:[ \t]#[^\n]*|%s|[ \t;&|<>()])*+)\n" % (_WORD, _WORD), re.S
)


def parse(source: str) -> Node | None:
    """The tree, or `None` if it does not come out as bash would read it."""
    data, parser = source.encode(), Parser(_BASH)
    for _ in range(_MAX_ROUNDS):
        root = parser.parse(data).root_node
        nodes = list(_all_below(root))
        starts = [node.start_byte for node in nodes if node.type in ("<<", "<<-")]
        if starts:  # only the first, since the tree may be wrong from there on
            if (lifted := _without_document(data, min(starts))) is None:
                return None if _DOCUMENT_START.match(data, min(starts)) else root
            data = lifted
        elif repairs := {repair for node in nodes for repair in _repairs(node, data)}:
            for start, end, new in sorted(repairs, reverse=True):
                data = data[:start] + new + data[end:]
        else:
            return root
    return None


def _all_below(root: Node) -> Iterator[Node]:
    waiting = [root]
    while waiting:
        yield (node := waiting.pop())
        if node.type not in ("binary_expression", "arithmetic_expansion"):  # there `<<` is a shift
            waiting += node.children


def _without_document(data: bytes, start: int) -> bytes | None:
    """The parser takes little else on a here-document's first line, and can mistake its last."""
    if not (first := _DOCUMENT_START.match(data, start)):
        return None
    dash, written, rest = first.groups()
    word = re.sub(rb"""['"\\]""", b"", written)
    last = re.compile(rb"^%s%s$\n?" % (rb"\t*" if dash else b"", re.escape(word)), re.M)
    if not (end := last.search(data, first.end())):
        return None
    name = f"\ue008{'u' if word == written else 'q'}{data[first.end() : end.start()].hex()}"
    return b"%s<%s %s\n%s" % (data[:start], name.encode(), rest, data[end.end() :])


def _repairs(node: Node, data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Changes that mean nothing to bash, where the parser has gone wrong in silence.

    After `time` or `!`, it takes a word such as `for` for a program. And it takes the next line
    for more arguments, after a long pipeline or if that line starts with a backslash.
    """
    is_command = node.type in ("command", "negated_command")
    if is_command and (prefix := _BEFORE_A_KEYWORD.match(data, node.start_byte)):
        yield prefix.start(), prefix.end(), b""
    elif node.type in _ON_ONE_LINE:
        for left, right in pairwise(each for each in node.children if each.type != "comment"):
            between = data[left.end_byte : right.start_byte + 1]
            if b"#" in between[:-1] or b"\n" in between.replace(b"\\\n", b""):
                yield left.end_byte, left.end_byte, b";"


def text(node: Node) -> str:
    return (node.text or b"").decode()


@dataclass
class Link:
    """One command of a line such as `a && b | c > file`."""

    node: Node | None
    operator: str = ""
    """What joins it to the command before."""
    is_negated: bool = False
    redirects: list[Node] = field(default_factory=list)

    @property
    def text(self) -> str:
        outside = [each for each in self.redirects if each.parent != self.node]
        return DOCUMENT.sub("<…", " ".join(text(n) for n in (self.node, *outside) if n))


def chain(top: Node) -> list[Link]:
    """Its commands from left to right. In the tree, a redirection at the end wraps them all."""
    links: list[Link] = []
    waiting, operator, is_negated = [top], "", False
    while waiting:
        node = waiting.pop()
        is_redirect = node.type.endswith("_redirect")
        if node.type in ("list", "pipeline", "redirected_statement", "negated_command"):
            waiting += reversed(node.children)
        elif node.type == "!":
            is_negated = True
        elif node.type in _OPERATORS:
            operator = node.type
        elif is_redirect and links and not operator:
            links[-1].redirects.append(node)
        elif node.type != "comment":
            own = [child for child in node.children if child.type.endswith("_redirect")]
            command, redirects = (None, [node]) if is_redirect else (node, own)
            links.append(Link(command, operator, is_negated, redirects))
            operator, is_negated = "", False
    return links
