"""Which messaging channels each sandbox has, and a policy that blocks sending on the others.

[plugins.channels.settings]
credentials_dir = "credentials"
tools = { slack = ["slack_*"] }

Decisions are plain functions in `_catalogue`, `_inputs`, `_rows`, `_conflicts` and `_nemoclaw`.
Every operation reads through `_operation`, and changes the gateway through `_journal`.
"""

from plugward.plugins.channels._errors import ChannelError, GatewayError, SendError
from plugward.plugins.channels._gateway import Gateway, Presence
from plugward.plugins.channels._local import LocalGateway
from plugward.plugins.channels._plugin import channels
from plugward.plugins.channels._registry import Registry

__all__ = [
    "ChannelError",
    "Gateway",
    "GatewayError",
    "LocalGateway",
    "Presence",
    "Registry",
    "SendError",
    "channels",
]
