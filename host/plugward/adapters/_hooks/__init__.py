"""Coding agents that run a program around each tool call: from an event to its reply.

Each event comes in a process of its own. `plugward hook` is that program.
"""

from plugward.adapters._checker import DEFAULT_WAIT
from plugward.adapters._hooks._agents import read_event
from plugward.adapters._hooks._answer import answer
from plugward.adapters._hooks._event import Event

__all__ = ["DEFAULT_WAIT", "Event", "answer", "read_event"]
