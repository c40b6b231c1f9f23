"""`K=V` and `K:=JSON`, as `--attr` and `--set` take them."""

import json
from collections.abc import Iterable
from typing import Any

from plugward.sdk import UsageError


def attrs_of(words: Iterable[str]) -> dict[str, Any]:
    attrs = {}
    for word in words:
        name, equals, text = word.partition("=")
        name, is_json = name.removesuffix(":").strip(), name.endswith(":")
        if not (name and equals):
            raise UsageError("write it as K=V, such as tenant=acme")
        if name in attrs:
            raise UsageError(f"{name} is given twice")
        attrs[name] = json_of(text) if is_json else text
    return attrs


def json_of(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        example = "quote it for the shell, as in '{\"amount\": 3}'"
        raise UsageError(f"not valid JSON ({error}); {example}") from None
