"""Keep secrets, card numbers, IBANs and e-mail addresses in results and errors from the model.

[plugins.mask.settings]
find = ["secrets", "cards", "ibans", "emails"]
"""

import re
from typing import Annotated

from msgspec import Meta, Struct

from plugward.plugins.mask._finders import Finder, Kind
from plugward.plugins.mask._walk import Masker
from plugward.sdk import (
    AfterVerdict,
    ConfigError,
    Outcome,
    PluginApi,
    PolicyContext,
    Replace,
    ToolCall,
    plugin,
)
from plugward.sdk.text import SECRET_NAMES, Secrets

__all__ = ["mask"]

_LAST = -100  # so that other after-hooks read the real values


class Settings(Struct, frozen=True):
    find: Annotated[tuple[Kind, ...], Meta(min_length=1)] = ("secrets", "cards", "ibans", "emails")
    tools: str | Annotated[list[str], Meta(min_length=1)] = "*"
    secret_keys: tuple[str, ...] = ()
    """More names whose values are secret."""
    secret_patterns: tuple[str, ...] = ()
    plain_keys: tuple[str, ...] = ("page_token", "next_token", "continuation_token", "sync_token")
    """Keys that end like a secret's name, and are none."""


@plugin("mask", settings=Settings, version="1")
def mask(api: PluginApi[Settings]) -> None:
    settings = api.settings
    try:
        patterns = [re.compile(pattern) for pattern in settings.secret_patterns]
    except re.error as error:
        raise ConfigError(f"secret_patterns: {error}", code="invalid_settings") from None
    wants_secrets = "secrets" in settings.find
    if not wants_secrets and (patterns or settings.secret_keys):
        api.warn('`secret_keys` and `secret_patterns` do nothing unless `find` has "secrets"')
    secrets = Secrets((*SECRET_NAMES, *settings.secret_keys))
    finder = Finder(settings.find, secrets, Secrets(settings.plain_keys))
    masker = Masker(finder, patterns if wants_secrets else [])

    @api.after_tool_call("mask", tools=settings.tools, priority=_LAST)
    def cover(call: ToolCall, outcome: Outcome, ctx: PolicyContext) -> AfterVerdict:
        result = masker.masked(outcome.result)
        if outcome.result is None and outcome.error is not None:  # the error is what is shown
            error = masker.masked(outcome.error)
            return None if error is outcome.error else Replace(error)
        is_clean = result is outcome.result and masker.masked(outcome.error) is outcome.error
        return None if is_clean else Replace(result)
