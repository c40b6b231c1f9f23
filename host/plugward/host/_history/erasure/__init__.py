"""Removing all that is kept about a principal or a session.

`census` finds the subject's sessions, `plugins` asks the plugins, and `run` removes the rest.
"""

from plugward.host._history.erasure.run import Erased, erase
from plugward.host._history.erasure.whom import Whom

__all__ = ["Erased", "Whom", "erase"]
