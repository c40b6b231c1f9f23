from plugward.sdk import Ask, PluginApi, PolicyContext, ToolCall, Verdict, plugin


@plugin("large-payments")
def large_payments(api: PluginApi[None]) -> None:
    @api.trusted_tool_policy("ask", description="A person approves payments over 100", tools="pay")
    def ask(call: ToolCall, ctx: PolicyContext) -> Verdict:
        amount = call.params["amount"]
        return Ask(f"Pay {amount}?") if amount > 100 else None
