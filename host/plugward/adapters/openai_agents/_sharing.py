"""Agents and tools are guarded in place, so one that is shared can serve only one guard."""

import inspect
from functools import partial
from typing import Any

from plugward.adapters._checker import Checker
from plugward.sdk import UsageError


def require_same_host(what: str, earlier: Checker[Any], checker: Checker[Any]) -> None:
    if earlier.host is not checker.host:
        raise UsageError(f"{what} is already guarded by another host")


def require_same_guard(what: str, earlier: Checker[Any], checker: Checker[Any]) -> None:
    """Or the later guard's calls would be judged and charged as those of the first one's caller."""
    require_same_host(what, earlier, checker)
    if earlier is not checker and _makings(earlier.resolver) != _makings(checker.resolver):
        raise UsageError(
            f"{what} is already guarded with another `caller`; build one for each, or pass a"
            " function that reads the caller from the run's context"
        )


def _makings(resolver: object) -> object:
    """A lambda that is made anew for each request is still the same, unless it holds its user."""
    if inspect.isfunction(resolver):
        defaults = resolver.__defaults__, resolver.__kwdefaults__
        return resolver.__code__, resolver.__closure__, defaults
    if isinstance(resolver, partial):
        return _makings(resolver.func), resolver.args, resolver.keywords
    return resolver
