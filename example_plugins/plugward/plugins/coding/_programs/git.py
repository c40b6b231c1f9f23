"""git, whose subcommands are programs of their own."""

import os
import shlex
from dataclasses import replace

from plugward.plugins.coding._acts import NAME, UNKNOWN, is_known
from plugward.plugins.coding._command import Command
from plugward.plugins.coding._hosts import remote_of
from plugward.plugins.coding._options import Options
from plugward.plugins.coding._programs.files import follow_patch
from plugward.plugins.coding._programs.table import program

_FORCES = "-f -d --force --force-with-lease --mirror --delete --prune"
_CHANGES_THE_TREE = ("checkout", "switch", "stash", "rebase", "merge", "pull", "cherry-pick")
_VALUES = {
    "push": "-o --push-option --repo --receive-pack --exec",
    "clone": "-b -o -c -j --branch --origin --config --depth --filter --reference --jobs",
    "clean": "-e --exclude",
    "checkout": "-b -B --orphan",
    "restore": "-s --source",
    "worktree": "-b -B --reason",
    "config": "-f --file",
    "rebase": "-x --exec",
    "stash": "-m --message",
    "grep": "-e -A -B -C",
    "log": "-S -G -n --grep --author",
}


@program("git")
def _git(command: Command) -> str | None:
    own = command.options("-C -c --git-dir --work-tree --namespace", until_operand=True)
    for folder in own.values("-C --work-tree"):
        command = command.inside(folder)
    for setting in own.values("-c"):
        _setting(command, *setting.partition("=")[::2], own.operands[1:])
    verb, *words = own.operands or [""]
    options = Options(words, _VALUES.get(verb, ""))
    operands = options.operands
    if verb == "stash" and operands[:1] in (["list"], ["show"]):
        return None
    if verb in _CHANGES_THE_TREE and is_known(command.place.cwd):
        command.write(NAME)
    match verb:
        case "push" | "send-pack":
            _push(command, options)
        case "rev-parse" if options.has("--git-dir --git-common-dir --absolute-git-dir"):
            return os.path.join(command.trail.project, ".git\n")
        case "rev-parse":
            return (command.trail.project if options.has("--show-toplevel") else NAME) + "\n"
        case "branch" | "describe" | "symbolic-ref" | "merge-base":
            return NAME + "\n"
        case "ls-files":
            return "".join(f"{os.path.join(NAME, path)}\n" for path in operands or [NAME])
        case "show" | "diff" | "log" | "blame" | "grep" | "cat-file":
            only_names = options.has("--name-only --name-status --stat --oneline")
            if (only_names and not options.has("-p --patch")) or (
                verb == "grep" and options.has("-l")
            ):
                return f"{NAME}/{NAME}\n"
            command.write(options.value("--output"))
            if verb != "log" or options.has("-p --patch"):
                for word in operands[verb == "grep" and not options.has("-e") :]:
                    if not word.startswith((":!", ":^", ":(exclude")):
                        command.mention(word.rpartition(":")[2])
        case "remote" if operands[:1] in (["add"], ["set-url"]):
            _will_push_to(command, operands[-1])
        case "remote" if not operands:
            return NAME + "\n"
        case "config":
            _config(command, options)
        case "submodule" if "foreach" in words:
            rest = Options(words[words.index("foreach") + 1 :], until_operand=True)
            command.inside(NAME).script(" ".join(rest.operands))
        case "bisect" if words[:1] == ["run"]:
            command.run(words[1:])
        case "rebase":
            for line in options.values("-x --exec"):
                command.script(line)
        case _ if not is_known(verb):
            command.act("unclear", "runs something that cannot be known beforehand")
        case _ if not options.has("-n --dry-run --check --cached"):
            _change_files(command, verb, options)
    return None


def _change_files(command: Command, verb: str, options: Options) -> None:
    operands = options.operands
    match verb:
        case "clean":
            _clean(command, operands, ignored_too=options.has("-x -X"))
        case "rm" | "mv":
            for path in operands:
                command.touch("delete", path, deep=True)
        case "checkout" | "restore" if not options.has("--staged") or options.has("--worktree"):
            for path in operands:
                if os.path.lexists(command.path(path)):
                    command.write(path)
        case "stash" if options.has("-a -u --all --include-untracked"):
            paths = [] if operands[:1] == ["save"] else operands[operands[:1] == ["push"] :]
            _clean(command, paths, ignored_too=options.has("-a --all"))
        case "reset" if options.has("--hard"):
            command.write(NAME)
        case "apply" | "am":
            follow_patch(command, command.stdin or "")
        case "clone" if operands:
            command.act("fetch", remote_of(operands[0]) or "localhost")
            name = os.path.basename(operands[0].rstrip("/")).removesuffix(".git")
            command.write(
                folder := operands[1] if len(operands) > 1 else name.replace(UNKNOWN, NAME)
            )
            command.trail.folders.add(os.path.normpath(command.path(folder)))
        case "worktree" if operands[:1] in (["add"], ["remove"]):
            command.write("".join(operands[1:2]))


def _clean(command: Command, paths: list[str], *, ignored_too: bool) -> None:
    """It takes what git does not track, as perhaps our config; and with the ignored, our store."""
    for path in paths or ["."]:
        command.touch("clean", path, deep=True)
        if ignored_too:
            command.touch("delete", os.path.join(path, "*") if command.is_folder(path) else path)


def _push(command: Command, options: Options) -> None:
    if options.has("-n --dry-run"):
        return
    if options.has(_FORCES) or any(ref.startswith(("+", ":")) for ref in options.operands):
        command.act("force_push")
    for remote in [*options.operands[:1], *options.values("--repo")]:
        _will_push_to(command, remote)


def _will_push_to(command: Command, remote: str) -> None:
    if host := remote_of(remote) or (UNKNOWN if remote.startswith(UNKNOWN) else ""):
        command.act("send", host)


def _config(command: Command, options: Options) -> None:
    operands = options.operands[options.operands[:1] == ["set"] :]
    is_change = (
        len(operands) > 1 and operands[0] != "get" and not options.has("--get-all --get-regexp")
    )
    if not (is_change or options.has("--unset-all --remove-section")):
        return
    if options.has("--global --system"):
        command.write("~/.gitconfig" if options.has("--global") else "/etc/gitconfig")
    command.write(options.value("-f --file"))
    if is_change:
        _setting(command, operands[0], operands[1], [])


def _setting(command: Command, name: str, value: str, arguments: list[str]) -> None:
    """Some settings say now what a later, harmless-looking command will do."""
    section, key = name.lower().partition(".")[0], name.lower().rpartition(".")[2]
    if section == "alias":
        line = value[1:] if value.startswith("!") else f"git {value}"
        replace(command, stdin=None).script(f"{line} {shlex.join(arguments)}")
    elif section == "remote" and key in ("url", "pushurl"):
        _will_push_to(command, value)
    elif section == "remote" and (key == "mirror" or (key == "push" and value.startswith("+"))):
        command.act("force_push")
    elif key in ("pager", "editor", "sshcommand", "fsmonitor"):
        command.script(value)
