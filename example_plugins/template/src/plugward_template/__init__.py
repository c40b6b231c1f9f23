"""Cap how often a session may call some tools."""

from msgspec import Struct

from plugward.sdk import Allow, Deny, PluginApi, PolicyContext, ToolCall, Verdict, plugin


class Settings(Struct):
    tools: tuple[str, ...] = ("pay*",)
    limit: int = 5


@plugin("template", settings=Settings, version="0.1.0")
def register(api: PluginApi[Settings]) -> None:
    used = api.session_extension("used", int, description="Calls so far", default=0)

    @api.trusted_tool_policy("cap", description="Cap calls", tools=api.settings.tools)
    def cap(call: ToolCall, ctx: PolicyContext) -> Verdict:
        count = ctx.get(used)
        if count >= api.settings.limit:
            return Deny(f"the limit of {api.settings.limit} calls is spent")
        # The host commits this effect with the decision, and only if the call is allowed.
        return Allow(used.becomes(count + 1))
