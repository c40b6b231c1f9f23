"""Programs that run other commands: wrappers and shells."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from plugward.plugins.coding._acts import UNKNOWN
from plugward.plugins.coding._command import Command
from plugward.plugins.coding._options import Options
from plugward.plugins.coding._paths import is_in_dev, is_within
from plugward.plugins.coding._programs.table import program
from plugward.plugins.coding._programs.text import is_download

_UV = (
    "-p -w --python --with --from --project --directory --extra --group --env-file --package"
    " --with-requirements --index --index-url --extra-index-url --default-index --find-links"
)
# The flags that take a value, and how many operands come before the command.
_WRAPPERS = {
    "sudo": ("-u -g -h -p -C -D -R -T -U -r -t --user --group --chdir --prompt", 0),
    "doas": ("-u -C", 0),
    "pkexec": ("--user", 0),
    "env": ("-u -C -S -a --unset --chdir --split-string", 0),
    "nice": ("-n --adjustment", 0),
    "ionice": ("-c -n --class --classdata", 0),
    "time": ("-f -o --format --output", 0),
    "timeout": ("-s -k --signal --kill-after", 1),
    "gtimeout": ("-s -k --signal --kill-after", 1),
    "stdbuf": ("-i -o -e", 0),
    "exec": ("-a", 0),
    "strace": ("-e -o -p -s -u", 0),
    "ltrace": ("-e -o -p -s -u", 0),
    "caffeinate": ("-t -w", 0),
    "flock": ("-w -E -c --timeout --command", 1),
    "npx": ("-p -c --package --call", 0),
    "uvx": (_UV, 0),
    "xvfb-run": ("-s -n -e -f", 0),
    **dict.fromkeys(("chrt", "taskset", "chroot"), ("", 1)),
    **dict.fromkeys(("nohup", "setsid", "busybox", "toybox", "unbuffer", "unshare"), ("", 0)),
    **dict.fromkeys(("fakeroot", "bunx", "pnpx", "cross-env", "chronic", "noglob"), ("", 0)),
    **dict.fromkeys(("arch", "shx"), ("", 0)),
}
# For a tool that does other things too, the subcommands after which a command follows.
_SUBCOMMANDS = {
    **dict.fromkeys(("uv", "poetry", "pipenv", "pipx", "pdm", "hatch", "rye", "pixi"), ("run",)),
    **dict.fromkeys(("conda", "mamba", "micromamba"), ("run",)),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bundle"), ("exec", "dlx", "x")),
}
_SHELLS = "sh bash zsh dash ksh mksh ash fish csh tcsh"
# The words of a `plugward` command that changes nothing.
_ONLY_LOOKS = re.compile(
    r"(--version|doctor|explain|test|replay|new|export|audit)( .*)?|([a-z][\w-]* )*(-h|--help)|"
    r"(approvals|decisions|sessions|plugins|jobs|operators|budget|memory|channels)"
    r"( (list|show|status|grants|actions|inspect|search)( .*)?)?",
    re.S,
)


@program(" ".join(_WRAPPERS))
def _wrapper(command: Command) -> str:
    takes, skipped = _WRAPPERS[command.program]
    return _unwrap(command, command.options(takes, until_operand=True), skipped)


@program(" ".join(_SUBCOMMANDS))
def _tool_that_runs(command: Command) -> str | None:
    takes = f"{_UV} -n -C -c --name --prefix --filter --call"
    verb, *rest = command.options(takes, until_operand=True).operands or [""]
    if verb == "tool" and rest[:1] == ["run"]:
        verb, *rest = rest
    if verb in _SUBCOMMANDS[command.program]:
        options = Options(rest, takes, until_operand=True)
        if re.fullmatch(r"-|.*\.py|https?://.*", "".join(options.operands[:1])):  # a script
            options.operands.insert(0, "python")
        return _unwrap(command, options, 0)
    if verb == "rimraf":  # yarn and pnpm run a package's program by its name alone
        return command.run([verb, *rest])
    _uninstall(command)
    return "" if verb in ("shell.bash", "shell.zsh", "shell", "env") else None  # setup, for `eval`


def _unwrap(command: Command, options: Options, skipped: int) -> str:
    words = options.operands[skipped:]
    words = words[words[:1] in (["-"], ["--"]) :]
    assigned = list(takewhile(re.compile(r"\w+=").match, words))
    folder = options.value("-C -D --chdir --directory") if command.program != "doas" else ""
    inner = command.inside(folder, dict(word.partition("=")[::2] for word in assigned))
    words = words[len(assigned) :]
    if words[:1] in (["-c"], ["--command"]):
        return inner.script(" ".join(words[1:]))
    if command.program != "ionice" and (line := options.value("-S -c --split-string --call")):
        return inner.script(f"{line} {shlex.join(words)}")
    if not words and command.program in ("sudo", "doas") and options.has("-s -i --shell --login"):
        words = ["sh"]
    return inner.run(words)


@program("command")
def _command(command: Command) -> str:
    """Behind a wrapper, or with `-v`. The shell's walk has dealt with the other cases."""
    options = command.options(until_operand=True)
    if options.has("-v -V"):
        return f"{UNKNOWN}/{''.join(options.operands[:1])}\n"
    return command.run(options.operands)


@program("xargs parallel")
def _xargs(command: Command) -> str:
    takes = "-I -J -n -P -j -L -s -d -E -a --max-args --max-procs --delimiter --arg-file --jobs"
    options = command.options(takes, until_operand=True)
    words = list(takewhile(lambda word: word != ":::", options.operands)) or ["echo"]
    source = command.read(options.value("-a --arg-file", "-"))
    mark = options.value("-I -J --replace", "{}" * any("{}" in word for word in words))
    items = options.operands[len(words) + 1 :] or (source.splitlines() if mark else source.split())
    inner = replace(command, stdin=None)
    lines = [[w.replace(mark, item) for w in words] for item in items] if mark else [words + items]
    if command.program == "parallel":
        return "".join(inner.script(" ".join(line)) for line in lines)
    return "".join(map(inner.run, lines))


@program("watch")
def _watch(command: Command) -> str:
    return command.script(" ".join(command.options("-n --interval", until_operand=True).operands))


@program("su runuser script")
def _with_a_line(command: Command) -> str:
    options = command.options("-c -u -s -g --command --user")
    if lines := options.values("-c --command"):
        return command.script(lines[-1])
    return command.run(options.operands if options.has("-u") else options.operands[1:] or ["sh"])


@program(_SHELLS)
def _shell(command: Command) -> str | None:
    command.words[1:] = [re.sub(r"^\+(?=[a-zA-Z]+$)", "-", word) for word in command.arguments]
    options = command.options("-o -O --rcfile --init-file", until_operand=True)
    operands = options.operands
    if options.has("-n --version --help"):
        return None
    if options.has("-c --command"):
        return command.script("".join(operands[:1]), operands[1:])
    if options.has("-s") or not operands:
        # With no input, it waits for lines that an agent can type without a hook's seeing them.
        return command.script(command.stdin or UNKNOWN, ["sh", *operands])
    return _source(replace(command, words=["source", *operands]))


@program("source .")
def _source(command: Command) -> str | None:
    """A script on the disk is a program like any other. One from this line is part of the line."""
    path = "".join(command.arguments[:1])
    content = command.read(path)
    whole = command.path(path)
    is_piped = path == "-" or is_in_dev(whole) or is_within(whole, "/proc")
    return command.script(content, command.arguments) if content != UNKNOWN or is_piped else None


def run_file(command: Command, path: str, arguments: Sequence[str]) -> None:
    content = command.content(path)
    if is_download(content):
        command.act("run_download")
    elif content != UNKNOWN and not re.match(r"#!(?!.*sh\b)", content):
        command.script(content, [path, *arguments])


@program("plugward")
def _plugward(command: Command) -> None:
    line = " ".join(command.arguments)
    if line and not _ONLY_LOOKS.fullmatch(line):
        command.act("operate")


@program("pip")
def _uninstall(command: Command) -> None:
    if {"uninstall", "remove"} & {*command.arguments} and "plugward" in command.arguments:
        command.act("operate")
