"""Where a limit's charges are kept, going by its `per`."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from plugward.plugins.budget._charges import Spent, is_over
from plugward.plugins.budget._costs import value_at
from plugward.plugins.budget._limits import Limit, Settings
from plugward.sdk import KeyedValue, PluginApi, SessionExtension, ToolCall, UsageError
from plugward.sdk.text import text_of

Account: TypeAlias = "SessionExtension[Spent] | KeyedValue[Spent]"

_LONGEST_KEY = 1024  # bytes


class Accounts:
    def __init__(self, api: PluginApi[Settings], project: Callable[[Spent], object]) -> None:
        limits = api.settings.limits
        self.family = api.session_extension(
            "spent",
            Spent,
            description="What each limit has counted",
            default={},
            inherit=True,
            slot_key="budgetUsage" if any(map(is_the_familys, limits)) else None,
            project=project,
        )
        if any(limit.repeats and limit.per == "session" for limit in limits):
            # Not inherited: five sub-agents that each begin with the same call are no loop.
            about = "The latest call, and how often it was repeated"
            self._own = api.session_extension("repeats", Spent, description=about, default={})
        windows = {limit.id: limit.counts_for for limit in limits if limit.counts_for}
        lapsed = partial(is_over, windows)
        self.principals = api.keyed_state("principals", Spent, lapsed=lapsed, keyed_by="principal")
        self.shared = api.keyed_state("shared", Spent, lapsed=lapsed, keyed_by="attrs")

    def of(self, limit: Limit, call: ToolCall) -> Account:
        """Raises `UsageError`, with a reason for the model, if the call lacks the key."""
        if limit.per == "session":
            return self.family if is_the_familys(limit) else self._own
        if limit.per == "all":
            return self.shared.at("all")
        source, _, path = limit.per.partition(".")
        value = value_at(getattr(call, source), path) if path else call.principal
        about = f"this {call.kind} has a budget for each {limit.per}"
        if value is None or not (name := text_of(value)).strip():
            raise UsageError(f"{about}, and the call names none")
        if isinstance(value, list | dict):  # or each order of one list would get a fresh budget
            raise UsageError(f"{about}, which must be one text or number")
        if source == "principal":
            return self.principals.at(name)
        if source == "params":
            # The model writes this value, so a change of case must not be a fresh budget. And
            # since no erasure could tell whose it is, only a digest is kept.
            digest = hashlib.sha256(name.strip().casefold().encode()).hexdigest()[:32]
            return self.shared.at(f"{limit.per} {digest}")
        if "\0" in (key := f"{path}={name}") or len(key.encode()) > _LONGEST_KEY:
            raise UsageError(f"{about}, and the call's is too long or holds a NUL")
        return self.shared.at(key)


def is_the_familys(limit: Limit) -> bool:
    """Whether a session shares the limit with its descendants, and with nobody else."""
    return limit.per == "session" and limit.repeats is None
