"""The SDK's other tools that run in this process: shells, patches, custom tools and computers.

They are changed in place, because a resume compares them by identity. An approval waits.
"""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from agents import (
    ApplyPatchOperation,
    ApplyPatchResult,
    ApplyPatchTool,
    AsyncComputer,
    ComputerProvider,
    ComputerTool,
    CustomTool,
    LocalShellCommandRequest,
    LocalShellTool,
    RunContextWrapper,
    ShellCommandRequest,
    ShellResult,
    ShellTool,
    Tool,
    resolve_computer,
)

from plugward.adapters._arguments import Arguments, Json, Reader
from plugward.adapters._checker import Checker
from plugward.adapters._running import Failed, as_json, as_text
from plugward.adapters.openai_agents._sharing import require_same_guard
from plugward.sdk import InvalidValueError

_Context = RunContextWrapper[Any]


def guard_local_tool(tool: Tool, checker: Checker[_Context]) -> Tool:
    """A hosted tool, which the provider runs, comes back as it is."""
    if isinstance(tool, ComputerTool):
        if not hasattr(tool, "_plugward_copy"):  # one copy, or each turn would get a new computer
            gate = _Gate(checker, tool.trace_name)
            vars(tool)["_plugward_copy"] = checker, _guarded_computer(tool, gate)
        earlier, guarded = vars(tool)["_plugward_copy"]
        require_same_guard(f"the tool {tool.name!r}", earlier, checker)
        return guarded  # type: ignore[no-any-return]
    for kind, attribute, wrapper in (
        (ShellTool, "executor", _Shell),
        (LocalShellTool, "executor", _LocalShell),
        (CustomTool, "on_invoke_tool", _Custom),
        (ApplyPatchTool, "editor", _Editor),
    ):
        if isinstance(tool, kind) and (own := getattr(tool, attribute)) is not None:
            if not isinstance(own, _Gate):
                setattr(tool, attribute, wrapper(checker, tool.name, own))
            else:
                require_same_guard(f"the tool {tool.name!r}", own.checker, checker)
    return tool


class _Gate:
    def __init__(self, checker: Checker[_Context], name: str, own: Any = None) -> None:
        self.checker, self.name, self.own = checker, name, own

    async def call(
        self, ctx: Any, params: Json, run: Callable[[Json], Any], reader: Reader | None = None
    ) -> Any:
        """The SDK gives the model the text of a `Failed`, as of any exception from these tools."""
        caller, arguments = await self.checker.identify(ctx), Arguments(params, reader)
        decision = await self.checker.admit(caller, self.name, arguments)
        async with self.checker.running(decision) as running:
            # What an edit or a rewrite has taken out must not keep the model's value.
            result = run(dict.fromkeys(params) | arguments.for_tool)
            if inspect.isawaitable(result):
                result = await result
        if error := _failure_in(result):
            await running.fail(error, result)
            return result
        vetted = await running.finish(result)
        return result if vetted is result else as_text(vetted)


def _failure_in(result: object) -> str | None:
    if isinstance(result, ShellResult):
        failed = any(part.status == "timeout" or part.exit_code for part in result.output)
    else:
        failed = isinstance(result, ApplyPatchResult) and result.status == "failed"
    return as_text(result) if failed else None


class _Shell(_Gate):
    async def __call__(self, request: ShellCommandRequest) -> Any:
        def run(params: Json) -> Any:
            data = replace(request.data, action=replace(request.data.action, **params))
            return self.own(replace(request, data=data))

        return await self.call(request.ctx_wrapper, as_json(request.data.action), run)


class _LocalShell(_Gate):
    async def __call__(self, request: LocalShellCommandRequest) -> Any:
        def run(params: Json) -> Any:
            action = request.data.action.model_validate(params)
            return self.own(
                replace(request, data=request.data.model_copy(update={"action": action}))
            )

        try:
            return await self.call(request.ctx_wrapper, request.data.action.model_dump(), run)
        except Failed as failure:  # for this tool alone, an exception would end the run
            return failure.message


class _Custom(_Gate):
    async def __call__(self, ctx: _Context, text: str) -> Any:
        return await self.call(ctx, {"input": text}, lambda params: self.own(ctx, params["input"]))


class _Editor(_Gate):
    async def create_file(self, operation: ApplyPatchOperation) -> Any:
        def run(params: Json) -> Any:
            checked = replace(operation, **params)
            return getattr(self.own, checked.type)(checked)

        params = {name: getattr(operation, name) for name in ("type", "path", "diff", "move_to")}
        return await self.call(operation.ctx_wrapper, params, run)

    update_file = delete_file = create_file


def _guarded_computer(tool: ComputerTool[Any], gate: _Gate) -> ComputerTool[Any]:
    async def create(*, run_context: _Context) -> AsyncComputer:
        own = await resolve_computer(tool=tool, run_context=run_context)
        members = {name: getattr(own, name) for name in _TRAITS}
        actions = {name: _action(own, name, gate, run_context) for name in _ACTIONS}
        computer: AsyncComputer = type("Computer", (AsyncComputer,), members | actions)()
        return computer

    return replace(tool, computer=ComputerProvider(create=create))


_TRAITS = ("environment", "dimensions")
_ACTIONS = AsyncComputer.__abstractmethods__ - set(_TRAITS)


def _action(computer: object, name: str, gate: _Gate, ctx: _Context) -> Any:
    method = getattr(computer, name)
    # The SDK passes these by position, so a computer may have its own names for them.
    positional = list(inspect.signature(getattr(AsyncComputer, name)).parameters)[1:]

    async def act(*values: Any, **named: Any) -> Any:
        def run(params: Json) -> Any:
            given = [params[key] for key in positional[: len(values)]]
            return method(*given, **{key: params[key] for key in named})

        def read(changed: Json) -> tuple[Json, Json]:
            if changed.get("action") != name or changed.keys() - params.keys():
                raise InvalidValueError("an action can neither be swapped nor get more arguments")
            return changed, changed

        params = {"action": name, **dict(zip(positional, values, strict=False)), **named}
        return await gate.call(ctx, as_json(params), run, read)

    vars(act)["__signature__"] = inspect.signature(method)  # which tells the SDK what to pass
    return staticmethod(act)
