"""Reading a JSON file, and walking it so that every complaint has its path."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from plugward.plugins.channels._errors import ChannelError
from plugward.plugins.channels._inputs import looks_like_token
from plugward.sdk.text import decode, visible

T = TypeVar("T")

MAX_FILE_BYTES = 64 * 2**20

_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}


class InvalidFile(ChannelError):
    code = "invalid_import"


class Node:
    """A value and where it is. No complaint quotes a value, since any of them may be a token."""

    def __init__(self, value: object, file: str, path: str = "$", left_out: bool = False) -> None:
        self.value, self.file, self.path = value, file, path
        self.left_out = left_out
        """Whether the field is missing, and not just null."""

    def __getitem__(self, key: str) -> "Node":
        """A field of an object. One that is missing reads as null."""
        step = f".{key}" if re.fullmatch(r"\w{1,40}", key) else f"[{shown(key)}]"
        fields = self.expect(dict)
        return Node(fields.get(key), self.file, self.path + step, key not in fields)

    @property
    def present(self) -> bool:
        return self.value is not None

    @property
    def place(self) -> str:
        return f"{self.file}: {self.path}"

    def items(self) -> list["Node"]:
        return [Node(v, self.file, f"{self.path}[{i}]") for i, v in enumerate(self.expect(list))]

    def any_items(self) -> list["Node"]:
        """Of a list that may be left out."""
        return [] if self.left_out else self.items()

    def expect(self, kind: type[T]) -> T:
        if not isinstance(self.value, kind):
            self.refuse(f"must be {_KINDS[kind]}")
        return self.value

    def must_be(self, expected: object) -> None:
        # To JavaScript 1.0 is 1, but only to Python is true 1.
        if self.value != expected or isinstance(self.value, bool) != isinstance(expected, bool):
            self.refuse(f"must be {json.dumps(expected)}")

    def may_be(self, expected: object) -> None:
        if not self.left_out:
            self.must_be(expected)

    def flag(self, default: bool) -> bool:
        return default if self.left_out else self.expect(bool)

    def one_of(self, choices: Collection[str], what: str = "") -> str:
        if not isinstance(self.value, str) or self.value not in choices:
            self.refuse(f"must be {what or 'one of: ' + ', '.join(choices)}")
        return self.value

    def refuse(self, problem: str) -> NoReturn:
        raise InvalidFile(f"{self.place} {problem}")


def shown(key: str) -> str:
    """A key from the file, fit for a message."""
    return json.dumps("[redacted]" if looks_like_token(key[:1000]) else key[:60])


def read(path: Path) -> Node:
    name = visible(str(path))
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidFile(f"cannot read {name}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InvalidFile(f"{name} is over the limit of {MAX_FILE_BYTES:,} bytes")
    text = decode(data, name)
    if not text.strip():
        raise InvalidFile(f"{name} is empty")
    try:
        return Node(json.loads(text, object_pairs_hook=_unique), name)
    except json.JSONDecodeError as error:
        problem = f"{name}, line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}"
    except RecursionError:
        problem = f"{name} is nested too deeply"
    except ValueError as error:
        problem = f"{name}: {error}"
    raise InvalidFile(problem)  # out here, so that it is not chained to the file's text


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """To keep the last of two rows with one name would be to lose the other's claim."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {shown(key)} occurs twice in one object")
        fields[key] = value
    return fields
