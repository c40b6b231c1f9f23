"""The `SyncHost` and its `SyncRun`."""

import inspect
import os
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from operator import attrgetter
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar, Unpack

from plugward.host._base.config import Config
from plugward.host._gate.run import Run
from plugward.host._host import Host
from plugward.host._model.decision import Decision, raise_unless_allowed
from plugward.host._plugins.services import ServiceHealth
from plugward.host._registry import Command, Operation, PluginInfo
from plugward.host._runtime import Diagnostic
from plugward.host._sync.options import FileOptions, HostOptions
from plugward.host._sync.parts import (
    SyncActions,
    SyncApprovals,
    SyncAudit,
    SyncDecisions,
    SyncFleet,
    SyncJobs,
    SyncOperators,
    SyncSessions,
)
from plugward.host._sync.resident import Resident
from plugward.host._sync.verbs import Part, blocking, reading
from plugward.stores import Store

T = TypeVar("T")


class SyncRun(Part):
    """A `Run` without `await`. Use it with `with`."""

    def __init__(self, resident: Resident, run: Run) -> None:
        super().__init__(resident, lambda _: run)
        self._run, self.decision = run, run.decision
        self._reported = False

    @property
    def params(self) -> dict[str, Any]:
        return self._run.params

    @property
    def ended(self) -> bool:
        return self._reported

    succeeded = blocking(Run.succeeded)
    failed = blocking(Run.failed)
    skipped = blocking(Run.skipped)
    cancelled = blocking(Run.cancelled)
    paused = blocking(Run.paused)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if not self._reported:
            self._wait(lambda run: run.__aexit__(kind, error, traceback))

    def _wait(self, fn: Callable[[Any], Awaitable[T]], *, interruptible: bool = False) -> T:
        """The tool has run, so its report goes on even if this thread stops waiting for it."""
        self._reported = True
        return super()._wait(fn, interruptible=False)


class SyncHost(Part):
    """A `Host` for code without `await`. Any thread may use it, and so may a forked child.

    It takes the arguments of `Host`. It starts when it is first used in a process, and is closed
    when that exits. `with`, or `start` and `close`, choose those moments.
    """

    def __init__(
        self, store: str | os.PathLike[str] | Store, **options: Unpack[HostOptions]
    ) -> None:
        self._adopt(Host(store, **options))

    @classmethod
    def from_config(
        cls, path: str | os.PathLike[str] | Config, **options: Unpack[FileOptions]
    ) -> Self:
        """Build a host from `plugward.toml`, as `Host.from_config` does."""
        self = cls.__new__(cls)
        self._adopt(Host.from_config(path, **options))
        return self

    def _adopt(self, host: Host) -> None:
        super().__init__(resident := Resident(host), lambda host: host)
        self.sessions = SyncSessions(resident, attrgetter("sessions"))
        self.approvals = SyncApprovals(resident, attrgetter("approvals"))
        self.decisions = SyncDecisions(resident, attrgetter("decisions"))
        self.operators = SyncOperators(resident, attrgetter("operators"))
        self.jobs = SyncJobs(resident, attrgetter("jobs"))
        self.actions = SyncActions(resident, attrgetter("actions"))
        self.fleet = SyncFleet(resident, attrgetter("fleet"))
        self.audit = SyncAudit(resident, attrgetter("audit"))

    def start(self) -> None:
        """Load the plugins and open the store now, unless this process has."""
        self._resident.start()

    def close(self) -> None:
        """Commit what is queued, and stop. Later calls raise, until the next `start`."""
        self._resident.close()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def submit(self, fn: Callable[[Host], Awaitable[T]]) -> Future[T]:
        """Run async code with the `Host` itself, for example to use a plugin's facade."""
        return self._resident.submit(fn)

    def running(self, decision: Decision) -> SyncRun:
        """The lifecycle of an allowed call: `with host.running(decision) as run`."""
        return SyncRun(self._resident, self._look(lambda host: host.running(decision)))

    def call_tool(
        self,
        session_key: str,
        tool: str,
        params: Mapping[str, Any],
        *,
        run: Callable[[dict[str, Any]], Any] | None = None,
        call_id: str | None = None,
        principal: str | None = None,
        parent: str | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Any:
        """Check, run and report, as `Host.call_tool` does. `run` is called in this thread."""
        call = session_key, tool, params
        about: dict[str, Any]
        about = {"call_id": call_id, "principal": principal, "parent": parent, "attrs": attrs}
        if run is None:
            return self._wait(lambda host: host.call_tool(*call, **about))
        raise_unless_allowed(decision := self.check(*call, **about))
        with self.running(decision) as running:
            result = run(running.params)
            return running.succeeded(
                self._wait(lambda _: result) if inspect.isawaitable(result) else result
            )

    check = blocking(Host.check)
    report = blocking(Host.report, interruptible=False)
    run_tool = blocking(Host.run_tool)
    visible_tools = blocking(Host.visible_tools)
    emit = blocking(Host.emit)
    reload = blocking(Host.reload)
    cleanup = blocking(Host.cleanup)
    erase = blocking(Host.erase)
    tidy = blocking(Host.tidy)
    flush = blocking(Host.flush)
    verify = blocking(Host.verify)
    workers = blocking(Host.workers)
    statistics = reading(Host.statistics)

    @property
    def store(self) -> Store:
        return self._look(lambda host: host.store)

    @property
    def plugins(self) -> list[PluginInfo]:
        return self._look(lambda host: host.plugins)

    @property
    def tools(self) -> list[Operation]:
        return self._look(lambda host: host.tools)

    @property
    def commands(self) -> list[Command]:
        return self._look(lambda host: host.commands)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return self._look(lambda host: host.diagnostics)

    @property
    def services(self) -> list[ServiceHealth]:
        return self._look(lambda host: host.services)

    @property
    def fingerprint(self) -> str:
        return self._look(lambda host: host.fingerprint)

    @property
    def config_path(self) -> Path | None:
        return self._look(lambda host: host.config_path)

    def _look(self, fn: Callable[[Host], T]) -> T:
        return self._read(fn)
