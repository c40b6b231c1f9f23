"""Which plugins a host was told to load."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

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

    def amended(
        self,
        plugins: Iterable[object] | None,
        trust: Iterable[str] | None,
        settings: Mapping[str, Any] | None,
    ) -> "Selection":
        """What is `None` stays."""
        trusted = None if trust is None else _listed(trust, "trust")
        if not all(isinstance(id, str) for id in trusted or ()):
            raise ConfigError('trust holds the ids of plugins; write trust=["my-plugin"]')
        if not isinstance(settings, Mapping | None):
            raise ConfigError('settings go by plugin id; write settings={"my-plugin": ...}')
        return Selection(
            self.plugins if plugins is None else _listed(plugins, "plugins"),
            self.trust if trusted is None else trusted,
            self.settings if settings is None else dict(settings),
            self.file,
            (*(trusted or ()), *(settings or ())),
        )


def _listed(items: Iterable[T], what: str) -> tuple[T, ...]:
    if isinstance(items, str | os.PathLike) or not isinstance(items, Iterable):
        raise ConfigError(f"{what} must be a list; write {what}=[...]")
    return tuple(items)
