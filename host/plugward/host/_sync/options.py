"""The keyword arguments of `Host` and of `Host.from_config`, for type checkers."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from plugward.host._base.clock import TimeSource
from plugward.host._base.config import RecordOptions, SessionOptions
from plugward.stores import Store


class _Common(TypedDict, total=False):
    clock: TimeSource | None
    hookspecs: Iterable[object]
    background: bool


class FileOptions(_Common, total=False):
    store: str | os.PathLike[str] | Store | None


class HostOptions(_Common, total=False):
    plugins: Iterable[object]
    trust: Iterable[str]
    settings: Mapping[str, Any] | None
    policy_timeout: float
    check_timeout: float
    records: RecordOptions | None
    sessions: SessionOptions | None
