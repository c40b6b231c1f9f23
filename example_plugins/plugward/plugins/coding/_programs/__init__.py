"""What programs do with their arguments. One that is not known here does nothing that we mind."""

import os
import re

from plugward.plugins.coding._acts import DOWNLOADED, UNKNOWN, Act, is_anchored, is_known
from plugward.plugins.coding._command import Command
from plugward.plugins.coding._paths import is_glob, is_within
from plugward.plugins.coding._programs import files, git, interpreters, network, runners, text
from plugward.plugins.coding._programs.table import PROGRAMS

__all__ = ["files", "follow", "git", "interpreters", "network", "runners", "text"]

# A program is told where its key or its environment is, and shows neither.
_USES_A_SECRET = (
    "--env-file --env --dotenv --envfile --key --key-file --keyfile --ssl-keyfile --private-key"
    " --identity --kubeconfig --cert --exclude --ignore"
)
# These set up an environment, and run what follows `--` in it.
_RUN_THE_REST = ("mise", "dotenv", "doppler", "op", "infisical", "aws-vault")
# With such a subcommand, a tool prints its own setup, for `eval`.
_PRINTS_ITS_SETUP = ("shellenv", "docker-env", "activate", "hook", "completion")


def follow(command: Command) -> str:
    """Note what it would do, and return what it would print."""
    program, first = command.program, command.words[0]
    command.trail.acts.append(Act("run", command.part, words=(program, *command.arguments)))
    if DOWNLOADED in program:
        command.act("run_download")
    elif _is_unclear(command):
        command.act("unclear", "runs something that cannot be known beforehand")
    elif os.sep in first:
        runners.run_file(command, first, command.arguments)
    plain = re.sub(r"(?<=[a-z])[\d.]+$|(?<=^mkfs)\..*", "", program)  # python3.12, mkfs.ext4
    printed = (PROGRAMS.get(program) or PROGRAMS.get(plain) or _unknown)(command)
    if printed is not None:
        return printed
    sources = [command.stdin or "", *map(command.content, command.arguments)]
    return DOWNLOADED if any(DOWNLOADED in source for source in sources) else UNKNOWN


def _is_unclear(command: Command) -> bool:
    """Whichever of the project's own programs `build/test_*` is, it is one that we do not know."""
    program, first = command.program, command.words[0]
    if is_known(program) and (not is_glob(program) or program == "["):
        return False
    path = command.path(first)
    is_inside = is_anchored(path) and is_within(os.path.normpath(path), command.trail.project)
    return not (os.sep in first and is_inside)


def _unknown(command: Command) -> str | None:
    if command.program in _RUN_THE_REST and "--" in command.words:
        return command.run(command.words[command.words.index("--") + 1 :])
    options = command.options(f"-o --output -out -keyout {_USES_A_SECRET}")
    for path in options.values("-o --output --output-file --outfile --out-dir -out -keyout"):
        if re.search("[./]", path) and is_known(path[:1]) and not re.search("[=,]", path):
            command.write(path)
    attached = [word.partition("=@")[2] for word in command.arguments]
    for word in [*options.operands, *options.values("--file --input --from-file"), *attached]:
        command.mention(word)
    return "\n" if "".join(command.arguments[:1]) in _PRINTS_ITS_SETUP else None
