"""Keeping secrets and bulk out of records and logs."""

import traceback
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec
from msgspec import Raw

from plugward.host._audit.records import Change, Step
from plugward.host._config import RecordOptions
from plugward.host._values import well_formed
from plugward.sdk.text import SECRET_NAMES, Secrets

REDACTED = "[redacted]"
CUT = "[cut]"

_MAX_TRACEBACK = 8000
_MAX_KNOWN = 1000
_SHORTEST_KNOWN = 4  # a shorter secret would match by chance all over
_MARGIN = 512  # kept beyond a cut while masking, so that a secret that straddles it is still seen


class Redactor:
    def __init__(self, options: RecordOptions) -> None:
        self.secrets = Secrets((*SECRET_NAMES, *options.redact_keys), options.redact_patterns)
        self.max_bytes = options.max_value_bytes
        self._spared = frozenset(options.unredacted_keys)

    def is_secret(self, key: str, value: object) -> bool:
        return (
            not isinstance(value, bool | None)
            and key not in self._spared
            and self.secrets.is_secret_name(key)
        )

    def scrubber(self, values: Sequence[bytes | Raw]) -> "Scrubber":
        return Scrubber(self, values)

    def traceback(self, error: BaseException) -> str:
        return self.scrubber(()).traceback(error)


class Scrubber:
    """Cleans one record. A secret found in its JSON `values` is also removed wherever it recurs."""

    def __init__(self, redactor: Redactor, values: Sequence[bytes | Raw]) -> None:
        self._redactor = redactor
        self._clean = not redactor.secrets.may_occur_in(b"".join(values).decode())
        self._known: list[str] = []
        self.redacted = self.cut = False
        if not self._clean:
            found = (s for value in values for s in self._secrets_in(msgspec.json.decode(value)))
            known = islice((s for s in found if len(s) >= _SHORTEST_KNOWN), _MAX_KNOWN)
            # A traceback or a reason often quotes a value with `repr`.
            spellings = {text for secret in known for text in (secret, repr(secret)[1:-1])}
            self._known = sorted(spellings, key=len, reverse=True)

    def value(self, json: bytes | Raw) -> Any:
        """One of the `values`, ready to be encoded into the record."""
        limit = self._redactor.max_bytes
        if len(json) <= limit:
            return Raw(json) if self._clean else self._copy(msgspec.json.decode(json), limit, limit)
        self.cut = True
        shortened = self._copy(msgspec.json.decode(json), limit // 8, 32)
        if len(data := msgspec.json.encode(shortened)) <= limit:
            return shortened
        return {CUT: data[: limit // 2].decode(errors="ignore")}

    def text(self, text: str) -> str:
        for secret in self._known:
            text = text.replace(secret, REDACTED)
        secrets = self._redactor.secrets
        return secrets.mask(text) if secrets.may_occur_in(text) else text

    def traceback(self, error: BaseException) -> str:
        text = self.text(well_formed("".join(traceback.format_exception(error))))
        half = _MAX_TRACEBACK // 2
        return text if len(text) <= _MAX_TRACEBACK else f"{text[:half]}\n{CUT}\n{text[-half:]}"

    def step(self, step: Step) -> None:
        if step.reason:
            step.reason = self.text(step.reason)
        if step.effects:
            step.effects = tuple(map(self._change, step.effects))

    def _change(self, change: Change) -> Change:
        value = None if change.unset else self.value(change.value)
        if self._redactor.is_secret(change.namespace, value):
            value = REDACTED
        return Change(change.namespace, value, change.key and self.text(change.key), change.unset)

    def _copy(self, value: Any, longest: int, most: int) -> Any:
        if isinstance(value, str):
            head = value[: longest + _MARGIN]
            masked = self.text(head)
            self.redacted |= masked != head
            return masked if len(value) <= longest else masked[:longest] + CUT
        if isinstance(value, list):
            rest = [CUT] if len(value) > most else []
            return [self._copy(item, longest, most) for item in value[:most]] + rest
        if not isinstance(value, dict):
            return value
        copy = {}
        for key, item in islice(value.items(), most):
            secret = self._redactor.is_secret(key, item)
            self.redacted |= secret
            shown = REDACTED if secret else self._copy(item, longest, most)
            copy[self._copy(key, longest, most)] = shown
        return copy | ({CUT: len(value) - most} if len(value) > most else {})

    def _secrets_in(self, value: Any, *, secret: bool = False) -> Iterator[str]:
        if isinstance(value, dict):
            for key, item in value.items():
                yield from self._secrets_in(
                    item, secret=secret or self._redactor.is_secret(key, item)
                )
        elif isinstance(value, list):
            for item in value:
                yield from self._secrets_in(item, secret=secret)
        elif secret and not isinstance(value, bool | None):
            yield str(value)
