"""Importing NemoClaw's files. Nothing outside this package knows their shapes."""

from plugward.plugins.channels._nemoclaw.importer import Imported, import_files

__all__ = ["Imported", "import_files"]
