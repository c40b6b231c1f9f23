"""What the operator chooses, in Python or in `plugward.toml`."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from plugward.host._base.shapes import UnknownKeyError, fit
from plugward.host._base.toml import read_toml
from plugward.host._base.variables import concealed, expanded
from plugward.sdk import ConfigError, UsageError
from plugward.stores import is_path

Mode = Literal["enforce", "shadow"]
Grant = Literal["transcripts", "rewrite", "results"]
_Seconds = Annotated[float, Meta(gt=0, le=86_400, description="seconds")]


@dataclass(frozen=True)
class PluginConfig:
    """One plugin to load: an object, an installed plugin's id, or an id with its `source` file."""

    plugin: object
    _: KW_ONLY
    trusted: bool = False
    settings: Mapping[str, Any] | object | None = None
    mode: Mode = "enforce"
    optional: bool = False
    grants: Sequence[Grant] = ()
    source: str | os.PathLike[str] | None = None
    isolated: bool = False
    """Run it in a confined process of its own."""
    allow: Mapping[str, Any] | None = None
    """What an isolated plugin may do beyond the least, with the keys of `Allowance`."""


class Allowance(Struct, frozen=True, kw_only=True):
    """What the operator lets an isolated plugin do."""

    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    network: bool = False
    env: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    """The names, or globs, of the tools that it may offer."""
    memory_mb: Annotated[int, Meta(ge=128, le=2**20, description="MiB, from 128")] = 1024
    unconfined: bool = False
    """Load it even where it cannot be confined."""


class RecordOptions(Struct, frozen=True, kw_only=True):
    """How decisions are recorded. In `plugward.toml` this is the `[records]` table."""

    durable: bool = False
    """Commit even the record of a decision that changes nothing before returning it."""
    buffer: int = 10_000
    """How many records may wait for a commit before checks do."""
    retention_days: float | None = None
    """Prune older records in the background. By default they are kept."""
    max_value_bytes: int = 8192
    """Params and effects that are larger are cut."""
    redact_keys: tuple[str, ...] = ()
    """More names whose values are secret."""
    redact_patterns: tuple[str, ...] = ()
    """More regular expressions that match secrets."""
    unredacted_keys: tuple[str, ...] = ()
    """Keys that look secret and are not, such as `page_token`."""

    def __post_init__(self) -> None:
        if self.buffer < 1 or self.max_value_bytes < 256:
            raise ConfigError("records: buffer must be 1 or more, and max_value_bytes 256 or more")
        if self.retention_days is not None and not 0 < self.retention_days <= 36_500:
            raise ConfigError("records: retention_days must be above 0 and up to 36,500")
        if str in map(type, (self.redact_keys, self.redact_patterns, self.unredacted_keys)):
            raise ConfigError("records: keys and patterns are given as lists, not as one string")
        for pattern in self.redact_patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ConfigError(f"records: redact_patterns: {pattern!r}: {error}") from None


class SessionOptions(Struct, frozen=True, kw_only=True):
    """How long sessions are kept. In `plugward.toml` this is the `[sessions]` table."""

    idle_days: float | None = None
    """Delete a family of sessions with no check, message or write for this long."""

    def __post_init__(self) -> None:
        if self.idle_days is not None and not 0 < self.idle_days <= 36_500:
            raise ConfigError("sessions: idle_days must be above 0 and up to 36,500")


class HookOptions(Struct, frozen=True, kw_only=True):
    """How `plugward hook` answers. In `plugward.toml` this is the `[hook]` table."""

    ask: Literal["inbox", "agent"] = "inbox"
    """Where a question goes: to the approvals that wait, or to the agent's own prompt."""


class _PluginTable(Struct):
    source: str | None = None
    enabled: bool = True
    trusted: bool = False
    mode: Mode = "enforce"
    optional: bool = False
    grants: tuple[Grant, ...] = ()
    settings: dict[str, Any] = {}
    isolated: bool = False
    allow: dict[str, Any] | None = None


class _File(Struct):
    expand_env: bool = False
    store: Annotated[str, Meta(min_length=1)] = "plugward.db"
    policy_timeout: _Seconds = 5.0
    check_timeout: _Seconds = 30.0
    records: RecordOptions = RecordOptions()
    sessions: SessionOptions = SessionOptions()
    hook: HookOptions = HookOptions()
    plugins: dict[str, _PluginTable] = {}


FILE_KEYS, PLUGIN_KEYS = _File.__struct_fields__, _PluginTable.__struct_fields__


@dataclass(frozen=True, kw_only=True)
class Config:
    """A config file, with its relative paths resolved."""

    path: Path
    store: str = field(repr=False)  # a URL may hold a password
    policy_timeout: float
    check_timeout: float
    records: RecordOptions
    plugins: tuple[PluginConfig, ...]
    sessions: SessionOptions = field(default_factory=SessionOptions)
    hook: HookOptions = field(default_factory=HookOptions)
    _variables: Mapping[str, str] | None = field(default=None, repr=False)
    """Those that were expanded, or `None` without `expand_env`."""
    disabled: tuple[str, ...] = ()
    """The ids of the plugins that it switches off."""
    _empty: bool = field(default=False, repr=False)
    """The file has no key at all, as when an editor is halfway through saving it."""
    _saved_at: int | None = field(default=None, repr=False, compare=False)

    @classmethod
    def read(cls, path: str | os.PathLike[str], *, plugins: bool = True) -> "Config":
        """Without `plugins`, their tables are passed over, and so are the variables in them."""
        path = Path(path).expanduser()
        saved, keys = saved_at(path), read_toml(path)
        variables: dict[str, str] | None = {} if keys.get("expand_env") is True else None
        file = _parse(path, keys if plugins else keys | {"plugins": {}}, variables)
        folder = path.absolute().parent
        store = str(folder / Path(file.store).expanduser()) if is_path(file.store) else file.store
        enabled = tuple(
            PluginConfig(
                id,
                trusted=table.trusted,
                settings=table.settings,
                mode=table.mode,
                optional=table.optional,
                grants=table.grants,
                source=table.source and folder / Path(table.source).expanduser(),
                isolated=table.isolated,
                allow=table.allow,
            )
            for id, table in file.plugins.items()
            if table.enabled
        )
        return cls(
            path=path.absolute(),
            store=store,
            policy_timeout=file.policy_timeout,
            check_timeout=file.check_timeout,
            records=file.records,
            sessions=file.sessions,
            hook=file.hook,
            _variables=variables,
            _saved_at=saved,
            plugins=enabled,
            disabled=tuple(id for id, table in file.plugins.items() if not table.enabled),
            _empty=not keys.keys() - {"expand_env"},
        )


def saved_at(path: Path) -> int | None:
    with suppress(OSError, ValueError):
        return path.stat().st_mtime_ns
    return None


def _parse(path: Path, table: dict[str, Any], variables: dict[str, str] | None) -> _File:
    try:
        if variables is not None:
            table = expanded(table, os.environ, variables)
        plugins = table.get("plugins", {})
        if not isinstance(plugins, dict):
            raise UsageError("`plugins` is not a list; give each plugin a table, [plugins.ID]")
        for id, entry in plugins.items():
            _check_plugin(id, entry)
        file: _File = fit(table, _File, "")
        _check_path("store", file.store)
    except UsageError as error:
        raise ConfigError(f"{path}: {concealed(str(error), variables or {})}") from None
    return file


def _check_plugin(id: str, entry: object) -> None:
    """Each table is checked by itself, for an error that names its id."""
    try:
        table: _PluginTable = fit(entry, _PluginTable, f"[plugins.{id}]")
    except UnknownKeyError as error:
        if not error.has_guess:  # no key of ours is near, so it may well be a setting
            raise UsageError(f"{error}; its own settings go in [plugins.{id}.settings]") from None
        raise
    _check_path(f"[plugins.{id}]: source", table.source or "")


def _check_path(key: str, path: str) -> None:
    """Taken as it is, such a store would be a new and empty one, with every budget full again."""
    if re.search(r"^\$\w|^%\w+%|\$\{\w+\}", path):
        raise UsageError(
            f"{key} names an environment variable, and those are not expanded"
            f" unless you set `expand_env = true` and write ${{NAME}}"
        )
    if re.search(r"[\x00-\x1f]", path.strip()):
        raise UsageError(f"{key} holds a control character; put a Windows path in 'single quotes'")
