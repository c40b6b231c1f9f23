"""`<`, `>` and here-documents."""

import re

from plugward.plugins.coding._command import Command
from plugward.plugins.coding._shell.syntax import DOCUMENT, Link, Node, text
from plugward.plugins.coding._shell.words import Words


def follow(redirects: list[Node], words: Words, command: Command) -> list[str]:
    """Set the command's input, and return the files that it writes to."""
    written = []
    for node in redirects:
        if node.type == "herestring_redirect":
            command.stdin = words.value(node.named_children[-1]) + "\n"
        elif node.type == "heredoc_redirect":
            command.act("unclear", "could not be parsed")
        elif (destination := node.child_by_field_name("destination")) is None:
            continue
        elif document := DOCUMENT.fullmatch(text(destination)):
            body = bytes.fromhex(document[2]).decode()
            command.stdin = body if document[1] == "q" else words.interpolated(body)
        else:
            operator = next(child.type for child in node.children if not child.is_named)
            for path in words.arguments([destination]):
                if socket := re.match(r"/dev/(?:tcp|udp)/([^/]*)", path):
                    command.act("send", socket[1])
                elif operator == "<":
                    command.stdin = command.read(path)
                elif not (operator.endswith("&") and re.fullmatch(r"\d*-?", path)):
                    written.append(path)
    return written


def arguments(link: Link) -> list[Node]:
    """The command's own words that stand after a redirection, and that the tree files under it."""
    return [
        word for node in link.redirects for word in node.children_by_field_name("destination")[1:]
    ]
