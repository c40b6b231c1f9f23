"""One MCP `tools/call` through the gate, for the middleware and the proxy alike.

Requests and results are plain JSON here, with the field names of the wire.
"""

import json
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from typing import Generic, TypeVar

from plugward.adapters._arguments import Arguments, Json, Reader
from plugward.adapters._checker import Checker, ContextT
from plugward.adapters._mcp_results import failed_result, replaced, shown
from plugward.adapters._running import Failed, Running, as_text
from plugward.host import Decision

MAX_SUSPENDED = 256
MAX_TASKS = 1024

K = TypeVar("K")
V = TypeVar("V")


class McpCalls(Generic[ContextT]):
    def __init__(self, checker: Checker[ContextT], hide_tools: bool) -> None:
        self.checker, self._hide_tools = checker, hide_tools
        self._suspended: dict[Hashable, tuple[Decision, Arguments]] = {}
        self._tasks: dict[str, Decision] = {}

    async def hidden(self, context: ContextT, names: list[str]) -> set[str]:
        """The tools to leave out of `tools/list`."""
        with suppress(Failed):  # without a caller every call is refused, and says why
            if self._hide_tools:
                return await self.checker.hidden(await self.checker.identify(context), names)
        return set()

    async def call(
        self,
        context: ContextT,
        request: Json,
        reader: Reader | None,
        run: Callable[[Json], Awaitable[Json]],
    ) -> Json:
        """The result for the client: the very one that `run(arguments)` gave, unless it changed."""
        try:
            return await self._call(context, request, reader, run)
        except Failed as failure:
            return failed_result(failure)

    async def _call(
        self,
        context: ContextT,
        request: Json,
        reader: Reader | None,
        run: Callable[[Json], Awaitable[Json]],
    ) -> Json:
        checker, name = self.checker, request.get("name", "")
        given = {} if request.get("arguments") is None else request["arguments"]
        # Now, or a reload during the wait could give the approval to another tool of this name.
        offered = isinstance(name, str) and name in checker.offered
        caller = await checker.identify(context)

        def round_of(message: Json) -> Hashable:
            call = [name, given, message.get("requestState")]
            return caller, json.dumps(call, sort_keys=True, default=repr)

        answers = request.get("inputResponses") or isinstance(request.get("requestState"), str)
        if answers and (earlier := self._suspended.pop(round_of(request), None)):
            decision, arguments = earlier
        else:
            arguments = Arguments(given, reader)
            decision = await checker.admit(caller, name, arguments)
        if offered:
            result = await checker.running(decision).run_offered()
            return replaced({"resultType": "complete"}, result)
        async with checker.running(decision) as running:
            result = await run(arguments.for_tool)
        if result.get("resultType") == "input_required":
            # The tool has a question. The request that brings the answer is still this one call.
            _keep(self._suspended, round_of(result), (decision, arguments), MAX_SUSPENDED)
            return result
        task = result if result.get("resultType") == "task" else result.get("task")
        if isinstance(task, dict) and isinstance(task.get("taskId"), str):
            _keep(self._tasks, task["taskId"], decision, MAX_TASKS)
            if task is result:
                return await self.task_state(task)
            return result | {"task": await self.task_state(task)}
        return await _vetted(running, result)

    async def task_result(self, task_id: object, fetch: Callable[[], Awaitable[Json]]) -> Json:
        """For `tasks/result`. To give up waiting for it does not cancel the task."""
        try:
            try:
                result = await fetch()
            except Exception as error:
                if running := self._resume(task_id):
                    await running.fail(error)
                raise
            running = self._resume(task_id)
            return await _vetted(running, result) if running else result
        except Failed as failure:
            return failed_result(failure)

    async def task_state(self, task: Json) -> Json:
        """The state of a task. If it has ended, it may hold the result or the error."""
        status, result = task.get("status"), task.get("result")
        if status not in ("failed", "cancelled") and not isinstance(result, dict):
            return task
        try:
            if (running := self._resume(task.get("taskId"))) is None:
                return task
            if isinstance(result, dict):
                vetted = await _vetted(running, result, failed=status == "failed")
                return task if vetted is result else _without_message(task) | {"result": vetted}
            if status == "cancelled":
                await running.cancel()
            else:
                parts = [task[key] for key in ("statusMessage", "error") if task.get(key)]
                await running.fail(" ".join(map(as_text, parts)) or "the task failed")
        except Failed as failure:
            return _ended_with(task, failure)
        return task

    def _resume(self, task_id: object) -> Running | None:
        """A task's end is reported each time that it is fetched. Effects commit only once."""
        if isinstance(task_id, str) and task_id in self._tasks:
            return self.checker.running(self._tasks[task_id])
        enforced = (plugin for plugin in self.checker.host.plugins if plugin.mode == "enforce")
        if any(checker.kind == "after" for plugin in enforced for checker in plugin.guards):
            why = "this process does not know which call started the task"
            raise Failed(f"The result is withheld: {why}", "unknown_task")
        return None


async def _vetted(running: Running, result: Json, *, failed: bool = False) -> Json:
    value = shown(result)
    if failed or result.get("isError"):
        running.error = as_text(value)
    vetted = await running.finish(value, tell=False)  # a client may check it against a schema
    result = result if vetted is value else replaced(result, vetted)
    if (notice := running.decision.notice) is None:
        return result
    return result | {"content": [{"type": "text", "text": notice}, *(result.get("content") or ())]}


def _without_message(task: Json) -> Json:
    return {key: part for key, part in task.items() if key != "statusMessage"}


def _ended_with(task: Json, failure: Failed) -> Json:
    task = task | {"statusMessage": failure.message}
    if task.get("result") is not None:
        task["result"] = failed_result(failure)
    if isinstance(error := task.get("error"), dict):
        task["error"] = {"code": error.get("code"), "message": failure.message}
    return task


def _keep(latest: dict[K, V], key: K, value: V, most: int) -> None:
    latest[key] = value
    if len(latest) > most:
        del latest[next(iter(latest))]
