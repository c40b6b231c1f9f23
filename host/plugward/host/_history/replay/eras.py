"""The replay's sessions, and which of them cannot be relied on.

An "era" is a session from one reset to the next. Each is kept as a session of its own. A reset or a
delete then needs no action, and a record that was logged late still finds the state it stood on.
"""

from datetime import datetime, timedelta

from plugward.host._base.clock import id_floor
from plugward.host._gate.chain import Evaluation
from plugward.host._model import layout
from plugward.host._model.layout import Session
from plugward.host._model.records import Act, DecisionRecord
from plugward.host._registry import Generation
from plugward.host._state import sessions
from plugward.host._state.family import Family
from plugward.host._state.keeper import Keeper
from plugward.host._storage.draft import Draft

_DOUBT = "doubt/"  # + the uid of an era, or the key of keyed state: why it cannot be relied on
_SEEN = "seen/"  # + a session's real uid: marks that it has had an era in this replay


class Eras:
    def __init__(self, keeper: Keeper, generation: Generation) -> None:
        self._keeper = keeper
        self.pruned_until: datetime | None = None
        self.some_were_erased = False
        self._shares_with_root = any(
            any(extension.inherit for extension in plugin.extensions.values())
            or any(state.scope == "session" for state in plugin.keyed.values())
            for plugin in generation.plugins.values()
        )

    async def family(self, draft: Draft, record: DecisionRecord | Act) -> Family:
        """The record names the root itself, so the sessions in between need not have made calls."""
        own = await self._era(draft, record.session_uid, record.session_id, record.at)
        family = Family(self._keeper, draft, own.uid, own)
        if record.root_uid is not None:
            family.root = await self._era(draft, record.root_uid, record.root_session_id, record.at)
            family.root_key = family.root.uid
        return family

    async def shared_doubt(self, evaluation: Evaluation) -> str | None:
        """Keyed state is shared between sessions, and carries doubt from one to the next."""
        draft = evaluation.family.draft
        for key in [key for view in evaluation.views.values() for key in view.fetched]:
            if await draft.get(_DOUBT + key, str):
                return "it read shared state that an unfaithful session had written"
        gone = "pruned" if self.pruned_until else "erased" if self.some_were_erased else None
        if gone and any(key.startswith(layout.KEYED) for key in draft.reads):
            return f"it read shared state, which calls that were {gone} may have written"
        return None

    async def mark(self, family: Family, doubt: str | None) -> str | None:
        """Make the session unfaithful if there is cause, and return the first cause it had."""
        sharers = [family.session, family.require_root()][: 1 + self._shares_with_root]
        known = {era.uid: await family.draft.get(_DOUBT + era.uid, str) for era in sharers}
        doubt = next(filter(None, known.values()), doubt)
        for uid, earlier in known.items():
            if doubt and not earlier:
                family.draft.put(_DOUBT + uid, doubt)
        return doubt

    async def _era(
        self, draft: Draft, uid: str | None, session_id: str | None, now: datetime
    ) -> Session:
        name = f"{uid}/{session_id}"
        if known := await sessions.find(draft, name, None):
            return known
        # A uid starts with its time of creation. An era that follows a reset we saw is whole.
        pruned = self.pruned_until and id_floor(self.pruned_until + timedelta(milliseconds=1))
        if pruned and name < pruned and not await draft.get(f"{_SEEN}{uid}", bool):
            draft.put(_DOUBT + name, "the session is older than the record, whose start was pruned")
        draft.put(f"{_SEEN}{uid}", True)
        session = Session(uid=name, session_id=session_id or "", updated_at=now)
        sessions.save(draft, name, session, now)
        return session


def pass_on(draft: Draft, doubt: str | None) -> None:
    """To the shared keys that the draft has written."""
    for key, value in list(draft.writes.items()):
        if key.startswith(layout.KEYED) and value is None:
            draft.delete(_DOUBT + key)
        elif key.startswith(layout.KEYED) and doubt:
            draft.put(_DOUBT + key, doubt)
