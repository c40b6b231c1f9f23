"""What a case file holds. A key that is not known is an error, or its check would pass unmade."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct
from msgspec.structs import replace

from plugward._files import span_of
from plugward.host import Remember
from plugward.host._base.shapes import fit
from plugward.host._base.toml import read_toml
from plugward.sdk import ConfigError, UsageError

_START = datetime(2030, 1, 7, 12, tzinfo=UTC)  # noon on a Monday, so within most office hours
_LONGEST_WAIT = timedelta(days=3660)


class _Step(Struct, frozen=True, kw_only=True):
    after: str = "0s"
    session: str | None = None

    @property
    def wait(self) -> timedelta:
        with suppress(OverflowError):
            if (span := span_of(self.after)) is not None and span <= _LONGEST_WAIT:
                return span
        raise UsageError('`after` must be a length of time such as "90s" or "1h", up to ten years')


class Call(_Step, frozen=True, kw_only=True):
    tool: str = ""
    model: str = ""
    params: dict[str, Any] = {}
    principal: str | None = None
    attrs: dict[str, Any] | None = None
    parent: str | None = None
    call_id: str | None = None
    result: Any = None
    error: str | None = None
    expect: Literal["allow", "deny", "ask", "pending"] = "allow"
    reason: str | None = None
    by: str | None = None
    code: str | None = None
    shown: Any = UNSET
    """What the model must be given, after the after-hooks."""


class Words(_Step, frozen=True, kw_only=True):
    owner: str


class Answer(_Step, frozen=True, kw_only=True):
    """To the latest call that was held."""

    answer: Literal["allow", "deny"]
    by: str = "operator"
    roles: list[str] = []
    params: dict[str, Any] | None = None
    remember: Remember | None = None
    code: str | None = None
    """Set if the answer must be refused."""


class Case(Struct, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1)]
    calls: Annotated[list[Any], Meta(min_length=1)]
    session: str = "test"
    principal: str | None = None
    attrs: dict[str, Any] | None = None
    at: Annotated[datetime, Meta(tz=True)] = _START


class _File(Struct):
    case: list[dict[str, Any]] = []


_KINDS = {"tool": Call, "model": Call, "owner": Words, "answer": Answer}


def read_cases(path: Path) -> list[Case]:
    table = read_toml(path, "case file")
    try:
        cases = [_case(each, n) for n, each in enumerate(fit(table, _File, "").case, 1)]
    except UsageError as error:
        raise ConfigError(f"{path}: {error}") from None
    if not cases:
        raise ConfigError(f"{path} has no [[case]], so it would test nothing")
    return cases


def _case(table: dict[str, Any], number: int) -> Case:
    case: Case = fit(table, Case, f"case {number}")
    if not _START.year - 60 <= case.at.year <= _START.year + 500:
        raise UsageError(f"case {number}: `at` must be between the years 1970 and 2530")
    steps = [_step(each, f"case {number}, step {n}") for n, each in enumerate(case.calls, 1)]
    if not any(isinstance(step, Call) for step in steps):
        raise UsageError(f"case {number} makes no call, so it would test nothing")
    if sum(step.wait / _LONGEST_WAIT for step in steps) > 10:
        raise UsageError(f"case {number} waits for more than 100 years in all")
    return replace(case, calls=steps)


def _step(table: object, where: str) -> _Step:
    kinds = [name for name in _KINDS if isinstance(table, dict) and table.get(name)]
    if len(kinds) != 1:
        raise UsageError(f"{where} must be a table with one of: {', '.join(_KINDS)}")
    step: _Step = fit(table, _KINDS[kinds[0]], where)
    try:
        _ = step.wait
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
    if isinstance(step, Call) and step.expect != "allow" and step.shown is not UNSET:
        raise UsageError(f"{where}: only an allowed call has a result that is `shown`")
    return step
