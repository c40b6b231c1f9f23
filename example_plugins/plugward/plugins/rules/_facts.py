"""`remember`: what earlier calls of a session's family have shown, for rules to read as `facts`."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Struct

from plugward.plugins.rules._forgetting import Forgetting
from plugward.sdk import (
    AfterVerdict,
    Condition,
    ConfigError,
    Expression,
    Outcome,
    PluginApi,
    PluginError,
    PolicyContext,
    ToolCall,
)
from plugward.sdk.text import did_you_mean, visible

logger = logging.getLogger("plugward")

Patterns = str | Annotated[list[str], Meta(min_length=1)]
Pairs = list[tuple[str | int | bool | None, Any]]
"""Oldest first. They are no JSON object, in which the number 7 would turn into a text."""

MAX_KEYS = 500
MAX_FACT_BYTES = 1024
_MAX_MARKS = 3500  # commas and brackets, which keeps the whole within the limits of a state
_MAX_BYTES = 200_000


class Fact(Struct, frozen=True, kw_only=True):
    name: Annotated[str, Meta(pattern=r"^[A-Za-z_]\w{0,63}$")]
    tools: Patterns
    key: str | None = None
    value: str = "true"
    each: str | None = None
    """A list in the result. `key`, `value` and `when` then see each `item` of it."""
    when: str | None = None
    forget: Patterns | None = None
    """The tools whose call ends all facts of this name."""


class Facts:
    def __init__(self, api: PluginApi[Any], listed: Sequence[Fact]) -> None:
        self._keyed = {fact.name: fact.key is not None for fact in listed}
        about = "What earlier calls have shown"
        self._states = {
            name: api.session_extension(
                f"facts.{name}", Pairs, description=about, default=[], inherit=True
            )
            for name in self._keyed
        }
        self._listed = {hashlib.sha256(msgspec.json.encode(f)).hexdigest()[:8]: f for f in listed}
        self._forgetting = {
            name: Forgetting(api, name, self._states[name])
            for name in dict.fromkeys(fact.name for fact in listed if fact.forget)
        }
        for digest, fact in self._listed.items():
            self._register(api, fact, digest)

    def register_forgetting(self) -> None:
        """After the rules, so that a call which uses a fact up is still judged by it."""
        for digest, fact in self._listed.items():
            if fact.forget:
                self._forgetting[fact.name].on(fact.forget, digest)
        for digest, fact in self._listed.items():  # last, as one call may both end and give facts
            if fact.name in self._forgetting:
                self._forgetting[fact.name].watch(fact.tools, digest)

    def named_in(self, condition: Condition, rule: str) -> list[str]:
        names = condition.fields_of("facts")
        for name in (names or set()) - self._keyed.keys():
            hint = did_you_mean(name, self._keyed)
            message = f"{rule} reads facts.{name}, which nothing remembers{hint}"
            raise ConfigError(message, code="invalid_settings")
        return list(self._keyed if names is None else names)

    def read(self, names: Sequence[str], ctx: PolicyContext) -> dict[str, Any]:
        """One without a key is missing until it is known. One with a key is then an empty map."""
        found = {name: dict(ctx.get(self._states[name])) for name in names}
        return {
            name: pairs if self._keyed[name] else pairs[None]
            for name, pairs in found.items()
            if self._keyed[name] or None in pairs
        }

    def _register(self, api: PluginApi[Any], fact: Fact, digest: str) -> None:
        if self._keyed[fact.name] != (fact.key is not None) or (fact.each and not fact.key):
            message = (
                f"the fact {fact.name} needs a `key` with `each`, and in all its entries or none"
            )
            raise ConfigError(message, code="invalid_settings")
        state, finder = self._states[fact.name], _Finder(fact)
        forgetting = self._forgetting.get(fact.name)

        # The digest is in the id, so that a replay takes no fact that was read in another way.
        @api.after_tool_call(f"remember {fact.name} {digest}", tools=fact.tools)
        def remember(call: ToolCall, outcome: Outcome, ctx: PolicyContext) -> AfterVerdict:
            if not outcome.ok or (forgetting and forgetting.overtook(outcome, ctx)):
                return None
            known = dict(before := ctx.get(state))
            if not self._keyed[fact.name]:
                known.clear()
            for key, value in finder.find(call, outcome.data, ctx):
                known.pop(key, None)
                if value is not UNSET:
                    known[key] = value
            after = _latest(list(known.items()))
            is_news = msgspec.json.encode(after) != msgspec.json.encode(before)
            return state.becomes(after) if is_news else None


class _Finder:
    def __init__(self, fact: Fact) -> None:
        self._name, names = fact.name, ("result", "item") if fact.each else ("result",)

        def compiled(part: str, source: str) -> Expression:
            return Expression(source, f"the `{part}` of the fact {fact.name}", names)

        self._each = None if fact.each is None else compiled("each", fact.each)
        self._key = None if fact.key is None else compiled("key", fact.key)
        self._value = compiled("value", fact.value)
        self._when = (
            None if fact.when is None else Condition(fact.when, f"the fact {fact.name}", names)
        )

    def find(self, call: ToolCall, result: Any, ctx: PolicyContext) -> Iterator[tuple[Any, Any]]:
        """A result or an item that does not fit gives no fact, and the model still gets it."""
        items, causes = [], set[str]()
        with _noting(causes):
            found = [None] if self._each is None else self._each.value(call, ctx.now, result=result)
            if not isinstance(found, list):
                raise PluginError(f"the `each` of the fact {self._name} gave no list")
            items = found[-MAX_KEYS:]
        for item in items:
            with _noting(causes):
                values = {"result": result} | ({"item": item} if self._each else {})
                yield (key := self._key_of(call, ctx, values)), UNSET  # what was known is outdated
                if self._when is None or self._when.holds(call, ctx.now, **values):
                    yield key, _storable(key, self._value.value(call, ctx.now, **values))
        for cause in sorted(causes):
            logger.warning("%s gave no fact %s: %s", visible(call.tool), self._name, cause)

    def _key_of(self, call: ToolCall, ctx: PolicyContext, values: dict[str, Any]) -> Any:
        if self._key is None:
            return None
        key = self._key.value(call, ctx.now, **values)
        if isinstance(key, float) and key.is_integer():
            return int(key)
        if not isinstance(key, str | int):
            raise TypeError("its key is no text or whole number")
        return key


@contextmanager
def _noting(causes: set[str]) -> Iterator[None]:
    try:
        yield
    except (PluginError, TypeError, ValueError) as error:
        causes.add(str(error).partition(":")[0])  # the rest may quote the result


def _storable(key: object, value: object) -> Any:
    if (
        len(data := msgspec.json.encode([key, value])) > MAX_FACT_BYTES
        or data.count(b"[") + data.count(b"{") > 28
    ):
        raise ValueError(
            f"it is over the limit of {MAX_FACT_BYTES:,} bytes, or of 28 lists and objects"
        )
    if b"\\u0000" in data:  # every rule that reads these facts would fail from then on
        raise ValueError("it holds a NUL character")
    return msgspec.json.decode(data)[1]


def _latest(pairs: Pairs) -> Pairs:
    pairs = pairs[-MAX_KEYS:]
    while (
        len(data := msgspec.json.encode(pairs)) > _MAX_BYTES
        or sum(map(data.count, b",[{")) > _MAX_MARKS
    ):
        pairs = pairs[1 + len(pairs) // 20 :]
    return pairs
