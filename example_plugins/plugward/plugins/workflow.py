"""A small state machine for each session, which gates tools and shows in `approvalSnapshot`.

[plugins.workflow.settings]
title = "Deploy approval"
initial = "draft"
gates = [{ tools = ["deploy"], states = ["approved"] }]
transitions = [
  { from = "draft", to = "review", tools = ["submit"] },
  { from = "review", to = "approved" },  # no tools: only an operator moves it
  { from = "approved", to = "draft", tools = ["deploy"] },
]
"""

from msgspec import Struct, field

from plugward.sdk import (
    ActionContext,
    Allow,
    Deny,
    PluginApi,
    PolicyContext,
    ToolCall,
    ToolPatterns,
    UsageError,
    Verdict,
    plugin,
)
from plugward.sdk.text import did_you_mean


class Gate(Struct):
    tools: str | list[str]
    states: list[str]


class Transition(Struct):
    source: str = field(name="from")
    to: str
    tools: str | list[str] = []


class Settings(Struct):
    initial: str
    title: str | None = None
    transitions: list[Transition] = []
    gates: list[Gate] = []

    def __post_init__(self) -> None:
        reachable = {self.initial, *(transition.to for transition in self.transitions)}
        named = [t.source for t in self.transitions] + [s for g in self.gates for s in g.states]
        for state in named:
            if state not in reachable:
                raise ValueError(f"nothing leads to {state!r}{did_you_mean(state, reachable)}")
        if not all(gate.tools for gate in self.gates):
            raise ValueError("a gate needs `tools`")


class Progress(Struct):
    state: str
    title: str | None = None


class Move(Struct):
    to: str


@plugin("workflow", settings=Settings, version="1")
def workflow(api: PluginApi[Settings]) -> None:
    settings = api.settings
    progress = api.session_extension(
        "workflow",
        Progress,
        description="Where the session is in the workflow",
        default=Progress(settings.initial, settings.title),
        slot_key="approvalSnapshot",
        inherit=True,
    )

    gates = [(ToolPatterns(gate.tools), gate.states) for gate in settings.gates]
    steps = [(ToolPatterns(step.tools), step) for step in settings.transitions]

    # One policy, so that a call is gated by the state it found and moves at most one step.
    @api.trusted_tool_policy("gate", description="Allow tools by state, and move the state on")
    def gate(call: ToolCall, ctx: PolicyContext) -> Verdict:
        now = ctx.get(progress)
        for tools, states in gates:
            if tools.matches(call.tool) and now.state not in states:
                needed = " or ".join(states) or "no state"
                return Deny(f"the workflow is in {now.state}, and this tool needs {needed}")
        for tools, step in steps:
            if step.source == now.state and tools.matches(call.tool):
                return Allow(progress.becomes(Progress(step.to, now.title)))
        return None

    @api.session_action("move", description="Move the workflow along one of its transitions")
    async def move(params: Move, ctx: ActionContext) -> Progress:
        def advance(now: Progress) -> Progress:
            ways = [step.to for step in settings.transitions if step.source == now.state]
            if params.to not in ways:
                raise UsageError(f"{now.state} leads to: {', '.join(ways) or 'nothing'}")
            return Progress(params.to, now.title)

        return await progress.update(ctx.session_key, advance)
