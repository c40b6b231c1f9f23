"""The operator's command line.

Exit status: 0 done, 1 failed, 2 wrong usage. `check` adds 3 for a denial and 4 for a pending call.
"""

import sys

TYPE_CHECKING = False  # a hook runs twice for each tool call, and has no time to import `typing`
if TYPE_CHECKING:
    from collections.abc import Sequence

__all__ = ["main"]


def main(arguments: "Sequence[str] | None" = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words[:1] == ["hook"]:
        from plugward.cli._hook import client

        client.run_if_plain(words[1:])
    if arguments is None:  # so the process is ours
        _import_the_host()
    from plugward.cli._main import run

    run(words)


def _import_the_host() -> None:
    """Out of the collector's sight. It would go through all that imports make, again and again."""
    import gc

    gc.disable()
    __import__("plugward.cli._common")
    gc.freeze()
    gc.enable()
