"""A command's flags and operands, read as most programs read them."""

from collections.abc import Sequence


class Options:
    """`takes` lists the flags that take a value, with spaces between them.

    With `until_operand`, all from the first operand on is left as it is, for another program.
    """

    def __init__(self, words: Sequence[str], takes: str = "", *, until_operand: bool = False):
        self.flags: list[tuple[str, str | None]] = []
        self.operands: list[str] = []
        with_value, rest = takes.split(), iter(words)
        self._whole = with_value
        for word in rest:
            if word == "--":
                self.operands += rest
            elif word == "-" or not word.startswith("-"):
                self.operands += [word, *rest] if until_operand else [word]
            elif word.startswith("--") or word in with_value:
                name, equals, value = word.partition("=")
                follows = next(rest, "") if name in with_value and not equals else None
                self.flags.append((name, value if equals else follows))
            else:
                for end, letter in enumerate(word[1:], 2):
                    if f"-{letter}" in with_value:
                        self.flags.append((f"-{letter}", word[end:] or next(rest, "")))
                        break
                    self.flags.append((f"-{letter}", None))

    def has(self, spellings: str) -> bool:
        return any(self._is_one_of(name, spellings) for name, _ in self.flags)

    def values(self, spellings: str) -> list[str]:
        given = (value for name, value in self.flags if self._is_one_of(name, spellings))
        return [value for value in given if value is not None]

    def value(self, spellings: str, default: str = "") -> str:
        return [default, *self.values(spellings)][-1]

    def _is_one_of(self, name: str, spellings: str) -> bool:
        """A long flag may be cut short, as in `--recur`, unless that is another's whole name."""
        is_cut = name.startswith("--") and name not in self._whole
        return any(name == each or (is_cut and each.startswith(name)) for each in spellings.split())
