"""Changing one member of a JSON file, and leaving its layout and comments as they are."""

import json
import re
from typing import Any

from plugward.sdk import UsageError

_STRING = r'"(?:[^"\\]|\\.)*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/", re.S)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")
_KEY = re.compile(rf"[\s,]*({_STRING})\s*:\s*")


def read(text: str) -> dict[str, Any]:
    try:
        value = json.loads(_plain(text)) if text.strip() else {}
    except (ValueError, RecursionError) as error:
        raise UsageError(f"it is not valid JSON ({error})") from None
    if not isinstance(value, dict):
        raise UsageError("it does not hold a JSON object")
    return value


def with_member(text: str, name: str, value: object) -> str:
    """`text` must be one that `read` takes. An empty `value` removes the member."""
    text = text if text.strip() else "{}\n"
    plain = _plain(text)
    indent = (re.search(r"^([ \t]+)\S", plain, re.M) or ["", "  "])[1]
    written = json.dumps(value, indent=indent, ensure_ascii=False).replace("\n", "\n" + indent)
    at, spans = plain.index("{") + 1, []
    opening = at
    while key := _KEY.match(plain, at):
        at = json.JSONDecoder().raw_decode(plain, key.end())[1]
        spans += [(key.start(1), key.end(), at)] * (json.loads(key[1]) == name)
    if not spans:  # at the top, where no comment can be parted from its line
        end = "," if at > opening else "" if "\n" in text[opening : plain.rindex("}")] else "\n"
        return f'{text[:opening]}\n{indent}"{name}": {written}{end}{text[opening:]}'
    start, middle, end_at = spans[-1]
    if _blanked(_COMMENT, text[start:end_at]) != text[start:end_at]:
        raise UsageError(f'it has comments inside "{name}", which would be lost; move them out')
    if value:
        return text[:middle] + written + text[end_at:]
    if comma := re.compile(r"\s*,").match(plain, end_at):
        return text[:start].rstrip() + text[end_at : comma.end() - 1] + text[comma.end() :]
    before = plain.rfind(",", opening, start)
    head = text[:start] if before < 0 else text[:before] + text[before + 1 : start]
    return head.rstrip() + text[end_at:]


def _plain(text: str) -> str:
    """With spaces for what strict JSON lacks, so that every position stays the same."""
    return _blanked(_LAST_COMMA, _blanked(_COMMENT, text))


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
