"""Reading a TOML file as people save it, with errors that name the cause."""

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from plugward.sdk import ConfigError, UsageError
from plugward.sdk.text import decode

MAX_BYTES = 2**20


def read_toml(path: Path, what: str = "config file") -> dict[str, Any]:
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the {what} {path}: {error.strerror}") from None
    if data.startswith(b"SQLite format 3"):
        raise ConfigError(f"{path} is a store, not a {what}")
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} is over the limit of {MAX_BYTES:,} bytes")
    try:
        return tomllib.loads(text := decode(data, str(path)))
    except UsageError as error:
        raise ConfigError(str(error)) from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: {error}{_cause(text, str(error))}") from None


def _cause(text: str, error: str) -> str:
    """Name what pasting tends to leave behind. The line is not quoted: it may hold a password."""
    if not (place := re.search(r"at line (\d+), column (\d+)", error)):
        return ""
    line = text.split("\n")[int(place[1]) - 1]
    found = line[int(place[2]) - 1 :][:1]
    if not found.isascii():
        name = unicodedata.name(found, f"U+{ord(found):04X}").lower()
        return f"; found a {name}, so type it again with plain quotes and spaces"
    if line.lstrip().startswith("```"):
        return "; remove the Markdown fence"
    if "hex value" in error or "Unescaped" in error:
        return "; put text with backslashes, such as a Windows path, in 'single quotes'"
    if error.startswith("Invalid value") and found.isalpha():
        return '; text needs "quotes", and true and false are in lower case'
    return ""
