"""One line to guard an agent framework's tool calls. Each module needs the extra of its framework.

`pydantic_ai`, `langchain`, `openai_agents`, `adk` and `mcp` only translate. What they have in
common is in `_checker`, `_running` and `_conversation`. `_hooks` and `_mcp_proxy` are behind
the commands `hook` and `mcp-proxy`. Importing this package imports no framework.
"""

from plugward.adapters._checker import Caller, Resolver
from plugward.adapters._tokens import ModelCalls

__all__ = ["Caller", "ModelCalls", "Resolver"]
