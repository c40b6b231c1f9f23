"""The plugin's settings, and the options of a backfill."""

import re
from collections.abc import Sequence
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypedDict
from zoneinfo import ZoneInfo

from msgspec import Struct

from plugward.plugins.memory._agents import check_agent
from plugward.sdk import UsageError
from plugward.sdk.text import did_you_mean

_MODEL_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")


class Settings(Struct, frozen=True, kw_only=True):
    workspace: Path | None = None
    """The folder of the files and the index. `{agent}` in it gives each agent its own."""
    timezone: str | None = None
    """An IANA name, which decides on what day a message falls. The default is the machine's."""
    agent: str = "main"
    """The agent that is meant when none is named."""
    embedding_model: Any = None
    """A name on Hugging Face, or a folder. It is text or a `Path`, which msgspec cannot express."""
    schedule: str | None = None
    """When to apply every agent's backfill: a cron expression, and then a time zone or none."""

    def __post_init__(self) -> None:
        try:
            check_agent(self.agent)
            zone_named(self.timezone)
        except UsageError as error:
            raise ValueError(str(error)) from None
        if self.schedule is not None and self.workspace is None:
            raise ValueError("`schedule` needs a `workspace`")
        if not isinstance(model := self.embedding_model, str | Path | None) or model == "":
            raise ValueError("`embedding_model` must name a model on Hugging Face, or a folder")

    @property
    def model_source(self) -> str | Path | None:
        """A name as text, and a folder as a `Path`."""
        if (model := self.embedding_model) is None:
            return None
        if isinstance(model, str) and _MODEL_NAME.fullmatch(model) and not Path(model).is_dir():
            return model
        return Path(model).expanduser().absolute()


class BackfillOptions(TypedDict, total=False):
    agent: str | None
    apply: bool
    rem: bool
    rollback: bool
    from_: date | str | None
    to: date | str | None
    limit_days: int | None
    timezone: str | None
    archive_files: Sequence[str | PathLike[str]]


class Scope(Struct, frozen=True):
    """The days that a run may take."""

    zone: ZoneInfo | None
    first: date
    last: date
    limit_days: int

    @classmethod
    def of(cls, options: BackfillOptions, settings: Settings) -> Self:
        first = _day(options.get("from_"), "--from") or date.min
        last = _day(options.get("to"), "--to") or date.max
        if first > last:
            raise UsageError("--from must not be after --to")
        limit, zone = options.get("limit_days"), options.get("timezone")
        limit = 92 if limit is None else check_count(limit, "--limit-days")
        return cls(zone_named(settings.timezone if zone is None else zone), first, last, limit)


def check_modes(options: BackfillOptions) -> None:
    for name in options.keys() - (known := BackfillOptions.__optional_keys__):
        raise UsageError(f"unexpected parameter: {name}{did_you_mean(name, known)}")
    if options.get("rem") and options.get("apply"):  # OpenClaw's contract fixes these words
        raise UsageError("Memory session-backfill --rem cannot be combined with --apply.")
    if options.get("rollback"):
        for name in ("apply", "rem", "from_", "to", "limit_days", "archive_files"):
            if options.get(name):
                flag = name.rstrip("_").replace("_", "-")
                raise UsageError(
                    f"--rollback cannot be combined with --{flag}: it undoes the whole backfill"
                )


def check_count(count: int, name: str) -> int:
    if type(count) is not int or count < 1:
        raise UsageError(f"{name} must be a positive integer")
    return count


def zone_named(name: str | None) -> ZoneInfo | None:
    try:
        return None if name is None else ZoneInfo(name.strip())
    except (KeyError, ValueError, OSError):
        message = f"unknown time zone {name!r}; use an IANA name, such as Europe/Berlin or UTC"
        raise UsageError(message, code="unknown_timezone") from None


def _day(value: date | str | None, name: str) -> date | None:
    if value is None:
        return None
    if not re.fullmatch(r"\d{4}-\d\d-\d\d", text := str(value).strip(), re.ASCII):
        raise UsageError(f"{name} must be written as YYYY-MM-DD, not {text!r}")
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise UsageError(f"{name} names a day that does not exist: {text}") from None
