"""Judging the recorded calls again, under another configuration.

`run` reads the log, `order` sorts it, `rehearsal` judges one call, `answers` stands in for the
approvers, and `scratch` keeps the state. Only hooks and policies run.
"""

from plugward.host._history.replay.rehearsal import Replayed
from plugward.host._history.replay.run import Candidate, replay

__all__ = ["Candidate", "Replayed", "replay"]
