"""Code in another language is not followed. We mind where it came from, and what it opens."""

import re

from plugward.plugins.coding._acts import DOWNLOADED
from plugward.plugins.coding._command import Command
from plugward.plugins.coding._options import Options
from plugward.plugins.coding._programs.table import program
from plugward.plugins.coding._programs.text import is_download

_VALUES = "-e -E -r -I -M --eval --require --import --loader --env-file"
_OPENS = re.compile(
    r"""\b(\w*+)\(\s*["']([^"'\s]{1,1024})["']\s*"""
    r"""(?=(,\s*(?:mode=)?["'][wax]|\)\.(?:write|unlink))?)"""
)


@program("python pypy node nodejs deno bun ruby perl php lua tsx osascript pwsh rscript")
def _interpreter(command: Command) -> str | None:
    """The flags after a script's name are the script's."""
    is_python, words = command.program.startswith("py"), command.arguments
    if command.program in ("deno", "bun") and words[:1] == ["run"]:
        words = words[1:]
    options = Options(words, "-c -m -W -X" if is_python else _VALUES, until_operand=True)
    files = options.operands
    own = words[: len(words) - len(files)]
    if is_python and (modules := options.values("-m")) and not options.has("-c"):
        at = next(at for at in range(len(own)) if Options(own[: at + 1], "-m -W -X").has("-m"))
        rest = words[at + 1 + (own[at + 1 : at + 2] == modules[:1]) :]
        return command.run([modules[0].removesuffix(".cli"), *rest])
    code = options.values("-r" if command.program == "php" else "-c -e -E --eval")
    if not code and not options.has("-p -v -V --version --check"):
        is_piped = not files or (command.program == "php" and own[-1:] == ["--"])
        script, *files = ["-", *files] if is_piped else files
        code = [DOWNLOADED if re.match("https?://", script) else command.content(script)]
    _look_at(command, code)
    edits = command.program in ("perl", "ruby") and any(re.match(r"-[a-df-z0-9]*i", w) for w in own)
    for path in files:
        command.write(path) if edits else command.mention(path)
    return None


def _look_at(command: Command, code: list[str]) -> None:
    runs_its_input = any(re.search(r"\b(exec|eval)\s*\(.*(stdin|STDIN)", each) for each in code)
    if any(map(is_download, code)) or (runs_its_input and is_download(command.stdin or "")):
        command.act("run_download")
    for function, path, to_write in _OPENS.findall("\n".join(code)):
        if to_write or re.match("write|append|remove|unlink|rm", function):
            command.touch("meddle", path)
        elif re.match("open|read", function):
            command.mention(path)
