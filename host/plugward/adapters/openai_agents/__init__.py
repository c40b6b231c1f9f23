"""The OpenAI Agents SDK: `agent = guard(Agent(...), host)`."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import Any, TypeVar

from plugward.adapters._checker import DEFAULT_WAIT, Caller, Checker, Resolver
from plugward.adapters._conversation import Conversation
from plugward.adapters._frameworks import needs_extra, rely_on
from plugward.adapters._tokens import ModelCalls
from plugward.host import Host, SyncHost
from plugward.sdk import UsageError

with needs_extra("openai-agents", "The OpenAI Agents adapter", "agents", "pydantic"):
    from agents import Agent, AgentBase, FunctionTool, Handoff, RunContextWrapper, Tool, handoff

    from plugward.adapters.openai_agents._functions import GuardedFunction, declared
    from plugward.adapters.openai_agents._local import guard_local_tool
    from plugward.adapters.openai_agents._models import begin_turn, watch_models
    from plugward.adapters.openai_agents._sandbox import text_is_understood
    from plugward.adapters.openai_agents._sharing import require_same_guard, require_same_host

__all__ = ["guard"]

AgentT = TypeVar("AgentT", bound=AgentBase[Any])
_Conversation = Conversation[RunContextWrapper[Any]]


def guard(
    agent: AgentT,
    host: Host | SyncHost,
    *,
    caller: Resolver[RunContextWrapper[Any]] | None = None,
    pause: bool = True,
    wait: float = DEFAULT_WAIT,
    offer_tools: bool = False,
    models: bool | ModelCalls = False,
    transcript: bool = False,
    hide_tools: bool = False,
) -> AgentT:
    """Check each tool call that `agent` runs locally with `host`, and report its outcome.

    The agent is changed in place and returned. So are the agents that it hands off to or uses as
    tools. `caller` names the session; by default it is `session_id` on the run's `context`, and
    `user_id` there is the principal. An approval interrupts the run if `pause` is true. Otherwise
    the call waits for `wait` seconds. `offer_tools` gives the agent the plugins' tools.

    `models` checks the calls to the model too. `transcript` records the turns and delivers
    injections. `hide_tools` keeps from the model the tools that the caller can never use.
    """
    if not isinstance(agent, AgentBase):
        raise UsageError(f"guard needs an agent, not {type(agent).__name__}")
    _require_private_names()
    hint = "give the run a context with a session_id, or pass caller to guard"
    resolver = _from_context if caller is None else caller
    checker = Checker(host, resolver, hint, wait=wait, offer_tools=offer_tools)
    if (conversation := Conversation(checker, models, transcript, hide_tools)).is_on:
        watch_models()
    _attach(agent, conversation, pause, given=True)
    return agent


def _require_private_names() -> None:
    agent = Agent[None]("probe")
    probes = {
        "Handoff._agent_ref": lambda: _target(handoff(agent)) is agent,
        "FunctionTool._agent_instance": lambda: _target(agent.as_tool("probe", "")) is agent,
        "FunctionTool._mcp_server_ref": lambda: hasattr(FunctionTool, "_mcp_server_ref"),
        "shell_tool._format_response": text_is_understood,
    }
    functions = (
        "agents.util._approvals.evaluate_function_tool_approval",
        "agents.agent_tool_state.peek_agent_tool_run_result",
        "agents.agent_tool_state.drop_agent_tool_run_result",
        "agents.agent_tool_state.get_agent_tool_state_scope",
    )
    rely_on("openai-agents", probes | {path: partial(resolve_name, path) for path in functions})


def _attach(
    agent: AgentBase[Any], conversation: _Conversation, pause: bool, *, given: bool = False
) -> None:
    """An agent that was itself `given` to `guard` keeps its caller when another leads to it."""
    base: Any = type(agent)
    checker = conversation.checker
    if not isinstance(agent, Agent):
        conversation.refuse_realtime()
    if (earlier := getattr(base, "_plugward_conversation", None)) is not None:
        require = require_same_host if base._plugward_given and not given else require_same_guard
        require(f"the agent {agent.name!r}", earlier.checker, checker)
        if conversation.models and not earlier.models:
            raise UsageError(f"the agent {agent.name!r} is already guarded, but without `models`")
        return

    def guarded(tool: Tool) -> Tool:
        if isinstance(tool, FunctionTool):
            return GuardedFunction(tool, checker, pause).tool
        return guard_local_tool(tool, checker)

    async def get_all_tools(
        self: AgentBase[Any], run_context: RunContextWrapper[Any]
    ) -> list[Tool]:
        offered = checker.offered
        begin_turn(run_context)
        own = await base.get_all_tools(self, run_context)
        _follow([*getattr(self, "handoffs", ()), *own], conversation, pause)
        tools = [tool for tool in own if getattr(tool, "name", None) not in offered]
        return [guarded(tool) for tool in (*tools, *map(declared, offered.values()))]

    # The SDK has no hook for all of an agent's tools. Unlike a new `tools` list, a subclass also
    # covers those of MCP servers and those added later; unlike an attribute, it survives `clone`.
    members = {
        "get_all_tools": get_all_tools,
        "_plugward_conversation": conversation,
        "_plugward_given": given,
    }
    agent.__class__ = type(base.__name__, (base,), members)
    # Now, and not only on the first turn, because a resumed run may start at any agent.
    _follow([*getattr(agent, "handoffs", ()), *agent.tools], conversation, pause)


def _follow(links: Iterable[object], conversation: _Conversation, pause: bool) -> None:
    for link in links:
        if isinstance(other := _target(link), AgentBase):
            _attach(other, conversation, pause)
        if not isinstance(link, Handoff):
            continue
        if not isinstance(transfer := link.on_invoke_handoff, _Transfer):
            link.on_invoke_handoff = _Transfer(transfer, conversation, pause)
        elif other is link:  # its agent is not known yet
            what = f"the handoff {link.tool_name!r}"
            require_same_guard(what, transfer.conversation.checker, conversation.checker)


def _target(link: object) -> object:
    reference = getattr(link, "_agent_ref", None)
    return reference() if reference else getattr(link, "_agent_instance", link)


@dataclass
class _Transfer:
    """Guards the agent that a handoff gives. A realtime or custom one names it no sooner."""

    invoke: Callable[[RunContextWrapper[Any], str], Awaitable[Any]]
    conversation: _Conversation
    pause: bool

    async def __call__(self, *arguments: Any, **named: Any) -> Any:
        agent = await self.invoke(*arguments, **named)
        _follow([agent], self.conversation, self.pause)
        return agent


def _from_context(ctx: RunContextWrapper[Any]) -> Caller | None:
    # A context that was saved with a paused run comes back as a mapping.
    context = ctx.context
    session, user = (
        context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)
        for name in ("session_id", "user_id")
    )
    if session in (None, ""):
        return None
    return Caller(str(session), None if user is None else str(user))
