"""Following a shell line without running it, to learn what each of its commands would do."""

from plugward.plugins.coding._shell.walk import Shell

__all__ = ["Shell"]
