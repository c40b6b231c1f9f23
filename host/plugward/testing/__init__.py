"""Testing plugins and stores with pytest.

This is also the pytest plugin that offers the `plugin_host` fixture. The host's own types that a
test may need are repeated here, so that a plugin's author imports nothing from the host.
"""

try:
    import pytest
except ImportError as error:
    from plugward.sdk import MissingExtraError

    message = "plugward.testing needs pytest; install it with: pip install pytest"
    raise MissingExtraError(message) from error

pytest.register_assert_rewrite("plugward.testing._stores")

from plugward.host import Decision, LoadError, PluginConfig, hookspec  # noqa: E402
from plugward.testing._clock import Clock  # noqa: E402
from plugward.testing._fixtures import StartHost, _plugin_hosts, plugin_host  # noqa: E402, F401
from plugward.testing._host import PluginHost  # noqa: E402
from plugward.testing._stores import StoreConformance, StoreFaultConformance  # noqa: E402
from plugward.testing._terminal import Terminal  # noqa: E402

__all__ = [
    "Clock",
    "Decision",
    "LoadError",
    "PluginConfig",
    "PluginHost",
    "StartHost",
    "StoreConformance",
    "StoreFaultConformance",
    "Terminal",
    "hookspec",
    "plugin_host",
]
