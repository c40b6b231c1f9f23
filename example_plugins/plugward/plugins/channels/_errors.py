"""The plugin's errors. No message holds a token, or a value that might be one."""

from plugward.sdk import PlugwardError, UsageError

_MOST_LISTED = 10


class ChannelError(UsageError):
    """An operation on the registry was refused, and changed nothing."""


class GatewayError(PlugwardError):
    """The credential gateway did not do what it was asked."""

    code = "gateway_unavailable"
    fault = "store"


class SendError(PlugwardError):
    """A message was not sent, or with the code `send_unknown`, may or may not have been."""

    code = "send_failed"


def listing(lines: list[str]) -> str:
    """One to a line, and no more than a person would read."""
    rest = len(lines) - _MOST_LISTED
    return "\n".join([*lines[:_MOST_LISTED], f"and {rest:,} more"] if rest > 0 else lines)
