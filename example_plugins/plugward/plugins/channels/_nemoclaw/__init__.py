"""Importing NemoClaw's files. Nothing outside this package knows their shapes.

For each sandbox, the first of these decides: what the registry already knows; the flat list
`messagingChannels`, even an empty one; a valid plan; an unfinished session; a probe of the gateway.
Failing all, its channels are `unknown`, which is never shown as none.

Three pieces of compatibility code exist because the fault cannot be mended at its source:

- A row may have flat fields, a plan or both, as NemoClaw's versions wrote them. The import writes
  one shape. This goes when `import` does (`test_import.py`).
- A legacy row never recorded its channels, so each operation starts by probing for them. This goes
  when `import` does and no store has an unknown row (`test_backfill.py`).
- A gateway can fail at any time, and an outage must not read as "no channels" and hide a conflict.
  So the probe returns each failed row with its reason. This goes when legacy rows do.
"""

from plugward.plugins.channels._nemoclaw.importer import Imported, import_files

__all__ = ["Imported", "import_files"]
