"""`host.running`, as a framework needs it: whatever goes wrong becomes a failed result."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from types import TracebackType
from typing import Any, Self

import msgspec
from msgspec import UNSET

from plugward.adapters._link import Link
from plugward.host import ApprovalPending, Decision, SyncHost, Withheld
from plugward.sdk import Outcome, PlugwardError

logger = logging.getLogger("plugward")

_enclosing: ContextVar[tuple["Running", ...]] = ContextVar("plugward_enclosing", default=())


class Failed(Exception):
    """The call must reach the model as a failed result, with this message."""

    def __init__(self, message: str, code: str | None, decision: Decision | None = None) -> None:
        super().__init__(message)
        self.message, self.code = message, code
        ids = (None, None) if decision is None else (decision.id, decision.approval_id)
        named = zip(("code", "decision_id", "approval_id"), (code, *ids), strict=True)
        self.details = {name: value for name, value in named if value}


class Running:
    """An allowed call. Run its tool inside `async with`, and then call `finish`.

    The tool's exception goes on as itself, unless an after-hook replaces or withholds its text.
    `pauses` are the exceptions by which a tool suspends itself, to be called again.
    `ApprovalPending` always is one, as it is for a `Run`.
    """

    def __init__(
        self, link: Link, decision: Decision, pauses: tuple[type[BaseException], ...] = ()
    ) -> None:
        try:
            self._run = link.running(decision)
        except PlugwardError as error:
            raise Failed(f"The call was not recorded: {error}", error.code, decision) from error
        self.decision, self._link, self._pauses = decision, link, pauses
        self.ended = False
        self._caller_task: asyncio.Task[Any] | None = None
        self.error: BaseException | str | None = None
        """A failure that the framework has turned into a result."""
        self.ran = True
        """False if the framework has answered in the tool's place."""
        self.awaited: str | None = None
        """The approval for which a call inside this one has paused."""

    def skip_if_abandoned(self) -> Self:
        """For a framework that asks us first, and may then give the call up without a word.

        If the current task ends before the tool has started, the call is reported as not run.
        """
        self._caller_task = asyncio.current_task()
        if self._caller_task is not None:
            self._caller_task.add_done_callback(self._abandoned)
        return self

    async def run_offered(self) -> Any:
        """Run a plugin's tool, and report. Its failure is never the end of the agent's run."""
        decision = self.decision
        try:
            async with self:
                result = msgspec.to_builtins(await self._link.ask(lambda h: h.run_tool(decision)))
        except Failed:
            raise
        except PlugwardError as error:
            raise Failed(f"The tool failed: {error}", error.code, decision) from error
        except Exception as error:
            logger.exception("decision %s: the plugin's tool failed", decision.id)
            message = f"The tool failed with {type(error).__name__}"
            raise Failed(message, "plugin_error", decision) from error
        return await self.finish(result)

    async def finish(self, result: Any, *, returned: Any = UNSET, tell: bool = True) -> Any:
        """What to hand on: `result` itself, or a replacement. A withheld one raises `Failed`.

        An approver's edit is told of in a replacement, unless the adapter has a better place.
        """
        if not self.ran:
            return await self._report(self._run.skipped, "a callback answered", result)
        if self.error is None:
            vetted = await self._report(self._run.succeeded, result, returned=returned)
        else:
            vetted = await self._report(self._run.failed, self.error, result)
        return self.told(vetted) if tell else vetted

    async def fail(self, error: BaseException | str, result: Any = UNSET) -> None:
        """Report a failure. Raise `Failed` if the model must not read its `result`, or its text."""
        own = error if result is UNSET else result
        shown = await self._report(self._run.failed, error, result)
        if shown is not own or (self.decision.notice and result is not UNSET):
            raise Failed(self.told(as_text(shown)), "tool_failed", self.decision) from None

    def told(self, result: Any) -> Any:
        if (notice := self.decision.notice) is None:
            return result
        if isinstance(result, str):
            return f"{notice}\n\n{result}"
        if result and are_blocks(result):
            return [{"type": "text", "text": notice}, *result]
        return {"notice": notice, "result": result}

    async def skip(self, reason: str) -> None:
        self._stop_watching()
        if not self.ended:
            with suppress(Failed):  # there is no result to withhold
                await self._report(self._run.skipped, reason)

    async def cancel(self) -> None:
        await self._report(self._run.cancelled)

    async def pause(self, *, resumes: bool = False) -> None:
        """The tool will be called again. It starts anew, unless it `resumes` or we paused it."""
        if self.awaited or resumes:
            await self._report(self._run.paused, self.awaited)
        else:
            with suppress(Failed):
                await self._report(self._run.failed, "the tool paused itself")

    async def __aenter__(self) -> Self:
        self._stop_watching()
        self._outside = _enclosing.get()
        _enclosing.set((*self._outside, self))
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if not isinstance(error, GeneratorExit):  # which comes in the garbage collector's context
            _enclosing.set(self._outside)
        if error is None or self.ended:
            return
        if isinstance(error, self._pauses):
            await self.pause()
        elif isinstance(error, ApprovalPending):
            await self._report(self._run.paused, error.decision.approval_id)
        elif isinstance(error, Exception):
            await self.fail(error)
        else:
            await self.interrupted(error)

    async def interrupted(self, error: BaseException) -> None:
        """For what is no `Exception`: a cancellation, an exit, or a generator's end."""
        # A generator that is being closed may not wait, and `Run` on its own loop does not.
        if isinstance(error, GeneratorExit) and isinstance(self._link.host, SyncHost):
            self._report_later(self._run.cancelled)
        else:
            await self._report(self._run.__aexit__, type(error), error, None)

    def _abandoned(self, _: object) -> None:
        if not self.ended:
            self._report_later(partial(self._run.skipped, "the framework gave the call up"))

    def _stop_watching(self) -> None:
        if self._caller_task is not None:
            self._caller_task.remove_done_callback(self._abandoned)

    def _report_later(self, verb: Callable[[], Coroutine[Any, Any, object]]) -> None:
        self.ended = True
        with suppress(RuntimeError, PlugwardError):  # the loop or the host is gone
            self._reporting = self._link.tell_later(verb)

    async def _report(self, verb: Callable[..., Awaitable[Any]], *args: Any, **named: Any) -> Any:
        self.ended = True
        vetted = await self._link.tell(partial(verb, *args, **named))
        if isinstance(vetted, Withheld):
            message = vetted.reason[:1].upper() + vetted.reason[1:]
            raise Failed(message, vetted.code, self.decision) from None
        return vetted


def current() -> Running | None:
    """The call whose tool is running this code."""
    return next(reversed(_enclosing.get()), None)


def note_pause(pending: Decision) -> None:
    """The framework will unwind every call around this one, and make each again on the resume."""
    for running in _enclosing.get():
        running.awaited = pending.approval_id


def as_json(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=lambda other: Outcome(other).data)


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(as_json(value), ensure_ascii=False, separators=(",", ":"))


def are_blocks(value: object) -> bool:
    """Whether it is a list of content blocks, as MCP and LangChain both write them."""
    return isinstance(value, list) and all(isinstance(b, dict) and "type" in b for b in value)
