"""What a plugin offers to the embedder: its tools, its session actions and its state."""

import builtins
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from plugward._schemas import as_judged
from plugward.host._base import values
from plugward.host._base.callback import Fault
from plugward.host._base.shapes import fit
from plugward.host._gate.request import FarNormalize, Normalize
from plugward.host._model import layout
from plugward.host._model.decision import Decision
from plugward.host._registry import Generation, LoadedPlugin, Offered, Operation, Registry
from plugward.host._state import acts, audit, sessions
from plugward.host._state.context import ActionContext, PluginView, ToolContext
from plugward.host._state.family import Family
from plugward.host._state.handles import ExtensionHandle, KeyedHandle, rejected
from plugward.host._state.keeper import Keeper
from plugward.host._storage.draft import Draft
from plugward.sdk import (
    InvalidValueError,
    KeyedState,
    NotFoundError,
    PluginError,
    PlugwardError,
    SessionExtension,
    UsageError,
)
from plugward.sdk.text import did_you_mean


def find_tool(generation: Generation, name: str) -> Offered:
    if name not in generation.tools:
        hint = did_you_mean(str(name), generation.tools)
        raise NotFoundError(f"no plugin offers the tool {name!r}{hint}", code="unknown_tool")
    return generation.tools[name]


def typed_params(operation: Offered, params: object) -> Any:
    return fit(params, operation.params_type, f"the params of {operation.info.name}")


def normalizer(generation: Generation, name: object) -> Normalize | FarNormalize | None:
    """If a plugin offers this tool: what fills in its defaults, and writes decimals as numbers.

    Params that do not fit are left as they are, for the tool to refuse.
    """
    if not isinstance(name, str) or (tool := generation.tools.get(name)) is None:
        return None

    def normalize(params: dict[str, Any]) -> dict[str, Any]:
        with suppress(InvalidValueError):
            return as_read(tool, params)
        return params

    if (read := tool.read) is None:
        return normalize

    async def ask_its_process(params: dict[str, Any]) -> dict[str, Any]:
        """A stranger's schema is never followed here: it could take for ever."""
        with suppress(InvalidValueError):
            return await read(params)
        return params

    return FarNormalize(ask_its_process)


def as_read(tool: Offered, params: dict[str, Any]) -> dict[str, Any]:
    typed_params(tool, params)
    return as_judged(params, tool.info.schema, convert=False)


async def refuse_malformed(tool: Offered, params: Mapping[str, Any]) -> None:
    if tool.read is None:
        typed_params(tool, params)
    else:
        await tool.read(values.freeze(params).copy())


async def run_tool(keeper: Keeper, tool: Offered, decision: Decision) -> Any:
    params = typed_params(tool, decision.params)
    view = await _view(keeper, tool.plugin, decision.session_key)
    context = ToolContext(view, decision.call, decision.id)
    try:
        return await tool.callback.call(params, context)
    except SystemExit as error:
        raise PluginError(f"the tool {tool.info.name!r} raised SystemExit") from error


async def _view(keeper: Keeper, plugin: LoadedPlugin, key: str) -> PluginView:
    family = await keeper.engine.run_quick(
        lambda draft: Family.load(keeper, draft, key, (plugin.owner,)), (sessions.store_key(key),)
    )
    return PluginView(plugin, family, keeper.clock.now())


def extension_handle(keeper: Keeper, plugin: LoadedPlugin, namespace: str) -> SessionExtension[Any]:
    if namespace not in plugin.extensions:
        if namespace in plugin.rejected:
            raise rejected(namespace, plugin.rejected[namespace])
        hint = did_you_mean(str(namespace), plugin.extensions)
        message = f"{plugin.id} has no session extension {namespace!r}{hint}"
        raise NotFoundError(message, code="unknown_extension")
    state = plugin.extensions[namespace]
    return state.remote.handle(state) if state.remote else ExtensionHandle(keeper, namespace, state)


def keyed_handle(keeper: Keeper, plugin: LoadedPlugin, namespace: str) -> KeyedState[Any]:
    if namespace not in plugin.keyed:
        hint = did_you_mean(str(namespace), plugin.keyed)
        message = f"{plugin.id} has no keyed state {namespace!r}{hint}"
        raise NotFoundError(message, code="unknown_extension")
    state = plugin.keyed[namespace]
    return state.remote.handle(state) if state.remote else KeyedHandle(keeper, state)


class Actions:
    """`host.actions`: the operations that plugins offer to operators. They bypass the gate."""

    def __init__(self, keeper: Keeper, registry: Registry) -> None:
        self._keeper, self._registry = keeper, registry

    def list(self) -> builtins.list[Operation]:
        plugins = self._registry.generation.plugins.values()
        return [action.info for plugin in plugins for action in plugin.actions.values()]

    async def run(
        self,
        session_key: str,
        plugin_id: str,
        name: str,
        params: Mapping[str, Any] | None = None,
        *,
        by: str | None = None,
        seen: Mapping[str, Any] | None = None,
    ) -> Any:
        """Run an action on an existing session, and return its result as JSON values.

        `seen` is the plugin's state as the operator was shown it, by namespace, inherited state
        included. If that has changed, the action is refused.
        """
        keeper = self._keeper
        plugin = self._registry.generation.plugin(plugin_id)
        if (action := plugin.actions.get(name)) is None:
            hint = did_you_mean(str(name), plugin.actions)
            raise NotFoundError(f"{plugin_id} has no action {name!r}{hint}", code="unknown_action")
        if by is not None:
            values.check_name(by, "the caller's name (`by`)")
        typed = typed_params(action, {} if params is None else params)
        context = ActionContext(view := await _view(keeper, plugin, session_key), by)
        for extension in plugin.extensions.values() if seen is not None else ():
            value = view.family.stored(extension)
            if (value and layout.plain(value.json)) != (seen or {}).get(extension.namespace):
                message = f"{extension.name} has changed since it was shown; look at it again"
                raise UsageError(message, code="state_changed")

        async def note(draft: Draft) -> None:
            what = f"{plugin_id}/{name}"
            audit.note(draft, keeper.clock, "action", by, what, session_key=session_key)

        if by is not None:  # beforehand, since one that fails or is killed may have had its effect
            await keeper.engine.write(note, ())
        token = acts.acting.set(acts.Acting(plugin.version, name))
        try:
            result = await action.callback.call(typed, context)
        except PlugwardError:
            raise
        except (Exception, SystemExit) as error:
            keeper.diagnostics.warn(plugin_id, f"its action {name!r}", Fault.of(error))
            message = f"the action {plugin_id}/{name} raised {type(error).__name__}; see the log"
            raise PluginError(message) from error
        finally:
            acts.acting.reset(token)
        return action_result(action, result)


def action_result(action: Offered, result: object) -> Any:
    try:
        plain = msgspec.to_builtins(result)
        return values.ANY.decode(values.encode(plain, values.PARAMS, "its result"))
    except (TypeError, RecursionError, InvalidValueError) as error:
        name = f"{action.plugin.id}/{action.info.name}"
        message = f"the action {name} ran, but returned no JSON value: {error}"
        raise PluginError(message, code="invalid_result") from None
