"""`${NAME}` in a config file."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from plugward.sdk import UsageError

_REFERENCE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")
_SHORTEST_HIDDEN = 4  # a shorter value would match by chance all over
_REMARKS = ("title", "description", "default", "examples")


def expanded(value: Any, environment: Mapping[str, str], used: dict[str, str]) -> Any:
    """With each reference replaced, and noted in `used`. `$${NAME}` gives `${NAME}` itself."""

    def look_up(found: re.Match[str]) -> str:
        if found[1]:
            return found[0][1:]
        if not (text := environment.get(found[2])):
            raise UsageError(f"the environment variable {found[2]} is not set, or is empty")
        return used.setdefault(found[2], text)

    return with_each_text(value, partial(_REFERENCE.sub, look_up))


def with_each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: with_each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def with_each_remark(schema: Any, change: Callable[[str], str]) -> Any:
    """Change only what a JSON schema says about values, and not which ones it accepts."""
    if isinstance(schema, list):
        return [with_each_remark(item, change) for item in schema]
    if not isinstance(schema, dict):
        return schema
    changed = {}
    for key, value in schema.items():
        if key in _REMARKS:
            changed[key] = with_each_text(value, change)
        elif key in ("properties", "$defs") and isinstance(value, dict):  # a param may be `title`
            changed[key] = {name: with_each_remark(each, change) for name, each in value.items()}
        else:
            changed[key] = with_each_remark(value, change)
    return changed


def references(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield from (found[2] for found in _REFERENCE.finditer(value))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references(item)


def concealed(text: str, variables: Mapping[str, str]) -> str:
    """With each variable's name in place of its value, even in other case or quoted."""
    for name, value in sorted(variables.items(), key=lambda item: -len(item[1])):
        if len(value) >= _SHORTEST_HIDDEN:
            for spelling in {value, value.lower(), repr(value)[1:-1]}:
                text = text.replace(spelling, f"${{{name}}}")
    return text
