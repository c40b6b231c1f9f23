"""Programs that make, change, copy and remove files."""

import os
import re
from collections.abc import Sequence

from plugward.plugins.coding._acts import NAME, UNKNOWN
from plugward.plugins.coding._command import Command
from plugward.plugins.coding._options import Options
from plugward.plugins.coding._paths import absolute, is_glob, matches_on_disk
from plugward.plugins.coding._programs.table import program

_RECURSIVE = "-r -R -a --recursive --archive"
_ONLY_LOOKS = re.compile(
    r"\s*($|select\b|pragma \w+_(info|list)\b|\.(tables|schema|dump|mode|head))"
)


@program("rm rmdir unlink shred srm trash trash-put rimraf")
def _remove(command: Command) -> None:
    options = command.options("-n -s --iterations --size" if command.program == "shred" else "")
    deep = options.has(_RECURSIVE) or command.program.startswith(("trash", "rimraf"))
    for path in options.operands:
        command.touch("write" if command.program == "shred" else "delete", path, deep=deep)


@program("touch truncate mkfifo mknod fallocate mkfs mke2fs mkswap wipefs blkdiscard")
def _write_each(command: Command) -> None:
    for path in command.options("-d -t -r -s -l -m --date --reference --size --length").operands:
        command.write(path)


@program("mkdir")
def _mkdir(command: Command) -> None:
    for path in command.options("-m --mode").operands:
        if not command.is_folder(path):
            command.write(path)
            command.trail.folders.add(os.path.normpath(command.path(path)))


@program("tee sponge")
def _tee(command: Command) -> str | None:
    for path in command.options().operands:
        command.write(path, command.stdin or UNKNOWN)
    return command.stdin


@program("chmod chown chgrp chattr chflags setfacl")
def _change_mode(command: Command) -> None:
    options = command.options("-m -x" if command.program == "setfacl" else "")
    is_mode_a_flag = options.has("-r -w -x -i -m --reference")
    for path in options.operands[0 if is_mode_a_flag else 1 :]:
        command.write(path)


@program("vi vim nvim ex ed nano emacs sudoedit dos2unix unix2dos")
def _edit(command: Command) -> None:
    for path in command.options("-c -u --eval").operands:
        if not path.startswith("+"):
            command.read(path)
            command.write(path)


@program("gzip gunzip bzip2 bunzip2 xz unxz zstd")
def _compress(command: Command) -> None:
    options = command.options("-S -T")
    for path in options.operands:
        command.read(path)
        if not options.has("-c -l -t --stdout --list --test"):
            command.write(path)


@program("dd")
def _dd(command: Command) -> None:
    given = dict(word.partition("=")[::2] for word in command.arguments)
    command.write(given.get("of", "-"), command.read(given.get("if", "-")))


@program("cp mv install ditto")
def _copy(command: Command) -> None:
    options = command.options("-t -S -m -o -g --target-directory --suffix --mode --owner --group")
    if command.program == "install" and options.has("-d --directory"):
        return _write_each(command)
    if command.program == "cp" and options.has("-s --symbolic-link"):
        return _link(command)
    moves = command.program == "mv"
    deep = moves or command.program == "ditto" or options.has(_RECURSIVE)
    sources, target = _sources_and_target(options)
    copy(command, sources, target, deep=deep)
    for source in sources if moves else ():
        command.touch("delete", source, deep=True)
    return None


def copy(command: Command, sources: Sequence[str], target: str, *, deep: bool) -> None:
    is_into = len(sources) > 1 or target.endswith("/") or command.is_folder(target)
    for source in sources:
        content = command.read(source, deep=deep)
        for path in _copies(command, source, target) if is_into else [target]:
            command.write(path, content, deep=deep)


def _sources_and_target(options: Options) -> tuple[list[str], str]:
    if folder := options.value("-t --target-directory"):
        return options.operands, folder + "/"
    return options.operands[:-1], "".join(options.operands[-1:])


def _copies(command: Command, source: str, folder: str) -> list[str]:
    path = command.path(source).rstrip("/")
    patterns = [path[:-1] + "*", path + "*"] if path.endswith("/.") else [path]
    found = [match for pattern in patterns for match in matches_on_disk(pattern)]
    names = map(os.path.basename, found or [NAME if is_glob(patterns[0]) else path])
    return [os.path.join(folder, name.replace(UNKNOWN, NAME)) for name in names]


@program("ln link")
def _link(command: Command) -> None:
    options = command.options("-t -S --target-directory --suffix")
    sources, target = _sources_and_target(options)
    if not sources:
        sources, target = [target], "."
    is_symbolic = options.has("-s --symbolic-link")
    is_into = target.endswith("/") or (command.is_folder(target) and not options.has("-n -T -h"))
    for source in sources:
        link = os.path.join(target, os.path.basename(source.rstrip("/"))) if is_into else target
        path = os.path.normpath(command.path(link))
        if is_symbolic:
            command.touch("replace", link, deep=True)
            command.trail.links[path] = absolute(source, os.path.dirname(path))
        else:  # a second name, through which the file can be read and changed unseen
            command.write(link, command.read(source))
            command.write(source)


@program("tar bsdtar")
def _tar(command: Command) -> None:
    first, *rest = command.arguments or [""]
    takes = "-f -C -T -X -I --file --directory --exclude --files-from --strip-components"
    if not first.startswith("-"):  # the old style, in which each letter's value follows in turn
        values = iter(rest)
        pairs = (
            [f"-{c}", next(values, "")] if f"-{c}" in takes.split() else [f"-{c}"] for c in first
        )
        first, *rest = [*(word for pair in pairs for word in pair), *values] or [""]
    options = Options([first, *rest], takes)
    archive, folder = options.value("-f --file", "-"), options.value("-C --directory", ".")
    if options.has("-x --extract --get") and not options.has("-O --to-stdout"):
        for member in options.operands or [NAME]:
            command.write(os.path.join(folder, member))
    elif options.has("-c -r -u --create --append --update"):
        command.write(archive)
        for path in options.operands:
            command.inside(folder).read(path, deep=True)
            if options.has("--remove-files"):
                command.inside(folder).touch("delete", path, deep=True)


@program("zip")
def _zip(command: Command) -> None:
    words = command.arguments
    options = Options(words[: words.index("-x")] if "-x" in words else words, "-P")
    command.write("".join(options.operands[:1]))
    for path in options.operands[1:]:
        command.read(path, deep=True)


@program("unzip")
def _unzip(command: Command) -> None:
    options = command.options("-d -P")
    if not options.has("-l -p -t -v -Z -c"):
        for member in options.operands[1:] if not options.has("-x") else ():
            command.write(os.path.join(options.value("-d", "."), member))
        command.write(os.path.join(options.value("-d", "."), NAME))


@program("patch apply_patch applypatch")
def _patch(command: Command) -> None:
    options = command.options("-d -i -o -p --directory --input --output")
    there = command.inside(options.value("-d --directory"))
    if command.program != "patch":
        follow_patch(there, "\n".join([*command.arguments, command.stdin or ""]))
    elif not options.has("--dry-run"):
        there.write(options.value("-o --output") or "".join(options.operands[:1]) or NAME)
        follow_patch(there, command.stdin or "")


def follow_patch(command: Command, patch: str) -> None:
    for verb, path in patched(patch):
        command.touch("delete" if verb == "Delete File" else "write", path)


def patched(patch: str) -> list[tuple[str, str]]:
    """The files of a unified diff, or of the format of Codex, each with what is done to it."""
    own = re.findall(r"^[^\S\n]*\*\*\* (\w+ File|Move to): *+(.*\S)", patch, re.M)
    return own or [("", path) for path in re.findall(r"^\+\+\+ (?:b/)?([^\t\r\n]+)", patch, re.M)]


@program("sqlite3")
def _sqlite(command: Command) -> None:
    database, *statements = command.options("-cmd -separator -init").operands or [""]
    command.read(database)
    each = re.findall(r"\s*\..*|[^;]+", ";\n".join(statements).lower())  # a `.` takes one line
    only_looks = statements and all(map(_ONLY_LOOKS.match, each))
    if not (only_looks or "-readonly" in command.arguments):
        command.write(re.sub(r"^file:|\?.*", "", database))


@program("crontab")
def _crontab(command: Command) -> None:
    if not command.options("-u").has("-l"):
        command.write("/var/spool/cron")
