"""What the adapters of agent frameworks do around a call to a model, each part behind an option.

They hide tools, deliver injections, pass the call through the gate, and keep the transcript.
"""

import copy
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from types import TracebackType
from typing import Any, Generic, Self, TypeVar

from plugward.adapters._arguments import Arguments
from plugward.adapters._checker import Caller, Checker, ContextT, ensure_parent, logger, not_run
from plugward.adapters._running import Failed, Running, current
from plugward.adapters._tokens import ModelCalls, Usage, input_tokens, is_count, usage_of_failure
from plugward.host import Host, Injection
from plugward.sdk import PlugwardError, UsageError

T = TypeVar("T")

MAX_TURNS = 1024
"""How many turns keep their injections in mind at once."""


@dataclass(kw_only=True)
class Prompt:
    """A request to a model, in no framework's terms."""

    model: str
    provider: str | None = None
    output_limits: Sequence[Any]
    """The limit on each answer, from every place where one can be set. Most are `None`."""
    answers: Sequence[Any] = ()
    """Likewise for how many answers are asked for."""
    tool_choice: object = None
    is_nested: bool = False
    """Whether another run has started this one, other than from a tool."""
    parts: Iterable[object]
    """All that the model will read, but for `tools`: texts, JSON values and `MEDIA`."""
    tools: Mapping[str, object]
    """The definitions of those that pass the gate, by name."""
    turn: Hashable
    """The same for all calls that answer one message of the user's."""
    follows_the_user: bool
    """Whether the user's message comes last. If not, the model has been given a tool's result."""


@dataclass
class ModelCall:
    """What must change in an admitted request. Send it inside `async with`, and then `end`."""

    transcript: "_Transcript | None" = None
    running: Running | None = None
    hidden: Collection[str] = ()
    max_output_tokens: int | None = None
    injections: list[Injection] = field(default_factory=list)
    turn: "_Turn | None" = None
    tainted: bool = False
    """Whether the answer may repeat a stranger's text, which a tool has brought in this turn."""
    streamed: bool = False
    """Whether some of the answer has come, so that a failure is not for free."""

    def injected(
        self, items: Sequence[T], user_at: int | None, make: Callable[[str], T]
    ) -> list[T]:
        """With the injections around the user's message, or at the end if it is not among them."""
        before = [make(each.text) for each in self.injections if each.placement == "prepend"]
        after = [make(each.text) for each in self.injections if each.placement == "append"]
        if user_at is None:
            return list(items) if self.turn and self.turn.answered else [*items, *before, *after]
        return [*items[:user_at], *before, items[user_at], *after, *items[user_at + 1 :]]

    async def end(self, usage: Usage | None, said: str) -> None:
        """Without `usage`, what was reserved stays charged."""
        transcript, self.transcript = self.transcript, None
        if self.running and not self.running.ended:
            if usage is None and said:
                _warn_of_no_usage(self.running.decision.tool)
            with suppress(
                Failed
            ):  # after-hooks see only the usage, so there is nothing to withhold
                await self.running.finish(usage)
        if transcript and self.turn:
            # Only now do they leave the queue, so that a denied or failed call loses none.
            if self.injections and not self.turn.answered:
                await transcript.take(self.injections)
            self.turn.answered, self.turn.injections = True, self.injections
            await transcript.append("assistant", said, tainted=self.tainted)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self.running is None or self.running.ended:
            return
        if error is None:
            await self.end(None, "")
        elif isinstance(error, Exception):
            with suppress(Failed):
                await self.running.fail(error, None if self.streamed else usage_of_failure(error))
        else:
            await self.running.interrupted(error)


class Conversation(Generic[ContextT]):
    def __init__(
        self, checker: Checker[ContextT], models: bool | ModelCalls, transcript: bool, hide: bool
    ) -> None:
        if not isinstance(models, bool | ModelCalls):
            raise UsageError(f"models must be True, False or a ModelCalls, not {models!r}")
        self.checker, self.transcript, self.hide = checker, transcript, hide
        self.models = ModelCalls() if models is True else models or None
        self._turn = lru_cache(MAX_TURNS)(lambda session_key, turn: _Turn())

    @property
    def is_on(self) -> bool:
        return bool(self.models or self.transcript or self.hide)

    def blocking(self) -> Self:
        twin = copy.copy(self)
        twin.checker = self.checker.blocking()
        return twin

    def refuse_realtime(self) -> None:
        if self.models:
            why = "a realtime model has no calls that could be checked; switch `models` off"
            raise UsageError(why, code="not_allowed")

    async def heard(
        self, context: ContextT, texts: Mapping[str, str], *, may_be_owner: bool = True
    ) -> None:
        """Record what the user has written. `texts` has each under a key that a rerun repeats."""
        if self.transcript and texts:
            with suppress(Failed):  # `identify` has logged it
                caller = await self.checker.identify(context)
                transcript = self._transcript(replace(caller, owner=caller.owner and may_be_owner))
                for key, text in texts.items():
                    if transcript:
                        await transcript.append("user", text, key)

    async def begin(self, context: ContextT, prompt: Prompt) -> ModelCall:
        """Raises `Failed` if the model must not be called."""
        try:
            caller = await self.checker.identify(context)
        except Failed:
            if self.models:
                raise
            return ModelCall()
        call = ModelCall(None if prompt.is_nested else self._transcript(caller))
        if self.hide:
            call.hidden = await self.checker.hidden(caller, prompt.tools)
            if not _can_be_met(prompt.tool_choice, prompt.tools.keys() - call.hidden):
                call.hidden = ()
        if call.transcript:
            call.turn = turn = self._turn(caller.session_key, prompt.turn)
            # Another agent's answer in this turn may come in the user's role.
            call.tainted = turn.answered or not prompt.follows_the_user
            call.injections = turn.injections if turn.answered else await call.transcript.queued()
        if self.models:
            await self._admit(self.models, caller, prompt, call)
        return call

    async def _admit(
        self, options: ModelCalls, caller: Caller, prompt: Prompt, call: ModelCall
    ) -> None:
        tools = (tool for name, tool in prompt.tools.items() if name not in call.hidden)
        injected = (injection.text for injection in call.injections)
        each = max(filter(is_count, prompt.output_limits), default=options.max_output_tokens)
        params = {
            "input_tokens": input_tokens(options, chain(prompt.parts, tools, injected)),
            "max_output_tokens": each * (answers := max([1, *filter(is_count, prompt.answers)])),
            **({"provider": prompt.provider} if prompt.provider else {}),
        }
        decision = await self.checker.admit(caller, prompt.model, Arguments(params), kind="model")
        call.running = self.checker.running(decision)
        if not is_count(most := decision.params.get("max_output_tokens")):
            why = "its rewritten max_output_tokens is no whole number above 0"
            await call.running.skip(why)
            raise not_run(why, "invalid_value")
        call.max_output_tokens = max(most // answers, 1)

    def _transcript(self, caller: Caller) -> "_Transcript | None":
        """A run that a tool has started is no turn of that tool's session."""
        outer = current()
        if not self.transcript or (outer and outer.decision.session_key == caller.session_key):
            return None
        # A model wrote the prompt of such a run, whoever the caller is.
        return _Transcript(self.checker, caller, owner=caller.owner and outer is None)


@dataclass
class _Turn:
    answered: bool = False
    injections: list[Injection] = field(default_factory=list)
    """Those that it has taken from the queue."""


@lru_cache(256)
def _warn_of_no_usage(model: str) -> None:
    logger.warning("%r gave no usage, so its calls are charged all that they reserved", model)


class _Transcript:
    """A failure here is logged, and does not end the run: guards only get stricter without it."""

    def __init__(self, checker: Checker[ContextT], caller: Caller, *, owner: bool) -> None:
        self._link, self._caller, self._owner = checker.link, caller, owner

    async def append(
        self, role: str, text: str, key: str | None = None, *, tainted: bool = False
    ) -> None:
        caller, is_user = self._caller, role == "user"

        async def append(host: Host) -> None:
            if caller.parent is not None and await host.sessions.get(caller.session_key) is None:
                await ensure_parent(host, caller)
                await host.sessions.upsert(caller.session_key, parent=caller.parent)
            await host.sessions.append_message(
                caller.session_key,
                role=role,
                content=text,
                owner=is_user and self._owner,
                sender=caller.principal if is_user else None,
                provenance={"tainted": True} if tainted else None,
                idempotency_key=key,
            )

        try:
            if text.strip():
                await self._link.ask(append)
        except PlugwardError as error:
            logger.error("a turn of %r was not recorded: %s", caller.session_key, error)

    async def queued(self) -> list[Injection]:
        async def look(host: Host) -> list[Injection]:
            enforced = {plugin.id for plugin in host.plugins if plugin.mode == "enforce"}
            return [
                each for each in await host.sessions.injections(key) if each.plugin_id in enforced
            ]

        try:
            key = self._caller.session_key
            return await self._link.ask(look)
        except PlugwardError as error:
            logger.error("the injections of %r were not delivered: %s", key, error)
            return []

    async def take(self, delivered: list[Injection]) -> None:
        key, ids = self._caller.session_key, {injection.id for injection in delivered}
        try:
            await self._link.ask(lambda host: host.sessions.drain_injections(key, ids=ids))
        except PlugwardError as error:
            logger.error("the injections of %r will be delivered again: %s", key, error)


def _can_be_met(choice: object, shown: Set[str]) -> bool:
    """A provider refuses a request that forces a tool which it lacks."""
    if choice in ("required", "any"):
        return bool(shown)
    return choice in (None, "auto", "none") or (isinstance(choice, str) and choice in shown)


def ends_in(items: Sequence[T], wanted: Callable[[T], object]) -> bool:
    return any(map(wanted, items[-1:]))


def last_index(items: Sequence[T], wanted: Callable[[T], object]) -> int | None:
    return next((n for n in reversed(range(len(items))) if wanted(items[n])), None)
