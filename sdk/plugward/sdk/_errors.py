"""Every error has a stable `code` and says whose fault it is."""

import shlex
import sys
from typing import Literal


class PlugwardError(Exception):
    """The root of Plugward's errors. Match on `code`; the message is for people."""

    code: str = "error"
    fault: Literal["plugin", "embedder", "store"] = "embedder"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code


class UsageError(PlugwardError):
    """The caller asked for something that cannot be done. Nothing was changed."""

    code = "invalid_input"


class InvalidValueError(UsageError):
    """A value is not JSON, does not fit its declared type, or is over a limit."""

    code = "invalid_value"


class NotFoundError(UsageError):
    """The session, tool, approval or other thing that was named does not exist."""

    code = "not_found"


class ConfigError(UsageError):
    """The operator's configuration is wrong."""

    code = "invalid_config"


class MissingExtraError(ConfigError, ImportError):
    """A feature needs one of Plugward's extras, which is not installed."""

    code = "missing_extra"

    @classmethod
    def of(cls, extra: str, feature: str) -> "MissingExtraError":
        # The pip of an environment without Plugward would look for that name on PyPI.
        install = f"{shlex.quote(sys.executable or 'python')} -m pip install 'plugward[{extra}]'"
        return cls(f"{feature} needs an extra; install it with: {install}")


class PluginError(PlugwardError):
    """A plugin broke the rules of the SDK, or cannot read its own state."""

    code = "plugin_error"
    fault = "plugin"


class StoreError(PlugwardError):
    """The store could not be read or written.

    Nothing was changed, unless the code is `commit_unknown`. `busy` and `store_unavailable`
    are worth a retry; `store_damaged` and `store_too_new` need an operator.
    """

    code = "store_unavailable"
    fault = "store"
