"""What the operator chooses, in Python or in `plugward.toml`."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from plugward.host._shapes import fit
from plugward.sdk import ConfigError, UsageError
from plugward.sdk.text import decode
from plugward.stores import is_path

MAX_CONFIG_BYTES = 2**20

Mode = Literal["enforce", "shadow"]
Grant = Literal["transcripts"]
_Seconds = Annotated[float, Meta(gt=0, le=86_400)]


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


class _PluginTable(Struct):
    source: str | None = None
    enabled: bool = True
    trusted: bool = False
    mode: Mode = "enforce"
    optional: bool = False
    grants: tuple[Grant, ...] = ()
    settings: dict[str, Any] = {}


class _File(Struct):
    store: Annotated[str, Meta(min_length=1)] = "plugward.db"
    policy_timeout: _Seconds = 5.0
    check_timeout: _Seconds = 30.0
    records: RecordOptions = RecordOptions()
    plugins: dict[str, _PluginTable] = {}


@dataclass(frozen=True)
class Config:
    """A config file, with its relative paths resolved."""

    path: Path
    store: str = field(repr=False)  # a URL may hold a password
    policy_timeout: float
    check_timeout: float
    records: RecordOptions
    plugins: tuple[PluginConfig, ...]

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Config":
        path = Path(path).expanduser()
        file = _parse(path)
        folder = path.absolute().parent
        store = str(folder / Path(file.store).expanduser()) if is_path(file.store) else file.store
        plugins = tuple(
            PluginConfig(
                id,
                trusted=table.trusted,
                settings=table.settings,
                mode=table.mode,
                optional=table.optional,
                grants=table.grants,
                source=table.source and folder / Path(table.source).expanduser(),
            )
            for id, table in file.plugins.items()
            if table.enabled
        )
        timeouts = file.policy_timeout, file.check_timeout
        return cls(path.absolute(), store, *timeouts, file.records, plugins)


def _parse(path: Path) -> _File:
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the config file {path}: {error.strerror}") from None
    if len(data) > MAX_CONFIG_BYTES:
        raise ConfigError(f"{path} is over the limit of {MAX_CONFIG_BYTES:,} bytes")
    try:
        table = tomllib.loads(decode(data, str(path)))
        plugins = table.get("plugins")
        for id, entry in plugins.items() if isinstance(plugins, dict) else ():
            fit(entry, _PluginTable, f"{path}: [plugins.{id}]")  # for an error that names the id
        file: _File = fit(table, _File, str(path))
    except (tomllib.TOMLDecodeError, RecursionError, ConfigError) as error:
        raise ConfigError(f"{path}: {error}") from None
    except UsageError as error:
        raise ConfigError(str(error)) from None
    return file
