"""A plugin's declaration of some state, and the way between its values and stored JSON."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

import msgspec
from msgspec import UNSET, Raw

from plugward.host._base import values
from plugward.host._base.callback import Callback, Fault
from plugward.host._base.shapes import has_numeric_keys
from plugward.host._model import layout
from plugward.host._model.layout import KeyedEntry, Value
from plugward.sdk import InvalidValueError, PluginError

_CENTURY = 36_500 * 86_400


class Checked(Value, dict=True):
    """A value that an isolated plugin has held against its type, and that is within the limits."""

    def with_slot(self, slot: Raw | Fault | None) -> "Checked":
        """The projection rides along outside the fields, so it is not stored with the value."""
        vars(self)["slot"] = slot
        return self

    @property
    def slot(self) -> Raw | Fault | None:
        slot: Raw | Fault | None = vars(self).get("slot")
        return slot


class Remote(Protocol):
    """The process of an isolated plugin, which alone has its types and its functions."""

    async def accept(self, state: "Declared", value: object) -> Checked | None:
        """Validate and project a value that is to be stored. `UNSET` gives `None`."""

    async def current(self, state: "Declared", stored: Value | None) -> Checked | None:
        """Migrate and project a stored value. An unset one gives the default, if there is one."""

    def handle(self, state: "Declared") -> Any:
        """A handle for the embedder, which deals in JSON values."""


@dataclass(kw_only=True, eq=False)
class Declared:
    plugin_id: str
    owner: str
    namespace: str
    type: Any
    version: int
    migrate: Callable[[Any, int], object] | None
    remote: Remote | None = None
    """If set, this host only carries the state: reads give `Value`s, and writes take `Checked`."""
    name: str = field(init=False)
    decoder: msgspec.json.Decoder[Any] = field(init=False)

    def __post_init__(self) -> None:
        self.name = f"{self.plugin_id}/{self.namespace}"
        if len(self.namespace.encode()) > 128:
            raise PluginError("a namespace is limited to 128 bytes")
        if type(self.version) is not int or self.version < 1:
            raise PluginError(f"the version of {self.name} must be a whole number from 1")
        try:
            self.decoder = msgspec.json.Decoder(self.type)
        except (TypeError, NameError) as error:
            raise PluginError(f"the type of {self.name} cannot be stored: {error}") from None
        if has_numeric_keys(self.type):
            raise PluginError(f"the type of {self.name} has keys that are not strings")

    def encode(self, value: object) -> Value | None:
        """Validate a value for storing. `UNSET` gives `None`."""
        return self.round_trip(value)[0]

    def round_trip(self, value: object) -> tuple[Value | None, Any]:
        """`encode`, together with what a later read would give."""
        if value is UNSET:
            return None, self.value_of(None)
        if type(value) is Checked:
            return value, value
        data, copy = values.round_trip(value, values.STATE, f"the state {self.name}", self.decoder)
        return Value(self.version, Raw(data)), copy

    def value_of(self, stored: Value | None) -> Any:
        return None if stored is None else self.decode(stored)

    def decode(self, stored: Value) -> Any:
        """A private copy in the current shape. Nothing is written back until the next write."""
        if self.remote is not None:
            return stored
        if stored.version != self.version:
            stored = self._migrated(stored)
        try:
            return self.decoder.decode(stored.json)
        except msgspec.DecodeError as error:
            raise PluginError(
                f"the stored state {self.name} does not fit its type ({error}); a change of"
                " fields needs a new `version` and `migrate`",
                code="state_invalid",
            ) from None

    def refuse_newer(self, stored: Value | None) -> None:
        if stored is not None and stored.version > self.version:
            raise PluginError(
                f"the state {self.name} was written at version {stored.version}, and this host"
                f" has version {self.version}; upgrade the plugin here",
                code="state_too_new",
            )

    def _migrated(self, stored: Value) -> Value:
        self.refuse_newer(stored)
        step = f"the state {self.name} from version {stored.version} to {self.version}"
        if self.migrate is None:
            raise PluginError(f"there is no `migrate` to bring {step}", code="migration_failed")
        try:
            migrated = self.encode(self.migrate(layout.plain(stored.json), stored.version))
        except (Exception, SystemExit) as error:
            message = f"`migrate` failed to bring {step}: {type(error).__name__}"
            raise PluginError(message, code="migration_failed") from error
        if migrated is None:
            raise PluginError(f"`migrate` gave no value for {step}", code="migration_failed")
        return migrated


@dataclass(kw_only=True, eq=False)
class Extension(Declared):
    """State for each session."""

    description: str
    slot_key: str | None
    project: Callable[[Any], object] | None
    inherit: bool
    cleanup: Callback | None
    default: Value | None = None

    def set_default(self, default: object) -> None:
        try:
            self.default = self.encode(default)
        except InvalidValueError as error:
            raise PluginError(f"session extension default is refused: {error}") from None

    def value_of(self, stored: Value | None) -> Any:
        stored = stored or self.default
        return None if stored is None else self.decode(stored)


@dataclass(kw_only=True, eq=False)
class Keyed(Declared):
    """State under keys of the plugin's choosing."""

    ttl: float | None
    lapsed: Callback | None
    scope: str
    keyed_by: str | None
    marker: str = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.marker = layout.keyed_namespace(self.owner, self.namespace)
        if self.ttl is not None:
            values.check_seconds(self.ttl, f"the ttl of {self.name}", most=_CENTURY)
        if self.scope not in ("global", "session"):
            raise PluginError(f"the scope of {self.name} must be 'global' or 'session'")
        if self.keyed_by not in (None, "principal", "session", "attrs"):
            choices = "'principal', 'session' or 'attrs'"
            raise PluginError(f"`keyed_by` of {self.name} must be {choices}")
        if self.keyed_by and self.scope == "session":
            raise PluginError(f"{self.name} goes with its session, so it takes no `keyed_by`")

    def check_key(self, key: str, *, blank: bool = False) -> str:
        return values.check_name(key, f"a key of {self.name}", blank=blank)

    def store_key(self, key: str) -> str:
        """For the scope "global"."""
        return f"{self.marker}/{self.check_key(key)}"

    def has_expired(self, entry: KeyedEntry, now: datetime) -> bool:
        if self.ttl is None or entry.written_at is None or entry.version > self.version:
            return False
        return now.timestamp() >= entry.written_at + self.ttl
