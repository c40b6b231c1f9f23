"""What a shell remembers from one command to the next."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from plugward.plugins.coding._acts import NAME, UNKNOWN

MAX_SCOPES = 16
BREAK = "\ue003"
"""Where one word ends and the next begins, even in quotes: between the items of `"$@"`."""

_NUMBERS = frozenset(("$", "?", "!", "#", "RANDOM", "BASHPID", "PPID", "SECONDS", "UID", "LINENO"))


class Scope(Struct, frozen=True):
    """After a branch there are several of these, and each later command is judged in all."""

    cwd: str
    variables: dict[str, str]
    exported: frozenset[str]
    pushed: tuple[str, ...] = ()

    def get(self, name: str) -> str:
        return self.variables.get(name, NAME if name in _NUMBERS else UNKNOWN)

    def having(self, values: Mapping[str, str], *, export: bool = False) -> Self:
        exported = self.exported.union(values) if export else self.exported
        return replace(self, variables={**self.variables, **values}, exported=exported)

    def moved(self, cwd: str) -> Self:
        return replace(self.having({"OLDPWD": self.cwd, "PWD": cwd}), cwd=cwd)

    def given(self, arguments: Sequence[str]) -> Self:
        padded = [*arguments, *[""] * 9][:9]
        numbered = {str(number): word for number, word in enumerate(padded, 1)}
        return self.having(numbered | {"@": BREAK.join(arguments), "*": " ".join(arguments)})

    def for_a_child(self) -> Self:
        kept = {name: self.get(name) for name in self.exported}
        return replace(self, variables=kept | {"PWD": self.cwd, "IFS": " \t\n"}, pushed=())


class Result(Struct):
    """The scopes in which a command may end, and what it prints."""

    succeeded: list[Scope]
    failed: list[Scope]
    output: str = ""

    @property
    def scopes(self) -> list[Scope]:
        return distinct([*self.succeeded, *self.failed])


def distinct(scopes: Iterable[Scope]) -> list[Scope]:
    """Without repeats. Too many become one, in which all that they differ in is unknown."""
    kept: list[Scope] = []
    for scope in scopes:
        if scope not in kept:
            kept.append(scope)
    if len(kept) <= MAX_SCOPES:
        return kept
    names = {name for scope in kept for name in scope.variables}
    variables = {name: _agreed(scope.get(name) for scope in kept) for name in names}
    return [Scope(_agreed(scope.cwd for scope in kept), variables, kept[0].exported)]


def _agreed(values: Iterable[str]) -> str:
    first, *others = set(values)
    return UNKNOWN if others else first
