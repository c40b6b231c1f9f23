"""Carrying out each of the host's orders."""

from typing import Any

import msgspec

from plugward.host._base import values
from plugward.host._base.callback import Fault
from plugward.host._base.shapes import refuse_unknown_keys
from plugward.host._plugins import operations
from plugward.host._plugins.api import registration_of
from plugward.host._plugins.isolation import messages as m
from plugward.host._plugins.isolation.child import loading
from plugward.host._plugins.isolation.child.access import value_of, written
from plugward.host._plugins.isolation.child.api import ChildApi
from plugward.host._plugins.isolation.child.context import OperationContext, View
from plugward.host._plugins.isolation.child.judging import foresee, judge
from plugward.host._plugins.isolation.child.link import Link
from plugward.host._plugins.isolation.confinement import confine
from plugward.host._registry import Guard, JobKind, LoadedPlugin
from plugward.host._state.context import Context
from plugward.host._state.declared import Declared, Extension
from plugward.host._state.handles import tracked
from plugward.sdk import PluginError, events


class Calls:
    _api: ChildApi
    _plugin: LoadedPlugin

    def __init__(self, link: Link) -> None:
        self._link = link
        self._guards: dict[tuple[str, str], Guard] = {}

    def is_instant(self, order: m.Order) -> bool:
        if not isinstance(order, m.Judge):
            return isinstance(order, m.Foresee)
        return self._guards[order.kind, order.id].callback.place == "inline"

    async def handle(self, order: m.Order) -> object:
        match order:
            case m.Judge(kind, id):
                return await judge(self._guards[kind, id], self._api.access, order)
            case m.Foresee(kind, id, call):
                return foresee(self._guards[kind, id], self._api.access, call)
            case m.Confine(rules):
                return confine(rules)
            case m.Load():
                return self._load(order)
            case m.Filter():
                return await self._filter(order)
            case m.ReadParams(tool, params):
                return operations.as_read(self._plugin.tools[tool], params)
            case m.RunTool() | m.RunAction():
                return await self._operate(order)
            case m.RunJob(name, payload, context):
                job = self._plugin.jobs[name]
                await job.callback.call(*(_payload(job, payload), context)[: 1 + job.takes_context])
            case m.RunService(id):
                await self._plugin.services[id].call()
            case m.Hear(number, event):
                await self._plugin.handlers[number][1].call(_event(event))
            case m.CleanUp(namespace, why):
                if cleanup := self._plugin.extensions[namespace].cleanup:
                    await cleanup.call(why)
            case m.Erase(number, subject):
                removed = await self._plugin.erasers[number].call(subject)
                return int(removed) if isinstance(removed, int) else 0
            case m.Conform():
                return self._conform(order)
            case m.Lapsed(namespace, stored, now):
                state = self._plugin.keyed[namespace]
                value = state.value_of(value_of(stored))
                return bool(state.lapsed and state.lapsed.run_inline((value, now)) is True)
            case m.Work(number):
                await self._api.transactions.attempt(number)
        return None

    def _load(self, order: m.Load) -> object:
        manifest, api = loading.load(order, self._link)
        if api is not None:
            self._api, self._plugin = api, registration_of(api).plugin
            self._guards = {(guard.kind, guard.id): guard for guard in self._plugin.guards}
        return manifest

    async def _filter(self, order: m.Filter) -> bool:
        tracked.set(True)
        context = Context(self._view(order.moment), order.moment.ids)
        if not isinstance(
            kept := await self._plugin.filters[order.id].call(order.call, context), bool
        ):
            raise Fault.bad_verdict(kept, "True or False")
        return kept

    async def _operate(self, order: m.RunTool | m.RunAction) -> m.Loose:
        context = OperationContext(self._view(order.moment), order.moment.ids)
        if isinstance(order, m.RunTool):
            tool, context.call = self._plugin.tools[order.name], order.call
            params = operations.typed_params(tool, order.call.params)
            return m.Loose.of(await tool.callback.call(params, context))
        action, context.by = self._plugin.actions[order.name], order.by
        result = await action.callback.call(operations.typed_params(action, order.params), context)
        return m.Loose.of(operations.action_result(action, result))

    def _conform(self, order: m.Conform) -> m.Written | None:
        table = self._plugin.keyed if order.which.keyed else self._plugin.extensions
        state: Declared = table[order.which.namespace]
        if order.value is None:
            return written(state, state.default if isinstance(state, Extension) else None)
        if not order.is_new:
            return written(state, state.encode(state.value_of(value_of(order.value))))
        given = values.ANY.decode(order.value.json)
        refuse_unknown_keys(given, state.type, f"the state {state.name}")
        return written(state, state.encode(given))

    def _view(self, moment: m.Moment) -> View:
        return View.of(self._plugin, self._api.access, moment)


def _event(fields: dict[str, Any]) -> events.Event:
    event: events.Event = msgspec.convert(fields, getattr(events, fields["event"]))
    return event


def _payload(job: JobKind, payload: Any) -> object:
    try:
        return _event(payload) if job.events else job.decoder.decode(msgspec.json.encode(payload))
    except msgspec.MsgspecError as error:
        raise PluginError(
            f"the payload does not fit its type: {error}", code="state_invalid"
        ) from None
