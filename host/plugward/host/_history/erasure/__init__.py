"""Removing all that is kept about a principal or a session.

`census` finds the subject's sessions, `plugins` asks the plugins, and `run` removes the rest.
"""

from plugward.host._history.erasure.run import Erased, erase

__all__ = ["Erased", "erase"]
