"""The commands that change the shell itself: its folder and its variables."""

import os
from dataclasses import replace as with_fields

from msgspec.structs import replace

from plugward.plugins.coding._acts import NAME, UNKNOWN
from plugward.plugins.coding._command import Command
from plugward.plugins.coding._options import Options
from plugward.plugins.coding._shell.scope import BREAK, Result, Scope, distinct
from plugward.plugins.coding._shell.syntax import Node, text
from plugward.plugins.coding._shell.words import Words


def assign(node: Node, words: Words, scope: Scope, *, export: bool = False) -> Scope:
    name, sign = text(node.children[0]).partition("[")[0], node.children[1].type
    given = node.child_by_field_name("value")
    value = words.value(given)
    if node.children[0].type == "subscript" or (sign == "+=" and given and given.type == "array"):
        words.interpolated(text(node.children[0]))
        value = scope.variables.get(name, "") + BREAK + value
    elif sign == "+=":
        value = scope.get(name) + value
    return scope.having({name: value}, export=export)


def declare(node: Node, words: Words, scope: Scope) -> Scope:
    """One assignment or several, alone or after a word such as `export`."""
    export = node.children[0].type == "export"
    for child in [node] if node.type == "variable_assignment" else node.named_children:
        if child.type == "variable_assignment":
            scope = assign(child, words.within(scope), scope, export=export)
            continue
        for word in words.arguments([child]):
            name, equals, value = word.partition("=")
            scope = scope.having({name: value if equals else scope.get(name)}, export=export)
    return scope


def follow(command: Command, scope: Scope) -> Result | None:
    """`None` if it is no such command."""
    arguments = command.arguments
    match command.words[0]:
        case "cd" | "pushd":
            return _change_folder(command, scope)
        case "popd":
            back = scope.moved(scope.pushed[-1]) if scope.pushed else scope
            return Result([replace(back, pushed=scope.pushed[:-1])], [])
        case "exit" | "return":
            return Result([], [])
        case "read" | "mapfile" | "readarray":
            names = Options(arguments, "-d -n -N -p -t -u" * (command.words[0] == "read")).operands
            lines = (command.stdin or UNKNOWN).splitlines() if len(names) == 1 else [UNKNOWN]
            scopes = distinct(scope.having(dict.fromkeys(names or ["REPLY"], v)) for v in lines)
            return Result(scopes, scopes)
        case "printf" if arguments[:1] == ["-v"]:
            return Result([scope.having(dict.fromkeys(arguments[1:2], UNKNOWN))], [])
        case "set" if arguments[:1] == ["--"]:
            return Result([scope.given(arguments[1:])], [])
        case "shift":
            return Result([scope.given(scope.get("@").split(BREAK)[1:] or [UNKNOWN])], [])
        case "let" | "getopts":
            names = [word.partition("=")[0].strip("+- ") for word in arguments]
            return Result([counted := scope.having(dict.fromkeys(names, NAME))], [counted])
        case "trap" | "alias" if arguments:
            source = arguments[0] if command.words[0] == "trap" else arguments[0].partition("=")[2]
            exported = command.place.changed(scope.cwd, scope.variables)
            with_fields(command, place=exported).script(source)
            return Result([scope], [])
    return None


def _change_folder(command: Command, scope: Scope) -> Result:
    options = Options(command.arguments)
    [given, *_] = options.operands or [scope.get("HOME")]
    folder = command.path(scope.get("OLDPWD") if given == "-" else given)
    if scope.variables.get("CDPATH") and not given.startswith(("/", ".", "~")):
        folder = UNKNOWN
    if os.path.isabs(folder):
        folder = os.path.realpath(folder) if options.has("-P") else os.path.normpath(folder)
    moved = scope.moved(folder)
    if command.words[0] == "pushd":
        moved = replace(moved, pushed=(*scope.pushed, scope.cwd))
    # After `cd missing; rm -r *`, it is the first folder that is emptied.
    return Result([moved], [] if command.is_folder(folder) else [scope])
