"""Which plugins a host was told to load."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

from plugward.host._base.config import Config, PluginConfig, saved_at
from plugward.host._plugins.discovery import label
from plugward.sdk import ConfigError

T = TypeVar("T")


@dataclass(frozen=True)
class Selection:
    """`trust` and `settings` are shorthand for fields of the plugins' `PluginConfig`s."""

    plugins: Sequence[object] = ()
    trust: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    file: Path | None = None
    mentioned: Sequence[str] = ()
    """The ids just given in `trust` and `settings`. One that is not loaded is a typo."""
    variables: Mapping[str, str] | None = field(default=None, repr=False)
    """Those that were expanded in the file, or `None` if it expands none."""
    saved_at: int | None = None
    """When the file had last been saved, at the time that it was read."""

    @classmethod
    def of(cls, config: Config) -> "Selection":
        plugins, variables = config.plugins, config._variables
        return cls(plugins, file=config.path, variables=variables, saved_at=config._saved_at)

    @property
    def is_stale(self) -> bool:
        """Whether the file has been saved since it was read."""
        return bool(self.file and self.saved_at and saved_at(self.file) != self.saved_at)

    def amended(
        self,
        plugins: Iterable[object] | None,
        trust: Iterable[str] | None,
        settings: Mapping[str, Any] | None,
    ) -> "Selection":
        """What is `None` stays, and so do the settings of each plugin that is given none."""
        trusted = None if trust is None else _listed(trust, "trust")
        if not all(isinstance(id, str) for id in trusted or ()):
            raise ConfigError('trust holds the ids of plugins; write trust=["my-plugin"]')
        if not isinstance(settings, Mapping | None):
            raise ConfigError('settings go by plugin id; write settings={"my-plugin": ...}')
        listed = self.plugins if plugins is None else _listed(plugins, "plugins")
        kept = self.settings if plugins is None else self._settings_for(listed)
        return Selection(
            listed,
            self.trust if trusted is None else trusted,
            {**kept, **(settings or {})},
            self.file,
            (*(trusted or ()), *(settings or ())),
            self.variables,
            self.saved_at,
        )

    def _settings_for(self, plugins: Sequence[object]) -> dict[str, Any]:
        """A plugin that is named again keeps its settings, since its defaults may guard nothing."""
        named = {
            label(p if isinstance(p, PluginConfig) else PluginConfig(cast(Any, p))) for p in plugins
        }
        own = {
            label(old): old.settings
            for old in self.plugins
            if isinstance(old, PluginConfig) and old.settings is not None and label(old) in named
        }
        given = [p for p in plugins if isinstance(p, PluginConfig) and p.settings is not None]
        replaced = set(map(label, given))
        return {id: v for id, v in {**own, **self.settings}.items() if id not in replaced}


def _listed(items: Iterable[T], what: str) -> tuple[T, ...]:
    if isinstance(items, str | os.PathLike) or not isinstance(items, Iterable):
        raise ConfigError(f"{what} must be a list; write {what}=[...]")
    return tuple(items)
