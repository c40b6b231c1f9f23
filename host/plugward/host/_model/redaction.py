"""Keeping secrets and bulk out of records and logs."""

import json
import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any
from urllib.parse import quote, quote_plus

import msgspec
from msgspec import Raw

from plugward.host._base.config import RecordOptions
from plugward.host._base.values import Json, well_formed
from plugward.host._base.variables import concealed
from plugward.host._model.records import Change, Step
from plugward.sdk.text import SECRET_NAMES, Secrets

REDACTED = "[redacted]"
CUT = "[cut]"

_MAX_TRACEBACK = 8000
_MAX_LINE = 1000
_RELOADS_REMEMBERED = 8
_MAX_KNOWN = 2000  # spellings of secrets to look for, in one record
_SHORTEST_KNOWN = 4  # a shorter secret would match by chance all over
_MARGIN = 512  # kept beyond a cut while masking, so that a secret that straddles it is still seen
_MAX_SEARCHED = 20_000  # nodes of a value that are searched for secrets that may recur
_LONGEST_SEARCHED = 8192  # and characters of each string
_MOST_SEARCHED = 2**17  # and of all its strings together
_PLAIN = re.compile(r"[A-Za-z0-9_.~-]+")  # spelt alike however it is quoted
_WORD = re.compile(r"[^\s;,=]{8,}")  # the token of `Bearer ...`, one cookie, one line of a key

_is_large, _text = attrgetter("large"), attrgetter("text")


class Redactor:
    def __init__(self, options: RecordOptions) -> None:
        self.secrets = Secrets((*SECRET_NAMES, *options.redact_keys), options.redact_patterns)
        self.max_bytes = options.max_value_bytes
        self._spared = frozenset(options.unredacted_keys)
        self._variables: list[Mapping[str, str]] = []

    def conceal(self, variables: Mapping[str, str]) -> None:
        if variables and variables not in self._variables:
            self._variables = [variables, *self._variables[:_RELOADS_REMEMBERED]]

    def without_variables(self, text: str) -> str:
        """A plugin may quote its settings, with what they took from the environment."""
        for variables in self._variables:
            text = concealed(text, variables)
        return text

    def added_variables(self, before: Json, after: Json) -> list[Json]:
        """The variables' values that a hook wrote into params, marked as secret."""
        added = [
            value
            for variables in self._variables
            for value in variables.values()
            if (json := msgspec.json.encode(value)[1:-1]) in bytes(after.text)
            and json not in bytes(before.text)
        ]
        return [Json(msgspec.json.encode({"secret": added}))] if added else []

    def is_secret(self, key: object, value: object) -> bool:
        return (
            isinstance(key, str)
            and not isinstance(value, bool | None)
            and key not in self._spared
            and self.secrets.is_secret_name(key)
        )

    def entries(self, parent: dict[str, Any]) -> Iterator[tuple[str, Any, bool]]:
        """Each key and value, and whether it is secret, as in `{"name": "Cookie", "value": x}`."""
        for key, item in parent.items():
            names: list[object] = [key]
            if key in ("value", "Value"):
                names += (parent.get(label) for label in ("name", "key", "Name", "Key"))
            yield key, item, any(self.is_secret(name, item) for name in names)

    def items(self, parent: list[Any]) -> Iterator[tuple[Any, bool]]:
        """Each item, and whether it is secret, as in `["Cookie", x]` and `[..., "--token", x]`."""
        before = None
        for item in parent:
            is_name = isinstance(before, str) and (len(parent) == 2 or before.startswith("--"))
            yield item, is_name and self.is_secret(before, item)
            before = item

    def scrubber(self, values: Sequence[Json]) -> "Scrubber":
        return Scrubber(self, values)

    def traceback(self, error: BaseException) -> str:
        return self.scrubber(()).traceback(error)


def labelled(change: Change) -> Json:
    """An effect's value for a `Scrubber`, under its namespace, which may mark it as secret."""
    return Json(msgspec.json.encode({change.namespace: Raw(change.value)}))


class Scrubber:
    """Cleans one record. A secret found in its JSON `values` is also removed wherever it recurs."""

    def __init__(self, redactor: Redactor, values: Sequence[Json]) -> None:
        self._redactor = redactor
        self._clean = not any(map(_is_large, values)) and not redactor.secrets.may_occur_in(
            b"".join(map(_text, values)).decode()
        )
        self._known: list[str] = []
        """Longest first, so that no part of a secret is left behind by a shorter one."""
        self._overwhelmed = False
        self._nodes_left = 0
        self.redacted = self.cut = False
        if not self._clean:
            self._learn(values)

    def value(self, json: Json) -> Any:
        """One of the `values`, ready to be encoded into the record."""
        limit = self._nodes_left = self._redactor.max_bytes  # no more nodes than that can fit
        if len(json.text) <= limit:
            return Raw(json.text) if self._clean else self._copy(json.shared(), limit, limit)
        self.cut = True
        shortened = self._copy(json.shared(), limit // 8, 32)
        if len(data := msgspec.json.encode(shortened)) <= limit:
            return shortened
        return {CUT: data[: limit // 2].decode(errors="ignore")}

    def attrs(self, json: Json) -> Any:
        """A call's attrs, whole, and without only the secrets that they show themselves.

        A model could otherwise hide its tenant from an erasure, by sending that name as a password.
        """
        if self._clean:
            return Raw(json.text)
        alone = Scrubber(self._redactor, [json])
        size = alone._nodes_left = len(json.text)
        copy = alone._copy(json.shared(), size, size)
        self.redacted |= alone.redacted
        return copy

    def text(self, text: str, limit: int | None = None) -> str:
        """For a reason or an error, which may quote the config."""
        return self._data(self._redactor.without_variables(text), limit)

    def _data(self, text: str, limit: int | None = None) -> str:
        """Mask `text`, and then cut it: half a secret would no longer be recognised.

        A variable's value stays, since grants, replays and erasures compare what a call held.
        """
        if limit is None or len(text) <= limit:
            return well_formed(self._mask(text))
        margin = max(_MARGIN, len(self._known[0]) if self._known else 0)
        masked = self._mask(text[: limit + margin])
        if len(text) > limit + margin:
            masked = masked[:-margin]  # masking may have pulled a torn secret forward
        return well_formed(masked[:limit]) + CUT

    def traceback(self, error: BaseException) -> str:
        text = self.text("".join(traceback.format_exception(error)))
        # Line by line first, so that one long message does not push out the frames.
        text = "\n".join(
            line if len(line) <= _MAX_LINE else line[:_MAX_LINE] + CUT for line in text.split("\n")
        )
        half = _MAX_TRACEBACK // 2
        return text if len(text) <= _MAX_TRACEBACK else f"{text[:half]}\n{CUT}\n{text[-half:]}"

    def step(self, step: Step) -> None:
        if step.reason:
            step.reason = self.text(step.reason)
        if step.effects:
            step.effects = tuple(map(self.change, step.effects))
        if step.memo is not None:
            step.memo = self.value(Json(step.memo))

    def _mask(self, text: str) -> str:
        if self._overwhelmed:
            return text and REDACTED
        for secret in self._known:
            text = text.replace(secret, REDACTED)
        secrets = self._redactor.secrets
        return secrets.mask(text) if secrets.may_occur_in(text) else text

    def change(self, change: Change) -> Change:
        if self._is_kept_whole(change):
            return change
        before, self.redacted, self.cut = (self.redacted, self.cut), False, False
        value = None if change.unset else self.value(Json(change.value))
        if not self._clean and self._redactor.is_secret(change.namespace, value):
            value = REDACTED
        key = change.key and self._data(change.key)
        partial = self.redacted or self.cut or value is REDACTED or key != change.key
        self.redacted, self.cut = self.redacted or before[0], self.cut or before[1]
        replaces = None if partial or change.unset else change.replaces  # it may be of a secret
        return msgspec.structs.replace(
            change, value=value, key=key, partial=partial, replaces=replaces
        )

    def _is_kept_whole(self, change: Change) -> bool:
        if not self._clean or change.key or change.unset:
            return False
        return isinstance(change.value, Raw) and len(change.value) <= self._redactor.max_bytes

    def _copy(self, value: Any, longest: int, most: int, *, secret: bool = False) -> Any:
        self._nodes_left -= 1
        if self._nodes_left < 0:
            return CUT
        if secret or (type(value) in (int, float) and str(value) in self._known):
            self.redacted = True
            return REDACTED
        if isinstance(value, str):
            masked = self._data(value, longest)
            self.redacted |= REDACTED in masked and not value.startswith(masked.removesuffix(CUT))
            return masked
        if isinstance(value, list):
            items = islice(self._redactor.items(value), most)
            rest = [CUT] if len(value) > most else []
            return [self._copy(item, longest, most, secret=hide) for item, hide in items] + rest
        if not isinstance(value, dict):
            return value
        copy = {
            self._copy(key, longest, most): self._copy(item, longest, most, secret=hide)
            for key, item, hide in islice(self._redactor.entries(value), most)
        }
        return copy | ({CUT: len(value) - most} if len(value) > most else {})

    def _learn(self, values: Sequence[Json]) -> None:
        found: set[str] = set()
        for value in values:
            for secret in self._secrets_in(value.shared()):
                if len(secret) >= _SHORTEST_KNOWN:
                    words = (word[0] for word in islice(_WORD.finditer(secret), _MAX_KNOWN))
                    found.update(*map(_spellings, {secret, *words}))
                if len(found) > _MAX_KNOWN:
                    self._overwhelmed = True  # too many to look for, so no text can be trusted
                    return
        self._known = sorted(found, key=len, reverse=True)

    def _secrets_in(self, root: object) -> Iterator[str]:
        """Shallow ones first, so that a bulky value cannot use up the search."""
        redactor, nodes = self._redactor, [(root, False)]
        characters = _MOST_SEARCHED
        for value, secret in nodes:  # which grows as we go
            room = _MAX_SEARCHED - len(nodes)
            if isinstance(value, dict):
                entries = islice(redactor.entries(value), room)
                nodes += ((item, secret or named) for _, item, named in entries)
            elif isinstance(value, list):
                items = islice(redactor.items(value), room)
                nodes += ((item, secret or named) for item, named in items)
            elif secret and not isinstance(value, bool | None):
                yield str(value)
            elif isinstance(value, str) and len(value) > 2 * _SHORTEST_KNOWN and characters > 0:
                characters -= len(text := value[:_LONGEST_SEARCHED])
                yield from self._embedded(text)

    def _embedded(self, text: str) -> list[str]:
        """Secrets inside a text, such as a URL's password, which an error may quote alone."""
        found: list[str] = []

        def note(secret: str) -> str:
            found.append(secret)
            return " "

        if self._redactor.secrets.may_occur_in(text):
            self._redactor.secrets.mask(text, note)
        return found


def _spellings(secret: str) -> set[str]:
    """The ways in which a traceback or a reason is likely to quote a value."""
    if len(secret) > _LONGEST_SEARCHED or _PLAIN.fullmatch(secret):
        return {secret}
    found = {secret, ascii(secret)[1:-1], repr(secret.encode())[2:-1], json.dumps(secret)[1:-1]}
    for _ in range(3):  # as in the `repr` of an error whose message holds a `repr` of JSON
        for text in list(found):
            # Among both kinds of quote, `repr` escapes the single ones.
            found |= {repr(text)[1:-1], repr(f'{text}"')[1:-2]}
            found.add(json.dumps(text, ensure_ascii=False)[1:-1])
    return found | {quote(secret), quote(secret, safe=""), quote_plus(secret)}
