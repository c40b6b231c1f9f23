"""Coding agents that run a program around each tool call: from an event to its reply.

Each event comes in a process of its own. `plugward hook` is that program.
"""

from plugward.adapters.hooks._agents import read_event
from plugward.adapters.hooks._answer import answer
from plugward.adapters.hooks._event import MAX_EVENT_BYTES, Event

__all__ = ["MAX_EVENT_BYTES", "Event", "answer", "read_event"]
