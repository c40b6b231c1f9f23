"""Lists, pipes, branches and loops. Every command is judged, whether or not it would be reached."""

import re
from collections.abc import Mapping, Sequence

from plugward.plugins.coding._acts import UNKNOWN, Act, is_known
from plugward.plugins.coding._command import Command, Trail
from plugward.plugins.coding._programs import follow
from plugward.plugins.coding._shell import builtins, redirects
from plugward.plugins.coding._shell.scope import Result, Scope, distinct
from plugward.plugins.coding._shell.syntax import Link, Node, chain, parse, text
from plugward.plugins.coding._shell.words import MAX_CHARACTERS, TooComplexError, Words

MAX_COMMANDS = 5_000
MAX_DEPTH = 16

# They stand before a command, and leave it in the same shell.
_PREFIXES = frozenset(("builtin", "command", "time", "coproc", "!"))
_KEYWORDS = frozenset(("{", "if", "then", "elif", "else", "for", "while", "until", "do", "case"))


class Shell:
    """Follows lines, and leaves what they would do in `trail`."""

    def __init__(self, trail: Trail) -> None:
        self.trail = trail
        self._functions: dict[str, Node] = {}
        self._commands = 0
        self._around: list[str] = []
        """The commands whose scripts we are in."""

    def follow(self, line: str, cwd: str, environment: Mapping[str, str]) -> None:
        scope = Scope(cwd, dict(environment), frozenset(environment)).for_a_child()
        try:
            self.script(re.sub("[\0\ud800-\udfff\ue000-\ue008]", "\ufffd", line), scope, None, line)
        except (TooComplexError, RecursionError) as error:
            why = str(error) if isinstance(error, TooComplexError) else "is nested too deeply"
            self.trail.acts.append(Act("unclear", line, why))

    def script(self, source: str, scope: Scope, stdin: str | None, part: str) -> Result:
        if len(source) > MAX_CHARACTERS:
            raise TooComplexError(f"is over {MAX_CHARACTERS:,} characters")
        root = parse(source)
        if root is None or root.has_error:
            self.trail.acts.append(Act("unclear", part, "could not be parsed"))
        return self._inside(part, root.children if root else [], scope, stdin)

    def _inside(self, part: str, body: list[Node], scope: Scope, stdin: str | None) -> Result:
        if len(self._around) >= MAX_DEPTH:
            raise TooComplexError("is nested too deeply")
        self._around.append(part)
        result = self._sequence(body, [scope], stdin)
        self._around.pop()
        return result

    def _sequence(self, nodes: Sequence[Node], scopes: list[Scope], stdin: str | None) -> Result:
        result, output = Result(scopes, []), ""
        for node, after in zip(nodes, [*nodes[1:], None], strict=False):
            if not node.is_named or node.type == "comment":
                continue
            scopes = result.scopes or scopes
            result = self._list(chain(node), scopes, stdin)
            output = (output + result.output)[:MAX_CHARACTERS]
            if after is not None and after.type == "&":
                result = Result(scopes, [])
        return Result(result.succeeded, result.failed, output)

    def _list(self, links: list[Link], scopes: list[Scope], stdin: str | None) -> Result:
        pipelines: list[list[Link]] = []
        for link in links:
            is_piped = link.operator in ("|", "|&") and pipelines
            pipelines.append([*pipelines.pop(), link] if is_piped else [link])
        succeeded, failed, outputs = scopes, list[Scope](), []
        for pipeline in pipelines:
            if pipeline[0].operator == "||":
                ran = self._reached(pipeline, failed, scopes, stdin)
                succeeded, failed = distinct(succeeded + ran.succeeded), ran.failed
            else:
                ran = self._reached(pipeline, succeeded, scopes, stdin)
                succeeded, failed = ran.succeeded, distinct(failed + ran.failed)
            scopes = distinct(succeeded + failed) or scopes
            outputs.append(ran.output)
        return Result(succeeded, failed, "".join(outputs))

    def _reached(
        self, links: list[Link], scopes: list[Scope], otherwise: list[Scope], stdin: str | None
    ) -> Result:
        """A pipeline that no scope reaches is judged all the same, and changes nothing."""
        results = [self._pipeline(links, scope, stdin) for scope in scopes or otherwise]
        return _either(results) if scopes else Result([], [], _either(results).output)

    def _pipeline(self, links: list[Link], scope: Scope, stdin: str | None) -> Result:
        whole = " | ".join(link.text for link in links)
        for link in links:
            result = self._link(link, whole, scope, stdin)
            stdin = result.output
        if len(links) > 1:  # each ran in a shell of its own
            return Result([scope], [scope], result.output)
        return Result(result.failed, result.succeeded, result.output) if link.is_negated else result

    def _link(self, link: Link, pipeline: str, scope: Scope, stdin: str | None) -> Result:
        self._count()
        part = link.text
        if not is_known(part):  # a script that was put together is shown by who runs it
            part = pipeline = next((p for p in reversed(self._around) if is_known(p)), part)
        command = Command(self.trail, _Place(self, scope), [], stdin, part, pipeline)
        words = self._words(scope, command)
        targets = redirects.follow(link.redirects, words, command)
        if link.node is None:
            result = Result([scope], [scope], command.stdin or "")
        elif link.node.type == "command":
            result = self._simple(link.node, redirects.arguments(link), words, scope, command)
        else:
            result = self._compound(link.node, words, scope, command.stdin)
        for path in targets:
            command.write(path, result.output)
        return result

    def _words(self, scope: Scope, command: Command) -> Words:
        def substitute(source: str) -> str:
            return self.script(source, scope, command.stdin, command.part).output.rstrip("\n")

        def pipe_file(node: Node) -> str:
            stdin = UNKNOWN if text(node).startswith(">") else None
            output = self._inside(command.part, node.children, scope, stdin).output
            self.trail.contents[path := f"/dev/fd/{self._commands + 63}"] = output
            return path

        return Words(scope, substitute, pipe_file)

    def _simple(
        self, node: Node, more: list[Node], words: Words, scope: Scope, command: Command
    ) -> Result:
        written: list[Node] = []
        inner = scope
        for child in node.children:
            if child.type == "variable_assignment":
                inner = builtins.assign(child, words, inner, export=True)
            elif child.type == "subshell":
                self._compound(child, words, scope, command.stdin)
            elif not child.type.endswith("_redirect") and child.type != "comment":
                written.append(child)
        argv = words.arguments([*written, *more])
        while argv and argv[0] in _PREFIXES and argv[1:2] not in (["-v"], ["-V"]):
            argv = argv[2:] if argv[1:2] in (["-p"], ["--"]) else argv[1:]
        command.words, command.place = argv, _Place(self, inner)
        if not argv:
            return Result([inner], [])
        if argv[0] in _KEYWORDS:  # the parser has taken it for a program
            command.act("unclear", "could not be parsed")
        if argv[0] in self._functions:
            body = [self._functions[argv[0]]]
            ended = self._inside(command.part, body, inner.given(argv[1:]), command.stdin)
            scopes = ended.scopes or [scope]
            return Result(scopes, scopes, ended.output)
        if argv[0] == "eval":
            return self.script(" ".join(argv[1:]), inner, command.stdin, command.pipeline)
        return builtins.follow(command, scope) or Result([scope], [scope], follow(command))

    def _compound(self, node: Node, words: Words, scope: Scope, stdin: str | None) -> Result:
        match node.type:
            case "variable_assignment" | "variable_assignments" | "declaration_command":
                ended = builtins.declare(node, words, scope)
                return Result([ended], [ended])
            case "unset_command":
                names = words.arguments(node.named_children)
                return Result([scope.having(dict.fromkeys(names, ""))], [])
            case "function_definition":
                self._functions[text(node.named_children[0])] = node.named_children[1]
                return Result([scope], [])
            case "subshell":
                return Result(
                    [scope], [scope], self._sequence(node.children, [scope], stdin).output
                )
            case "if_statement":
                return self._branches(node.children, [scope], stdin)
            case "case_statement":
                words.value(node.child_by_field_name("value"))
                items = (item for item in node.children if item.type == "case_item")
                ran = [self._sequence(item.children, [scope], stdin) for item in items]
                return _either([*ran, Result([scope], [scope])])
            case "for_statement":
                return self._for(node, words, scope, stdin)
            case "while_statement" | "c_style_for_statement":
                return self._repeated(node.children, scope, stdin)
            case "compound_statement" if text(node).startswith("(("):
                words.interpolated(text(node))
            case "compound_statement" | "do_group" | "ERROR":
                return self._sequence(node.children, [scope], stdin)
            case _ if node.type.endswith(("_expression", "test_command")):
                self._sequence(node.children, [scope], stdin)
            case _:  # a word in a test or a pattern, which matters only for what it runs
                words.value(node)
        return Result([scope], [scope])

    def _branches(self, nodes: list[Node], scopes: list[Scope], stdin: str | None) -> Result:
        kinds = [node.type for node in nodes]
        if "then" not in kinds:
            return self._sequence(nodes, scopes, stdin)
        then = kinds.index("then")
        end = next((at for at, kind in enumerate(kinds) if kind.endswith("_clause")), len(nodes))
        test = self._sequence(nodes[:then], scopes, stdin)
        taken = self._sequence(nodes[then:end], test.succeeded or scopes, stdin)
        rest = [*nodes[end].children, *nodes[end + 1 :]] if end < len(nodes) else []
        return _either(
            [taken, self._branches(rest, test.failed or test.succeeded or scopes, stdin)]
        )

    def _for(self, node: Node, words: Words, scope: Scope, stdin: str | None) -> Result:
        name, body = text(node.named_children[0]), node.children_by_field_name("body")
        values = words.arguments(node.children_by_field_name("value")) or [scope.get("@")]
        scopes, output = [scope], ""
        for value in values:
            result = self._sequence(body, distinct(s.having({name: value}) for s in scopes), stdin)
            scopes, output = result.scopes or scopes, output + result.output
        return Result(scopes, scopes, output)

    def _repeated(self, nodes: list[Node], scope: Scope, stdin: str | None) -> Result:
        """Twice, so that the second round sees what the first has changed."""
        first = self._sequence(nodes, [scope], stdin)
        second = self._sequence(nodes, first.scopes or [scope], stdin)
        return _either([first, second, Result([scope], [scope])])

    def _count(self) -> None:
        self._commands += 1
        if self._commands > MAX_COMMANDS:
            raise TooComplexError(f"comes to over {MAX_COMMANDS:,} commands")


class _Place:
    """Where a command runs, for programs that start others."""

    def __init__(self, shell: Shell, scope: Scope) -> None:
        self._shell, self._scope, self.cwd = shell, scope, scope.cwd

    def changed(self, cwd: str, environment: Mapping[str, str]) -> "_Place":
        return _Place(self._shell, self._scope.moved(cwd).having(environment, export=True))

    def variable(self, name: str) -> str:
        return self._scope.get(name)

    def run(self, command: Command) -> str:
        self._shell._count()
        return follow(command)

    def script(self, source: str, arguments: Sequence[str], stdin: str | None, part: str) -> str:
        scope = self._scope.for_a_child().given(arguments[1:])
        named = scope.having({"0": arguments[0]}) if arguments else scope
        return self._shell.script(source, named, stdin, part).output


def _either(results: list[Result]) -> Result:
    return Result(
        distinct(scope for result in results for scope in result.succeeded),
        distinct(scope for result in results for scope in result.failed),
        "".join(dict.fromkeys(result.output for result in results)),
    )
