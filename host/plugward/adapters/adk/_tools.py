"""An ADK tool, seen from the gate: how it reads its arguments, and how it says that it failed."""

import copy
from typing import Any

from google.adk.plugins import BasePlugin, PluginManager
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.function_tool import FunctionTool
from google.adk.tools.tool_context import ToolContext
from pydantic import BaseModel

from plugward.adapters._arguments import Json, Reader, by_remote_schema, by_schema
from plugward.adapters._frameworks import rely_on
from plugward.adapters._running import as_text
from plugward.adapters._validated import plain_params


def require_private_names() -> None:
    probes = {
        "NodeInterruptedError": interruption,
        "_live_caller._pending_response": stream_notice,
        "BaseTool._get_declaration": lambda: BaseTool._get_declaration,
        "FunctionTool._preprocess_args": lambda: FunctionTool._preprocess_args,
        "ToolContext._invocation_context": lambda: (
            "_invocation_context" in ToolContext.get_invocation_context.__code__.co_names
        ),
    }
    rely_on("google-adk", probes)


def interruption() -> type[BaseException]:
    """What unwinds a tool that runs a workflow, when a call inside it asks for a confirmation."""
    from google.adk.workflow._errors import NodeInterruptedError

    return NodeInterruptedError


def stream_notice() -> Json:
    """What live mode passes off as the result of a streaming tool, before it starts the tool."""
    from google.adk.flows.llm_flows.tools._live_caller import _pending_response

    return _pending_response()


def reader_of(tool: BaseTool) -> Reader | None:
    if (declared := tool._get_declaration()) is None:
        return None
    if not isinstance(schema := declared.parameters_json_schema, dict):
        if declared.parameters is None:
            return None
        schema = declared.parameters.json_schema.model_dump(
            mode="json", by_alias=True, exclude_none=True
        )
    if not isinstance(tool, FunctionTool):
        return (by_remote_schema if hasattr(tool, "raw_mcp_tool") else by_schema)(schema)

    def read(given: Json) -> tuple[Json, Json]:
        # ADK builds the models among the args, and their validators may take or make anything.
        built = {k: v for k, v in tool._preprocess_args(given).items() if _holds_a_model(v)}
        judged, sent = by_schema(schema)({k: v for k, v in given.items() if k not in built})
        return judged | plain_params(built, given), sent | {key: given[key] for key in built}

    return read


def _holds_a_model(value: object) -> bool:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, BaseModel) or any(map(_holds_a_model, parts))


def error_in(result: object) -> str | None:
    if not isinstance(result, dict):
        return None
    if result.get("isError") is True or result.get("is_error") is True:  # from an MCP server
        return as_text(result.get("content") or result)
    if result.get("status") == "error":  # as ADK's manual advises
        return as_text(result.get("error_message") or result)
    return as_text(result["error"]) if result.get("error") else None


def with_plugin(
    tool: BaseTool, context: ToolContext, plugin: BasePlugin
) -> tuple[BaseTool, ToolContext]:
    """An `AgentTool` that shuts out the app's plugins must still let this one in."""
    if not isinstance(tool, AgentTool) or tool.include_plugins:
        return tool, context
    tool, context = copy.copy(tool), copy.copy(context)
    tool.include_plugins = True
    alone: dict[str, Any] = {"plugin_manager": PluginManager([plugin])}
    context._invocation_context = context._invocation_context.model_copy(update=alone)
    return tool, context
