"""The parts of the host that code needs in order to read and write plugins' state."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Protocol

from plugward.host._base.callback import Fault
from plugward.host._base.clock import Clock
from plugward.host._model import layout
from plugward.host._model.layout import Session, Value
from plugward.host._runtime import Diagnostics
from plugward.host._state import slots
from plugward.host._state.declared import Extension
from plugward.host._storage.engine import Engine
from plugward.sdk import Message


class Past(Protocol):
    """The live store's transcripts, as they were at the call that a replay is judging."""

    def note_read(self) -> Engine: ...

    async def owner_said(self) -> list[str]: ...

    def earlier(self, messages: list[Message]) -> list[Message]: ...


@dataclass(eq=False)
class Keeper:
    """One for each host. `slots` and `not_inherited` follow the loaded plugins through reloads."""

    engine: Engine
    clock: Clock
    diagnostics: Diagnostics
    slots: Mapping[str, str] = field(default_factory=dict)
    """For each slot, the name of the extension that fills it."""
    not_inherited: Set[str] = frozenset()
    """The names of the extensions of which each session has its own value."""
    past: Past | None = None

    def shared_state(self, session: Session) -> list[tuple[str, str]]:
        """The owner and namespace of each value that a parent's would take the place of.

        State of a plugin that this host has not loaded counts, since another host may inherit it.
        """
        return [
            (owner, namespace)
            for owner, namespaces in session.state.items()
            for namespace in namespaces
            if not layout.is_shadow(owner) and f"{owner}/{namespace}" not in self.not_inherited
        ]

    def refresh_slot(self, session: Session, extension: Extension, value: Value | None) -> None:
        """A projector that fails costs the slot its value, and never the write."""
        owner, namespace, slot_key = extension.owner, extension.namespace, extension.slot_key
        # A call that began before a reload must not bring back a slot that the reload cleared.
        if value is None or not slot_key or self.slots.get(slot_key) != extension.name:
            slots.withdraw(session, owner, namespace)
            return
        try:
            shown = slots.project(extension, value)
        except Fault as fault:
            shown = None
            self.diagnostics.warn(extension.plugin_id, f"the projector of {namespace!r}", fault)
        slots.publish(session, owner, namespace, slot_key, shown)
