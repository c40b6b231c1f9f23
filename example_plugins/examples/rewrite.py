"""Keep searches small, by rewriting their params before any policy sees them."""

from msgspec import Struct

from plugward.sdk import Deny, HookVerdict, PluginApi, PolicyContext, Rewrite, ToolCall, plugin


class Settings(Struct):
    tools: tuple[str, ...] = ("search*",)
    most: int = 20


@plugin("rewrite", settings=Settings, version="0.1.0")
def register(api: PluginApi[Settings]) -> None:
    most = api.settings.most

    # A hook needs no trust. Policies, approvers and the tool all get what it returns.
    @api.before_tool_call("cap-limit", tools=api.settings.tools)
    def cap_limit(call: ToolCall, ctx: PolicyContext) -> HookVerdict:
        # The params come from a model, so they may be missing, or of any type.
        limit = call.params.get("limit")
        if limit is not None and (type(limit) is not int or limit < 1):
            return Deny("`limit` must be a whole number from 1")
        if limit is not None and limit <= most:
            return None
        # `call.params` is this hook's own copy, so to change it in place would do nothing.
        return Rewrite({**call.params, "limit": most})
