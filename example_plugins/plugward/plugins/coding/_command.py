"""One command of a line, and the means to note what it would do."""

import codecs
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Protocol

from plugward.plugins.coding._acts import UNKNOWN, Act, Verb
from plugward.plugins.coding._options import Options
from plugward.plugins.coding._paths import absolute, is_glob, is_in_dev, is_within

_STDIN = re.compile(r"/+(dev/stdin|dev/fd/0|proc/[^/]+/fd/0)")
_GNU = ("grm", "gcp", "gmv", "gln", "gdd", "gtar", "gfind", "ggrep", "gxargs", "gchmod")
_ESCAPE = r"\\(x[0-9a-fA-F]{2}|u00[0-9a-fA-F]{2}|[0-3]?[0-7]{1,2}|[abfnrtv\\'\"])"


@dataclass
class Trail:
    """What the line has done so far, none of which is on the disk yet."""

    project: str
    acts: list[Act] = field(default_factory=list)
    contents: dict[str, str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)


class Place(Protocol):
    """A folder and an environment, in which more commands can be followed."""

    cwd: str

    def changed(self, cwd: str, environment: Mapping[str, str]) -> "Place": ...
    def variable(self, name: str) -> str: ...
    def run(self, command: "Command") -> str: ...
    def script(
        self, source: str, arguments: Sequence[str], stdin: str | None, part: str
    ) -> str: ...


@dataclass
class Command:
    """Methods that return text give what would be printed or read."""

    trail: Trail
    place: Place
    words: list[str]
    stdin: str | None
    part: str
    pipeline: str

    @property
    def program(self) -> str:
        return program_of(self.words[0])

    @property
    def arguments(self) -> list[str]:
        return self.words[1:]

    def options(self, takes: str = "", *, until_operand: bool = False) -> Options:
        return Options(self.arguments, takes, until_operand=until_operand)

    def path(self, word: str) -> str:
        path = absolute(word, self.place.cwd)
        for link, target in reversed(self.trail.links.items()):
            if is_within(plain := os.path.normpath(path), link):
                path = target + plain.removeprefix(link)
        return path

    def is_folder(self, word: str) -> bool:
        path = os.path.normpath(self.path(word))
        return os.path.isdir(path) or any(is_within(made, path) for made in self.trail.folders)

    def act(self, verb: Verb, target: str = "") -> None:
        self.trail.acts.append(Act(verb, self.pipeline, target))

    def touch(self, verb: Verb, word: str, *, deep: bool = False) -> None:
        if word:
            self.trail.acts.append(Act(verb, self.part, self.path(word), deep))

    def mention(self, word: str) -> None:
        if not re.search(r"\s|://", word):
            self.touch("mention", word)

    def content(self, word: str) -> str:
        """We know a file's text only if this line wrote it, or if it was downloaded."""
        path, contents = os.path.normpath(self.path(word)), self.trail.contents
        if word == "-" or _STDIN.fullmatch(path):
            return self.stdin or UNKNOWN
        alike = (contents[each] for each in contents if is_glob(word) and fnmatchcase(each, path))
        return contents.get(path) or next(alike, UNKNOWN)

    def read(self, word: str, *, deep: bool = False) -> str:
        self.touch("read", word, deep=deep)
        return self.content(word)

    def write(self, word: str, content: str = UNKNOWN, *, deep: bool = False) -> None:
        if word == "-" or not word:
            return
        self.touch("write", word, deep=deep)
        path, contents = os.path.normpath(self.path(word)), self.trail.contents
        if content != UNKNOWN and not is_in_dev(path):  # it may be appended, so keep both
            contents[path] = f"{contents[path]}\n{content}" if path in contents else content

    def inside(self, folder: str = "", environment: Mapping[str, str] = {}) -> "Command":
        cwd = self.path(folder) if folder else self.place.cwd
        return replace(self, place=self.place.changed(cwd, environment))

    def run(self, words: Sequence[str]) -> str:
        """Follow a command that this one starts."""
        return self.place.run(replace(self, words=list(words))) if words else UNKNOWN

    def script(self, source: str, arguments: Sequence[str] = ()) -> str:
        """Follow a line that this command hands to a new shell. `arguments` start at `$0`."""
        stdin = None if source == self.stdin else self.stdin
        return self.place.script(source, arguments, stdin, self.pipeline)


def program_of(word: str) -> str:
    """Without the version in `npx rimraf@5`, or the `g` that GNU's tools have on macOS."""
    name = re.sub(r"(?<=.)@.*", "", os.path.basename(word).lower().removesuffix(".exe"))
    return name[1:] if name in _GNU else name


def unescaped(source: str) -> str:
    """What `$'...'` and `printf` make of backslashes. A zero byte ends an item, as a line does."""
    decoded = re.sub(_ESCAPE, lambda found: codecs.decode(found[0], "unicode_escape"), source)
    return decoded.replace("\0", "\n")
