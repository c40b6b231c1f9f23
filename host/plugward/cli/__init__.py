"""The operator's command line.

Exit status: 0 done, 1 failed, 2 wrong usage. `check` adds 3 for a denial and 4 for a pending call.
"""

from plugward.cli._main import main

__all__ = ["main"]
