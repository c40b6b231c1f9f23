"""All that a plugin author imports: types and protocols, and no I/O.

Start at `plugin` and `PluginApi`. Events are in `plugward.sdk.events`, and helpers for untrusted
text in `plugward.sdk.text`.
"""

from msgspec import UNSET

from plugward.sdk._api import PluginApi
from plugward.sdk._approvals import ApprovalInfo, ApprovalStatus, Question
from plugward.sdk._calls import CallKind, Outcome, ToolCall
from plugward.sdk._conditions import Condition, Expression
from plugward.sdk._contexts import (
    ActionContext,
    CleanupContext,
    CommandContext,
    PolicyContext,
    Subject,
    ToolContext,
)
from plugward.sdk._errors import (
    ConfigError,
    InvalidValueError,
    MissingExtraError,
    NotFoundError,
    PluginError,
    PlugwardError,
    StoreError,
    UsageError,
)
from plugward.sdk._jobs import JobContext, JobHandle
from plugward.sdk._patterns import ToolPatterns
from plugward.sdk._plugin import Plugin, hookimpl, plugin
from plugward.sdk._state import Effect, KeyedState, KeyedValue, SessionExtension, Transaction
from plugward.sdk._transcripts import Message, SessionInfo, Transcripts
from plugward.sdk._verdicts import (
    AfterVerdict,
    Allow,
    Ask,
    Deny,
    HookVerdict,
    Replace,
    Rewrite,
    Verdict,
)

__all__ = [
    "UNSET",
    "ActionContext",
    "AfterVerdict",
    "Allow",
    "ApprovalInfo",
    "ApprovalStatus",
    "Ask",
    "CallKind",
    "CleanupContext",
    "CommandContext",
    "Condition",
    "ConfigError",
    "Deny",
    "Effect",
    "Expression",
    "HookVerdict",
    "InvalidValueError",
    "JobContext",
    "JobHandle",
    "KeyedState",
    "KeyedValue",
    "Message",
    "MissingExtraError",
    "NotFoundError",
    "Outcome",
    "Plugin",
    "PluginApi",
    "PluginError",
    "PlugwardError",
    "PolicyContext",
    "Question",
    "Replace",
    "Rewrite",
    "SessionExtension",
    "SessionInfo",
    "StoreError",
    "Subject",
    "ToolCall",
    "ToolContext",
    "ToolPatterns",
    "Transaction",
    "Transcripts",
    "UsageError",
    "Verdict",
    "hookimpl",
    "plugin",
]
