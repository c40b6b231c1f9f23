"""The check before a tool, and the report after it."""

from plugward.adapters._arguments import Arguments, spelling
from plugward.adapters._checker import DEFAULT_WAIT, Caller, Checker, Resolver
from plugward.adapters._hooks import _forks
from plugward.adapters._hooks._agents import DIALECTS
from plugward.adapters._hooks._event import Event, Json
from plugward.adapters._hooks._permits import Permits
from plugward.adapters._running import Failed, as_json, as_text
from plugward.host import Approval, Decision, Host
from plugward.sdk import UsageError
from plugward.sdk.text import visible

_PASSED_ON = "the question was put in the agent's own prompt; the call ran only if it is reported"


async def answer(
    host: Host,
    event: Event,
    caller: Resolver[Event],
    *,
    store: str,
    wait: float = DEFAULT_WAIT,
    ask_in_agent: bool = False,
) -> Json:
    """The reply to print. Allowed calls are kept beside `store`, for the event after the tool.

    With `ask_in_agent`, a question that anybody may answer goes to the agent's own prompt.
    """
    checker = Checker[Event](host, caller, "--session or session_id is blank", wait=wait)
    permits = Permits(store, event)
    try:
        if not event.is_before:
            return await _after(checker, event, permits)
        permits.prepare()  # first, so that a folder we cannot write to costs no budget
        named = await checker.identify(event)
        if event.agent == "claude-code" and event.session_id in (named.session_key, named.parent):
            await _forks.adopt(host, event)
        decision = await _admit(host, checker, event, named, ask_in_agent)
        return await _allowed(host, checker, event, decision, permits)
    except Failed as failure:
        return event.blocked(failure.message)


async def _admit(
    host: Host, checker: Checker[Event], event: Event, caller: Caller, ask_in_agent: bool
) -> Decision:
    async def pass_on(approval_id: str) -> bool:
        """The agent never says what was answered, and a charge must commit before the tool runs.
        So the approval is given first, in the prompt's name, and the prompt has the last word."""
        approval = await host.approvals.get(approval_id)
        if approval is None or any(ask.has_terms for ask in approval.asks) or not event.can_ask():
            return False
        try:
            await host.approvals.resolve(
                approval_id, allow=True, by=_prompt_of(event), reason=_PASSED_ON, verified=False
            )
        except UsageError as error:
            return error.code == "approval_closed"  # a parallel hook, or a person, was quicker
        return True

    arguments = Arguments(event.tool_input)
    return await checker.admit(
        caller, event.tool_name, arguments, on_question=pass_on if ask_in_agent else None
    )


async def _allowed(
    host: Host, checker: Checker[Event], event: Event, decision: Decision, permits: Permits
) -> Json:
    # From the store, since it may be an earlier or a parallel hook that passed the question on.
    approval = await host.approvals.get(decision.approval_id) if decision.approval_id else None
    prompts = {*map(_prompt_of, DIALECTS)}  # of any agent, since several can share a session
    question = _question(approval) if approval and approval.by in prompts else None
    params = decision.params
    rewritten = None if spelling(params) == spelling(event.tool_input) else params
    why = None
    if question and not event.can_ask():
        why = "it needs an answer that the agent cannot ask for here; make the same call again"
    elif rewritten is not None and not event.can_rewrite(rewritten):
        why = "its params were changed in a way that the agent cannot apply"
    if why:
        await checker.running(decision).skip(why)
        return event.blocked(f"The call was denied: {why}")
    if not event.is_skill:
        permits.keep(decision)
    return event.allowed(rewritten, decision.notice, question)


async def _after(checker: Checker[Event], event: Event, permits: Permits) -> Json:
    running, output = checker.running(permits.take()), event.tool_response
    if event.hook_event_name == "PostToolUseFailure":
        await (
            running.cancel()
            if event.is_interrupt
            else running.fail(event.error or "the tool failed")
        )
        return {}
    is_error = isinstance(output, dict) and output.get("isError") is True
    running.error = as_text(output) if is_error else event.error
    vetted = await running.finish(output, tell=event.agent == "gemini")  # it has no other place
    return {} if vetted is output else event.replaced(as_json(vetted))


def _prompt_of(event: Event | type[Event]) -> str:
    return f"{event.agent} prompt"


def _question(approval: Approval) -> str:
    asks = (
        f"{ask.title} ({ask.description})" if ask.description else ask.title
        for ask in approval.asks
    )
    return "Plugward: " + visible("; ".join(asks))
