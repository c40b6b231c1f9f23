"""Whether a command is the one that a rule names, however it is spelt."""

import os
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import pairwise

from plugward.plugins.coding._command import program_of
from plugward.plugins.coding._options import Options
from plugward.plugins.coding._settings import Rule
from plugward.sdk import ConfigError

# Flags that mean the same. For any other, a rule can say so itself: `-a|--all`.
_SAME = ("-f --force", "-r -R --recursive", "-y --yes --assume-yes", "-g --global", "-a --all")
_SAME_FOR = {
    "git": ("-f --force --force-with-lease", "-d --delete", "-A --all", "-u --set-upstream"),
    "git commit": ("-n --no-verify", "-a --all"),
    "docker": ("-v --volume --volumes",),
    "kubectl": ("-n --namespace", "-A --all-namespaces", "-f --filename"),
}


class CommandPattern:
    def __init__(self, rule: Rule) -> None:
        try:
            first, *words = shlex.split(rule.command)
        except ValueError as error:
            raise ConfigError(f"the rule {rule.command!r} cannot be read: {error}") from None
        if signs := {"|", "&&", "||", ";", ">", "<"} & {*words}:
            raise ConfigError(f"the rule {rule.command!r} holds {signs.pop()}; name one command")
        self.rule, self._program = rule, program_of(first)
        self._operands = [word for word in words if not word.startswith("-")]
        names = " ".join([self._program, *self._operands[:1]]), self._program
        groups = [*(group for name in names for group in _SAME_FOR.get(name, ())), *_SAME]
        self._flags = [
            next((group for group in groups if flag in group.split()), flag.replace("|", " "))
            for word in words
            if word.startswith("-")
            for flag in _flags_in(word)
        ]

    def matches(self, words: Sequence[str]) -> bool:
        program, *arguments = words
        if not _is(program, self._program):
            return False
        options = Options(arguments)
        has_flags = all(_has(options, arguments, spellings) for spellings in self._flags)
        return has_flags and self._has_operands(arguments)

    def _has_operands(self, arguments: list[str]) -> bool:
        """The first is the subcommand. Only flags, and what may be their values, come before it."""
        if not self._operands:
            return True
        for at, word in enumerate(arguments):
            if _is(word, self._operands[0]):
                later = iter(arguments[at + 1 :])
                return all(any(_is(w, wanted) for w in later) for wanted in self._operands[1:])
            is_value = at > 0 and arguments[at - 1].startswith("-") and "=" not in arguments[at - 1]
            if not (word.startswith(("-", "+")) or is_value or self._program == "rm"):
                break
        return False


def _flags_in(word: str) -> list[str]:
    """`-rf` is two flags. A longer word with one dash, such as `-delete`, is one."""
    is_cluster = word[1:].isalpha() and len(word) <= 4
    return [f"-{letter}" for letter in word[1:]] if is_cluster else [word]


def _has(options: Options, arguments: list[str], spellings: str) -> bool:
    pairs = [*arguments, *map("=".join, pairwise(arguments))]
    is_written = any(fnmatchcase(word, each) for each in spellings.split() for word in pairs)
    return is_written or ("=" not in spellings and options.has(spellings))


def _is(word: str, pattern: str) -> bool:
    spellings = word, os.path.normpath(word or ".")
    return any(fnmatchcase(each, one) for each in spellings for one in pattern.split("|"))
