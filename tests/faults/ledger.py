"""What the workers tried and what they were told, kept apart from the store under test."""

import json
import os
from dataclasses import dataclass


class Ledger:
    """Each line is one `write` to a file in append mode, so a killed worker loses none."""

    def __init__(self, path):
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def note(self, id, **facts):
        # The line break comes first, so that a line cut short by a kill cannot spoil the next.
        os.write(self._descriptor, b"\n" + json.dumps({"id": id, **facts}).encode())


@dataclass
class Call:
    id: str
    kind: str
    target: str
    """The budget, approval or list that it competes for."""
    answer: str | None = None
    """`done`, or the code of a refusal. `None` if its worker was killed or it was cancelled."""
    decision: str | None = None
    approval: str | None = None
    seconds: float = 0

    @property
    def done(self):
        return self.answer == "done"

    @property
    def in_doubt(self):
        return self.answer in (None, "commit_unknown")


def read(path):
    calls = {}
    with path.open() as lines:
        for line in lines:
            if line.rstrip().endswith("}"):
                facts = json.loads(line)
                calls.setdefault(facts["id"], {}).update(facts)
    return [Call(**facts) for facts in calls.values()]
