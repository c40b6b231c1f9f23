"""What a call is charged before it runs, and what it turns out to have cost. No I/O."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from plugward.plugins.budget._limits import Limit
from plugward.plugins.budget._prices import Prices, Tokens
from plugward.sdk import Outcome, ToolCall, UsageError

_MOST_TOKENS = 10**12


def most(limit: Limit, call: ToolCall, prices: Prices, now: datetime) -> Decimal:
    """Raises `UsageError`, with a reason for the model, if the call does not say."""
    if limit.param is not None:
        amount = value_at(call.params, limit.param)
        if isinstance(amount, bool) or not isinstance(amount, int | float) or amount < 0:
            raise UsageError(f"the budget needs {limit.param!r} to be a number, 0 or more")
        return Decimal(str(amount))  # in floats, 0.1 + 0.2 would overspend 0.3
    if limit.measure in ("tokens", "usd"):
        tokens = Tokens(*_counts(call.params, "input_tokens", "max_output_tokens"))
        return _of_tokens(limit, call, tokens, prices, now)
    return Decimal(1)


def real(
    limit: Limit, call: ToolCall, outcome: Outcome, prices: Prices, now: datetime
) -> Decimal | None:
    """`None` if the charge stands, as it does when a model's usage is missing or makes no sense."""
    if limit.measure in ("tokens", "usd"):
        if not outcome.ran:
            return Decimal(0)
        with suppress(UsageError):
            return _of_tokens(limit, call, _used(outcome.data), prices, now)
    is_free = limit.measure == "concurrent" or outcome.status in limit.refund_on
    return Decimal(0) if is_free else None


def value_at(values: Mapping[str, Any], path: str) -> Any:
    """The value at a dotted path, or under a key that itself has the dots. Else `None`."""
    nested: Any = values
    for name in path.split("."):
        nested = nested.get(name) if isinstance(nested, dict) else None
    if nested is not None and values.get(path, nested) != nested:
        # Or a model could show the budget one amount, and the tool another.
        raise UsageError(f"the call has two values for {path!r}, and the budget needs one")
    return values.get(path, nested)


def _of_tokens(
    limit: Limit, call: ToolCall, tokens: Tokens, prices: Prices, now: datetime
) -> Decimal:
    if limit.measure == "tokens":
        return Decimal(tokens.input + tokens.output)
    provider = call.params.get("provider")
    return prices.of(call.tool, provider if isinstance(provider, str) else None, tokens, now)


def _used(result: object) -> Tokens:
    usage = result if isinstance(result, dict) else {}
    tokens = Tokens(*_counts(usage, "input_tokens", "output_tokens"))
    with suppress(UsageError):  # then all of the input is paid in full
        cached = {"cache_read_tokens": 0, "cache_write_tokens": 0}
        read, written = _counts(cached | usage, *cached)
        if read + written <= tokens.input:
            return Tokens(tokens.input, tokens.output, read, written)
    return tokens


def _counts(values: Mapping[str, Any], *names: str) -> list[int]:
    for name in names:
        count = values.get(name)
        is_number = isinstance(count, int | float) and not isinstance(count, bool)
        if not (is_number and 0 <= values[name] <= _MOST_TOKENS and values[name] % 1 == 0):
            raise UsageError(f"the budget needs {name!r} to be a whole number, 0 or more")
    return [int(values[name]) for name in names]
