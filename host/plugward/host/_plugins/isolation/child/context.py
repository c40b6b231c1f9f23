"""Contexts in the child. Session state comes with the call, and keys are fetched through it."""

from collections.abc import Iterable
from typing import Any, cast

from plugward.host._model.layout import Value
from plugward.host._plugins.isolation import messages as m
from plugward.host._plugins.isolation.child.access import Access, value_of
from plugward.host._plugins.isolation.child.link import Link, current_call
from plugward.host._registry import LoadedPlugin
from plugward.host._state.context import Context, PluginView, declared_keys, not_granted
from plugward.host._state.declared import Extension, Keyed
from plugward.host._state.family import Family
from plugward.host._state.handles import rejected
from plugward.sdk import Outcome, ToolCall


class _Held:
    """As much of a `Family` as a view reads."""

    def __init__(self, access: Access, moment: m.Moment) -> None:
        self.keeper, self._state = access.keeper, moment.state

    def stored(self, extension: Extension) -> Value | None:
        if extension.namespace not in self._state:
            raise rejected(extension.namespace, "see the host's diagnostics")
        return value_of(self._state[extension.namespace])


class View(PluginView, kw_only=True):
    _link: Link
    _call: int | None
    _at_hand: dict[tuple[Keyed, str], Value | None]

    @classmethod
    def of(
        cls,
        plugin: LoadedPlugin,
        access: Access,
        moment: m.Moment,
        keys: Iterable[tuple[str, str, m.Stored | None]] = (),
    ) -> "View":
        """`keys` came with the call."""
        at_hand = {(plugin.keyed[name], key): value_of(value) for name, key, value in keys}
        seen = plugin, cast(Family, _Held(access, moment)), moment.now
        return cls(*seen, _link=access.link, _call=current_call.get(), _at_hand=at_hand)

    async def load(self, named: object) -> None:
        wanted = declared_keys(named, self.family.keeper, self.plugin.owner)
        if missing := [target for target in wanted if target not in self._at_hand]:
            self._at_hand.update(zip(missing, await self._fetch(missing), strict=True))
        self.loaded = {target: self._at_hand[target] for target in wanted}

    async def owner_said(self) -> list[str]:
        return await self._link.ask(m.OwnerSaid(), list[str], self._call)

    async def _stored(self, state: Keyed, key: str) -> Value | None:
        return (await self._fetch([(state, key)]))[0]

    async def _fetch(self, wanted: list[tuple[Keyed, str]]) -> list[Value | None]:
        found = await self._link.ask(fetch_of(wanted), list[m.Stored | None], self._call)
        return list(map(value_of, found))


def fetch_of(wanted: list[tuple[Keyed, str]]) -> m.Fetch:
    return m.Fetch(
        [(m.Which(True, state.namespace), state.check_key(key)) for state, key in wanted]
    )


class OperationContext(Context):
    """Of a tool, which has `call`, or of an action, which has `by`."""

    call: ToolCall
    by: str | None


class SealedOutcome:
    """An outcome without the grant `results`.

    To read the result is a fault. Were it just empty, a filter would find nothing to remove, and
    the result would reach the model as it is.
    """

    def __init__(self, view: View, sent: m.OutcomeOf) -> None:
        known = Outcome(None, "" if sent.failed else None, sent.ran, sent.cancelled)
        self.status, self.ok, self.memo = known.status, known.ok, sent.memo
        self.ran, self.cancelled = sent.ran, sent.cancelled
        self._view, self._failed = view, sent.failed

    @property
    def result(self) -> Any:
        self._view.error = not_granted(self._view.plugin.id, "results")
        raise self._view.error

    data = returned = result

    @property
    def error(self) -> Any:
        return self.result if self._failed else None
