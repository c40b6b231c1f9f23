"""What programs do with their arguments. One that is not known here does nothing that we mind."""

import os
import re

from plugward.plugins.coding._acts import DOWNLOADED, UNKNOWN, Act, is_known
from plugward.plugins.coding._command import Command
from plugward.plugins.coding._paths import is_glob
from plugward.plugins.coding._programs import files, git, network, runners, text
from plugward.plugins.coding._programs.table import PROGRAMS

__all__ = ["files", "follow", "git", "network", "runners", "text"]

# A program is told where its key or its environment is, and shows neither.
_USES_A_SECRET = (
    "--env-file --env --dotenv --envfile --key --key-file --keyfile --ssl-keyfile --private-key"
    " --identity --kubeconfig --cert --exclude --ignore"
)


def follow(command: Command) -> str:
    """Note what it would do, and return what it would print."""
    program, first = command.program, command.words[0]
    command.trail.acts.append(Act("run", command.part, words=(program, *command.arguments)))
    if DOWNLOADED in program:
        command.act("run_download")
    elif not is_known(program) or (is_glob(program) and program != "["):
        command.act("unclear", "runs something that cannot be known beforehand")
    elif os.sep in first:
        runners.run_file(command, first, command.arguments)
    plain = re.sub(r"(?<=[a-z])[\d.]+$|(?<=^mkfs)\..*", "", program)  # python3.12, mkfs.ext4
    printed = (PROGRAMS.get(program) or PROGRAMS.get(plain) or _unknown)(command)
    if printed is not None:
        return printed
    sources = [command.stdin or "", *map(command.content, command.arguments)]
    return DOWNLOADED if any(DOWNLOADED in source for source in sources) else UNKNOWN


def _unknown(command: Command) -> None:
    options = command.options(f"-o --output -out -keyout {_USES_A_SECRET}")
    for path in options.values("-o --output --output-file --outfile --out-dir -out -keyout"):
        if re.search("[./]", path) and is_known(path[:1]) and not re.search("[=,]", path):
            command.write(path)
    attached = [word.partition("=@")[2] for word in command.arguments]
    for word in [*options.operands, *options.values("--file --input --from-file"), *attached]:
        command.mention(word)
