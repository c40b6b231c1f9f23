"""A call's arguments in their two forms: what policies judge, and what the tool is handed."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from plugward._schemas import as_judged, as_sent, unquoted
from plugward.host import Decision
from plugward.sdk import InvalidValueError

Json = dict[str, Any]

Reader = Callable[[Json], tuple[Json, Json]]
"""From arguments to the values that the tool would get, and to what must be handed to it for that.

It raises `InvalidValueError` if they do not fit the tool.
"""


class Arguments:
    """Without a `reader`, nothing is known about the tool, and both forms are the same."""

    for_tool: Json
    """What to hand over, once the call is allowed."""

    def __init__(self, given: Mapping[str, Any], reader: Reader | None = None) -> None:
        self.given = given
        self.normalize = reader and partial(self._normalize, reader)
        """For `host.check`, which calls it with the given arguments and then with any rewrite."""
        self._first: tuple[Json, Json] | None = None
        self._judged: dict[str, Json] = {}
        self._handed: dict[str, Json | InvalidValueError] = {}

    def accept(self, allowed: Decision) -> None:
        """Set `for_tool`, so that the tool gets the decision's params. A rewrite may not fit."""
        if self.normalize is None:
            self.for_tool = allowed.params
            return
        # Only a rewrite leaves a choice, and to spell out large params holds the event loop.
        keys = list(self._handed)
        handed = self._handed[keys[0] if len(keys) == 1 else spelling(allowed.params)]
        if isinstance(handed, InvalidValueError):
            raise handed
        self.for_tool = handed

    def _normalize(self, read: Reader, params: Json) -> Json:
        if (key := spelling(params)) not in self._judged:
            judged, handed = self._read(read, params)
            self._judged[key], self._handed[spelling(judged)] = judged, handed
        return self._judged[key]

    def _read(self, read: Reader, params: Json) -> tuple[Json, Json | InvalidValueError]:
        if self._first is None:
            judged, handed = read(params)
            self._first = params, judged
            return judged, handed
        # What no hook changed is read as it was given, or left out again if it was. Otherwise a
        # validator would apply twice, and to defaults.
        given, before = self._first
        same = {
            k for k in params.keys() & before.keys() if spelling(params[k]) == spelling(before[k])
        }
        kept = {key: value for key, value in given.items() if key in same or key not in before}
        try:
            return read(kept | {key: value for key, value in params.items() if key not in same})
        except InvalidValueError as unfit:  # a plugin's mistake, which its record should show
            return params, unfit


def by_schema(schema: Json) -> Reader:
    """For a tool that may or may not convert its arguments. It fills in its own defaults."""
    return lambda given: (as_judged(given, schema), as_sent(given, schema))


def by_remote_schema(schema: Json) -> Reader:
    """For the tool of an MCP server."""
    return lambda given: by_schema(schema)(unquoted(given, schema))


def spelling(value: object) -> str:
    """To Python, `1` and `True` are equal."""
    return json.dumps(value, sort_keys=True, default=repr)
