"""Claude Code's tool hooks, which `hooks` answers along with those of other agents."""

from typing import Any

from plugward.adapters.hooks import MAX_EVENT_BYTES, Event, answer

__all__ = ["MAX_EVENT_BYTES", "Event", "answer", "blocked"]


def blocked(event: Event, reason: str) -> dict[str, Any]:
    """Stop the tool or, if it has run, keep its output from the model."""
    return event.blocked(reason)
