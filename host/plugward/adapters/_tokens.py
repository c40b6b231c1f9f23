"""How many tokens a call to a model may use, and how many it did. No I/O."""

import string
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeGuard

from plugward.adapters._running import as_text
from plugward.sdk import UsageError

MEDIA = object()
"""Stands for an image, a recording or a file among the parts of a prompt."""

# Each provider has its own names for these.
OUTPUT_LIMITS = (
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
    *("num_predict", "max_new_tokens"),
)
ANSWERS = ("n", "candidate_count")

_NEVER_SENT = ("ConnectError", "ConnectTimeout", "PoolTimeout", "ClientConnectorError")
_FRAME = 4  # tokens that a provider puts around each part
_PROSE = (string.ascii_lowercase + " ").encode()
_NOT_ASCII = bytes(range(128, 256))


def estimate_tokens(text: str) -> int:
    """On the high side. Words are cheap, but ids, numbers and base64 near a token a character.

    Against the tokenizers of GPT-2 and XLM-R, it is 1.1 to 1.8 times the real count for prose, code
    and JSON, 0.95 for base64 and 0.6 for random letters. For Chinese it is 0.7 and 2.3.
    """
    data = text.encode(errors="replace")
    rest = data.translate(None, _PROSE)
    dense = rest.translate(None, _NOT_ASCII)
    return (len(data) - len(rest) + 2) // 3 + (len(rest) - len(dense) + 1) // 2 + len(dense)


@dataclass(frozen=True, kw_only=True)
class ModelCalls:
    """How an adapter works out the most that a call to a model can use."""

    max_output_tokens: int = 4096
    """Set on a request that has no limit of its own."""
    count_tokens: Callable[[str], int] = estimate_tokens
    media_tokens: int = 2000
    """For each image, recording or file."""

    def __post_init__(self) -> None:
        for name in ("max_output_tokens", "media_tokens"):
            if not is_count(value := getattr(self, name)):
                raise UsageError(f"{name} must be a whole number above 0, not {value!r}")
        if not callable(self.count_tokens):
            raise UsageError("count_tokens must be a function of a text")


def input_tokens(options: ModelCalls, parts: Iterable[object]) -> int:
    return sum(
        _FRAME + (options.media_tokens if part is MEDIA else options.count_tokens(as_text(part)))
        for part in parts
        if part is not None
    )


def is_count(value: object) -> TypeGuard[int]:
    return type(value) is int and value > 0


Usage = dict[str, int]


def usage_of(
    input: int | None, output: int | None, read: int | None = 0, written: int | None = 0
) -> Usage | None:
    """Frameworks give zeros if the provider said nothing, and no real call has no input."""
    if not input:
        return None
    cached = {"cache_read_tokens": read or 0, "cache_write_tokens": written or 0}
    return {"input_tokens": input, "output_tokens": output or 0, **cached}


def usage_of_failure(error: BaseException) -> Usage | None:
    """A request that was refused or never sent is not billed. After a timeout, nobody knows."""
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    refused = isinstance(status, int) and 400 <= status < 600 and status not in (408, 499, 504)
    unsent = any(type(cause).__name__ in _NEVER_SENT for cause in islice(_causes(error), 10))
    return {"input_tokens": 0, "output_tokens": 0} if refused or unsent else None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def values_in(names: Iterable[str], *settings: object) -> list[Any]:
    return [each.get(name) for name in names for each in settings if isinstance(each, Mapping)]


def capped(settings: Any, most: int) -> Any:
    """With each limit on output that is among the settings brought down to `most`."""
    if not isinstance(settings, Mapping):
        return settings
    limits = {name: settings[name] for name in OUTPUT_LIMITS if is_count(settings.get(name))}
    return {**settings, **{name: min(limit, most) for name, limit in limits.items()}}
