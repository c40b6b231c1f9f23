"""Moving sessions in from OpenClaw, pi, Claude Code and Codex, and back out to OpenClaw.

`_legacy` and `_sqlite` find sessions on disk. `_entries`, `_events`, `_claude` and `_codex`
translate them, without I/O. `_importer` hands the result to a host, which decides what is new.
"""

from plugward.openclaw._export import export_openclaw
from plugward.openclaw._import import import_openclaw
from plugward.openclaw._loose import import_transcripts
from plugward.openclaw._reports import ExportReport, ImportedSession, ImportReport, Notice

__all__ = [
    "ExportReport",
    "ImportReport",
    "ImportedSession",
    "Notice",
    "export_openclaw",
    "import_openclaw",
    "import_transcripts",
]
