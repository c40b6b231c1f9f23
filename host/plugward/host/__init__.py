"""Embedding Plugward in a server. Start at `Host`; the other names are what it takes and returns.

Inside, `_gate` judges calls, `_plugins` loads and runs plugins, `_state` keeps their state, and
`_storage` commits it. `_approvals`, `_history` and `_sessions` are behind the attributes of a host.
docs/architecture.md has the order in which they may import each other.
"""

import importlib
from typing import TYPE_CHECKING

from plugward.host._approvals.operators import Operator
from plugward.host._base.config import Config, PluginConfig, RecordOptions, SessionOptions
from plugward.host._fleet.api import WorkerReload
from plugward.host._fleet.workers import Worker
from plugward.host._gate.run import Run
from plugward.host._host import Host, Statistics
from plugward.host._housekeeping import Tidied
from plugward.host._model.approvals import Approval, Grant, Vote
from plugward.host._model.decision import (
    ApprovalPending,
    Decision,
    ToolDenied,
    ToolFailed,
    Withheld,
)
from plugward.host._model.grants import Remember
from plugward.host._model.halts import Halt
from plugward.host._model.jobs import Job, Queue
from plugward.host._model.records import Change, DecisionRecord, Report, Step
from plugward.host._plugins.changes import Reloaded
from plugward.host._plugins.discovery import installed_plugins
from plugward.host._plugins.events import HookResult
from plugward.host._plugins.hookspecs import hookspec
from plugward.host._plugins.inspection import inspect_plugin
from plugward.host._plugins.loader import LoadError
from plugward.host._plugins.services import ServiceHealth
from plugward.host._registry import (
    Command,
    ExtensionInfo,
    GuardInfo,
    Isolation,
    Operation,
    PluginInfo,
)
from plugward.host._runtime import Diagnostic
from plugward.host._sessions.cleanup import CleanupFailure, CleanupResult
from plugward.host._sessions.entry import SessionEntry
from plugward.host._sessions.injections import Injection
from plugward.host._sessions.transfer.copies import SessionCopy
from plugward.host._sessions.transfer.restore import Restored
from plugward.host._sessions.transfer.sources import SourceEvent
from plugward.host._state.audit import AuditEntry
from plugward.sdk import Question

if TYPE_CHECKING:
    from plugward.host._history.erasure import Erased
    from plugward.host._history.replay import Replayed
    from plugward.host._sync import SyncHost, SyncRun
else:  # a host that lives for one call has no use for these, and no time to import them
    _LATER = {
        "Erased": "_history.erasure",
        "Replayed": "_history.replay",
        "SyncHost": "_sync",
        "SyncRun": "_sync",
    }

    def __getattr__(name: str) -> object:
        if name not in _LATER:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LATER[name]}"), name)


__all__ = [
    "Approval",
    "ApprovalPending",
    "AuditEntry",
    "Change",
    "CleanupFailure",
    "CleanupResult",
    "Command",
    "Config",
    "Decision",
    "DecisionRecord",
    "Diagnostic",
    "Erased",
    "ExtensionInfo",
    "Grant",
    "GuardInfo",
    "Halt",
    "HookResult",
    "Host",
    "Injection",
    "Isolation",
    "Job",
    "LoadError",
    "Operation",
    "Operator",
    "PluginConfig",
    "PluginInfo",
    "Question",
    "Queue",
    "RecordOptions",
    "Reloaded",
    "Remember",
    "Replayed",
    "Report",
    "Restored",
    "Run",
    "ServiceHealth",
    "SessionCopy",
    "SessionEntry",
    "SessionOptions",
    "SourceEvent",
    "Statistics",
    "Step",
    "SyncHost",
    "SyncRun",
    "Tidied",
    "ToolDenied",
    "ToolFailed",
    "Vote",
    "Withheld",
    "Worker",
    "WorkerReload",
    "hookspec",
    "inspect_plugin",
    "installed_plugins",
]
