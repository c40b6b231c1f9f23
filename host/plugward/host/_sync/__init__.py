"""`SyncHost`: a `Host` on a thread of its own, behind verbs that block."""

from plugward.host._sync.host import SyncHost, SyncRun

__all__ = ["SyncHost", "SyncRun"]
