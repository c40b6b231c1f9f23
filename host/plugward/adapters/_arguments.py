"""A call's arguments in their two forms: what policies judge, and what the tool is handed."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from plugward._schemas import as_judged, as_sent, unquoted
from plugward.sdk import InvalidValueError

Json = dict[str, Any]

Reader = Callable[[Json], tuple[Json, Json]]
"""From arguments to the values that the tool would get, and to what must be handed to it for that.

It raises `InvalidValueError` if they do not fit the tool.
"""


class Arguments:
    """Without a `reader`, nothing is known about the tool, and both forms are the same."""

    def __init__(self, given: Mapping[str, Any], reader: Reader | None = None) -> None:
        self.given, self._reader = given, reader
        self._first: tuple[Json, Json] | None = None
        self._judged: dict[str, Json] = {}
        self._handed: dict[str, Json | InvalidValueError] = {}

    @property
    def normalize(self) -> Callable[[Json], Json] | None:
        """For `host.check`, which calls it with the given arguments and then with any rewrite."""
        return self._reader and self._normalize

    def for_tool(self, params: Json) -> Json:
        """What to hand over so that the tool gets `params`, which came from `normalize`."""
        handed = self._handed[spelling(params)] if self._reader else params
        if isinstance(handed, InvalidValueError):
            raise handed
        return handed

    def _normalize(self, params: Json) -> Json:
        if (key := spelling(params)) not in self._judged:
            judged, handed = self._read(params)
            self._judged[key], self._handed[spelling(judged)] = judged, handed
        return self._judged[key]

    def _read(self, params: Json) -> tuple[Json, Json | InvalidValueError]:
        read = self._reader or (lambda params: (params, params))
        if self._first is None:
            judged, handed = read(params)
            self._first = params, judged
            return judged, handed
        # What no hook changed is read as it was given, or a validator would apply twice.
        given, before = self._first
        kept = {
            key: given[key]
            for key in params.keys() & before.keys() & given.keys()
            if spelling(params[key]) == spelling(before[key])
        }
        try:
            return read(params | kept)
        except InvalidValueError as unfit:  # a plugin's mistake, which its record should show
            return params, unfit


def by_schema(schema: Json) -> Reader:
    """For a tool in this process that may or may not convert its arguments."""
    return lambda given: (as_judged(given, schema), as_sent(given, schema))


def by_remote_schema(schema: Json) -> Reader:
    """For a server's tool. Its defaults are sent, in case the schema is wrong about them."""

    def read(given: Json) -> tuple[Json, Json]:
        judged, sent = by_schema(schema)(unquoted(given, schema))
        defaults = {key: schema_default(key) for key in judged.keys() - sent.keys()}
        return judged, sent | {key: value for key, value in defaults.items() if value is not None}

    def schema_default(key: str) -> Any:
        return schema.get("properties", {}).get(key, {}).get("default")

    return read


def spelling(value: object) -> str:
    """To Python, `1` and `True` are equal."""
    return json.dumps(value, sort_keys=True, default=repr)
