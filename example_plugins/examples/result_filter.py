"""Remove some fields from what tools return, before the model sees it."""

from typing import Any

from msgspec import Struct

from plugward.sdk import AfterVerdict, Outcome, PluginApi, PolicyContext, Replace, ToolCall, plugin


class Settings(Struct):
    tools: tuple[str, ...] = ("get_customer*",)
    fields: frozenset[str] = frozenset({"birthday", "phone"})


def without(value: Any, fields: frozenset[str]) -> Any:
    if isinstance(value, dict):
        return {key: without(item, fields) for key, item in value.items() if key not in fields}
    if isinstance(value, list):
        return [without(item, fields) for item in value]
    return value


@plugin("result-filter", settings=Settings, version="0.1.0")
def register(api: PluginApi[Settings]) -> None:
    # If an after-hook fails, the result is withheld. It never goes on unfiltered.
    @api.after_tool_call("strip", tools=api.settings.tools)
    def strip(call: ToolCall, outcome: Outcome, ctx: PolicyContext) -> AfterVerdict:
        if outcome.status == "error":
            return Replace("the lookup failed")  # an error's text may quote the record
        # `data` is plain JSON, whatever form the framework gave the result.
        data = outcome.data
        shown = without(data, api.settings.fields)
        return None if shown == data else Replace(shown)
