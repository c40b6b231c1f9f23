"""Programs that read, list and print. What they print may become another command's argument."""

import os
import re
from itertools import takewhile

from plugward.plugins.coding._acts import DOWNLOADED, NAME, UNKNOWN, is_known
from plugward.plugins.coding._command import Command, unescaped
from plugward.plugins.coding._paths import is_glob, matches_on_disk
from plugward.plugins.coding._programs.table import program

_GREP_VALUES = (
    "-e -f -m -A -B -C -g -t -T -d --regexp --file --include --exclude --exclude-dir --glob --iglob"
    " --type --type-not --max-count --context --after-context --before-context --max-depth"
)
_RG_VALUES = "-M -j -r -E --max-columns --threads --replace --sort --sortr --color --encoding"
_FIND_RUNS = ("-exec", "-execdir", "-ok", "-okdir")


@program("stat test [ file du df tree lsof ps set type hash true false : ssh-add wait sleep kill")
def _reads_nothing(command: Command) -> None:
    pass


@program("date whoami id uname hostname seq nproc uuidgen pgrep expr wc md5sum sha1sum sha256sum")
def _prints_a_name(command: Command) -> str:
    return NAME + "\n"


@program("ssh-agent pyenv rbenv nodenv fnm opam dircolors starship zoxide")
def _prints_its_own_setup(command: Command) -> str | None:
    """People pass that to `eval`."""
    is_setup = command.program in ("ssh-agent", "dircolors") or {"init", "env"} & {*command.words}
    return "" if is_setup else None


@program("echo")
def _echo(command: Command) -> str:
    flags = list(takewhile(re.compile("-[neE]+").fullmatch, command.arguments))
    line, letters = " ".join(command.arguments[len(flags) :]), "".join(flags)
    # Without `-e`, some shells read backslashes and others do not.
    readings = dict.fromkeys([unescaped(line)] if "e" in letters else [line, unescaped(line)])
    return "\n".join(readings) + "\n" * ("n" not in letters)


@program("printf")
def _printf(command: Command) -> str:
    form, *values = [word for word in command.arguments if word != "--"] or [""]
    pieces = re.split(r"%[-\d.]*[a-zA-Z]", form)
    slots, printed = len(pieces) - 1, ""
    for start in range(0, max(len(values), 1), slots) if slots else [0]:
        filled = [*values[start : start + slots], *[""] * len(pieces)]
        printed += "".join(piece + value for piece, value in zip(pieces, filled, strict=False))
    return unescaped(printed)


@program("pwd")
def _pwd(command: Command) -> str:
    return command.place.cwd + "\n"


@program("mktemp")
def _mktemp(command: Command) -> str:
    options = command.options("-p --suffix")
    template = "".join(options.operands[:1])
    folder = options.value("-p --tmpdir") or os.path.dirname(template)
    if not folder and (not template or options.has("-t --tmpdir")):
        folder = command.place.variable("TMPDIR")
    command.write(path := command.path(os.path.join(folder, f"tmp.{NAME}")))
    command.trail.folders.add(os.path.normpath(path))
    return path + "\n"


@program("dirname basename realpath readlink which")
def _names_a_path(command: Command) -> str:
    operands = command.options().operands
    if command.program in ("realpath", "readlink"):
        paths = (command.path(word.rstrip("/") or word) for word in operands)
        return "".join(path + "/" * os.path.islink(path) + "\n" for path in paths)
    path = "".join(operands[:1]).rstrip("/")
    if command.program == "dirname":
        return (os.path.dirname(path) or ("." if is_known(path) else UNKNOWN)) + "\n"
    if command.program == "basename":
        is_plain = is_known(path) and not is_glob(path) and len(command.arguments) == 1
        return (os.path.basename(path) if is_plain else NAME) + "\n"
    return f"{UNKNOWN}/{path}\n"


@program("ls")
def _ls(command: Command) -> str:
    return "".join(f"{path}\n" for path in command.options().operands if is_glob(path)) or "*\n"


@program(
    "cat tac head tail less more bat batcat nl sort uniq shuf"  # these pass whole lines on
    " cut tr rev paste comm diff cmp strings od xxd hexdump base32 base64 fold column iconv zcat"
)
def _read_each(command: Command) -> str | None:
    takes = {"head": "-n -c", "tail": "-n -c", "sort": "-o -k -t --output", "cut": "-d -f -c"}
    options = command.options(takes.get(command.program, ""))
    files = [] if command.program == "tr" else options.operands
    deep = command.program == "diff"
    content = "".join(command.read(path, deep=deep) for path in files or ["-"])
    if command.program == "sort":
        command.write(options.value("-o --output"))
    elif command.program in ("uniq", "xxd") and len(files) == 2 and not files[0].isdigit():
        command.write(files[1])
    keeps_lines = command.program in ("cat", "tac", "head", "tail", "sort", "uniq", "shuf")
    return content if keeps_lines and not options.has("-c") else None


@program("grep egrep fgrep zgrep rg ag ack")
def _grep(command: Command) -> str | None:
    is_rg = command.program == "rg"  # its `-L` follows links
    options = command.options(f"{_GREP_VALUES} {_RG_VALUES}" if is_rg else _GREP_VALUES)
    paths = options.operands[0 if options.has("-e -f --regexp --file --files") else 1 :]
    deep = options.has("-r -R --recursive") or "grep" not in command.program
    if options.has("-l --files-with-matches") or (options.has("-L") and not is_rg):
        below = (os.path.join(p, NAME) if command.is_folder(p) else p for p in paths or ["."])
        return "".join(f"{path}\n" for path in below)
    if options.has("-q -c --quiet --count"):
        return NAME
    for path in [*options.values("-f"), *(paths or ["."] * (deep and command.stdin is None))]:
        command.read(path, deep=deep)
    for name in options.values("-g --glob --iglob --include"):
        if not name.startswith("!") and name.strip("*"):
            command.touch("mention", name.replace("*", ""))
    return None if paths or options.has("-o --only-matching") else command.stdin


@program("sed gsed awk gawk mawk jq yq")
def _filter(command: Command) -> None:
    """The first operand is a program in their own language, unless a flag has given one."""
    is_sed, is_awk = command.program.endswith("sed"), command.program.endswith("awk")
    words = [re.sub(r"^(-[a-zA-Z]*?i).*", r"\1", w) if is_sed else w for w in command.arguments]
    command.words[1:] = _without_extras(command.program, words)
    options = command.options("-e -f --expression --file" if is_sed else "-f -F -v" * is_awk)
    in_place = options.has("-i --in-place --inplace")
    skipped = (not options.values("-e -f --expression --file")) + (is_awk and in_place)
    source = "".join(options.operands[:skipped]) if is_awk else ""
    for line in re.findall(r'\bsystem\("([^"]*)"\)', source):
        command.script(line)
    for path in re.findall(r'\bprintf?\b[^;{}"]{0,200}>\s*"([^"]*)"', source):
        command.write(path)
    for path in options.operands[skipped:]:
        if in_place:
            command.write(path)
        elif is_sed or is_awk:
            command.read(path)
        else:
            command.mention(path)


def _without_extras(name: str, words: list[str]) -> list[str]:
    """Those that would be taken for the program: BSD's `-i ''`, `--arg NAME VALUE`, `yq eval`."""
    kept: list[str] = []
    rest = iter(words[name == "yq" and words[:1] in (["e"], ["eval"], ["ea"], ["eval-all"]) :])
    for word in rest:
        is_suffix = name == "sed" and kept[-1:] == ["-i"] and re.fullmatch(r"\.\w+", word)
        if word in ("--arg", "--argjson"):
            next(rest, ""), next(rest, "")
        elif word and not is_suffix:
            kept.append(word)
    return kept


@program("find")
def _find(command: Command) -> str:
    words = [word for word in command.arguments if word not in ("-H", "-L", "-P")]
    starts = list(takewhile(lambda word: word[:1] not in ("-", "(", "!"), words))
    tests, runs = list[str](), list[list[str]]()
    rest = iter(words[len(starts) :])
    for word in rest:
        if word in _FIND_RUNS:
            runs.append(list(takewhile(lambda each: each not in (";", "+"), rest)))
        elif word.startswith(("-fprint", "-fls")):
            command.write(next(rest, ""))
        else:
            tests.append(word)
    found = [os.path.join(start, name) for start in starts or ["."] for name in _names(tests)]
    hidden = [os.path.join(os.path.dirname(path), ".*", os.path.basename(path)) for path in found]
    if "-maxdepth" not in tests:  # an agent's settings lie one folder down
        found += [p for p in hidden if not p.endswith("*") and matches_on_disk(command.path(p))]
    for path in found:
        if "-delete" in tests:
            command.touch("delete", path, deep=True)
        for run in runs:
            command.run([word.replace("{}", path) for word in run])
    return UNKNOWN if runs or "-printf" in tests else "".join(f"{path}\n" for path in found)


def _names(tests: list[str]) -> list[str]:
    """Globs for what `find` would find. The files that we look after are near the top."""
    triples = zip(["", *tests], tests, tests[1:], strict=False)
    named = [
        os.path.basename(value) if "name" in test or not value.endswith("*") else NAME
        for before, test, value in triples
        if re.fullmatch("-i?(name|path|wholename)", test) and before not in ("!", "-not")
    ]
    is_narrow = {"-empty", "-regex", "-newer", "-mtime", "-mmin", "-size", "-xtype"} & {*tests}
    return named or [NAME if is_narrow else "*"]


@program("fd fdfind")
def _fd(command: Command) -> str:
    words = command.arguments
    runs_at = next((n for n, w in enumerate(words) if re.match("-[xX]$|--exec", w)), len(words))
    command.words[1:] = words[:runs_at]
    options = command.options("-e -t -E -d --search-path")
    starts = options.operands[1:] + options.values("--search-path")
    found = [os.path.join(start, NAME) for start in starts or ["."]]
    for path in found if words[runs_at + 1 :] else ():
        command.run([*words[runs_at + 1 :], path])
    return "".join(f"{path}\n" for path in found)


def is_download(content: str) -> bool:
    """Whether it is one as a whole, and not a script of the agent's that quotes one."""
    return any(line.strip() and not line.strip(f" {DOWNLOADED}") for line in content.split("\n"))
