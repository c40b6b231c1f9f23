"""What tokens cost: by the operator's prices, or else by the table of `genai-prices`."""

import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from plugward.plugins.budget._limits import Price, Settings
from plugward.sdk import MissingExtraError, ToolPatterns, UsageError

_PREFIXED = re.compile(r"([\w-]+)[:/](.+)")  # as in "openai:gpt-5" and "anthropic/claude-opus-4"


class Tokens(NamedTuple):
    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    """The cached tokens are part of `input`."""


class Prices:
    def __init__(self, settings: Settings) -> None:
        self._own = [(ToolPatterns(name), price) for name, price in settings.prices.items()]
        self._has_table = False
        if any(limit.usd is not None for limit in settings.limits):
            try:
                # Now, or the first call would hold up the event loop while the table loads.
                _from_table("gpt-4o", None, Tokens(1, 1), None)
                self._has_table = True
            except ImportError:
                if not self._own:
                    raise MissingExtraError.of("prices", "a budget in `usd`") from None

    def of(self, model: str, provider: str | None, tokens: Tokens, now: datetime) -> Decimal:
        """Raises `UsageError` for a model without a price, which must never count as free."""
        for names, price in self._own:
            if names.matches(model):
                return _at(price, tokens)
        for name, maker in _spellings(model, provider) if self._has_table else ():
            # The table also has models that are paid by the image or the minute.
            cost = _from_table(name, maker, tokens, now)
            if cost or (cost == 0 and _from_table(name, maker, Tokens(1, 1), now)):
                return cost
        raise UsageError(f"the budget has no price for the model {model!r}; add it to its `prices`")


def _at(price: Price, tokens: Tokens) -> Decimal:
    read, write = (price.input if p is None else p for p in (price.cache_read, price.cache_write))
    fresh = tokens.input - tokens.cache_read - tokens.cache_write
    cached = tokens.cache_read * read + tokens.cache_write * write
    return (fresh * price.input + cached + tokens.output * price.output) / 1_000_000


def _spellings(model: str, provider: str | None) -> list[tuple[str, str | None]]:
    """The surest first. Many providers are reached through another's client, under its name."""
    spellings = [(model, provider), (model, None)]
    if prefixed := _PREFIXED.fullmatch(model):
        spellings += (prefixed[2], prefixed[1]), (prefixed[2], None)
    return list(dict.fromkeys(spellings))


def _from_table(
    model: str, provider: str | None, tokens: Tokens, now: datetime | None
) -> Decimal | None:
    """The table comes with the package. Nothing here uses the network."""
    from genai_prices import Usage, calc_price

    usage = Usage(**{f"{kind}_tokens": count for kind, count in tokens._asdict().items()})
    with suppress(LookupError, ValueError):
        return calc_price(
            usage, model, provider_id=provider, genai_request_timestamp=now
        ).total_price
    return None
