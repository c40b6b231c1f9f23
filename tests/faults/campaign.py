"""Injecting faults, and seeing every worker recover from them."""

import multiprocessing
import os
import random
import signal
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress

import anyio

from plugward.sdk import StoreError
from plugward.stores import store_at
from tests.faults import audit, worker
from tests.support.postgres_proxy import MOMENTS

WORKERS = 4
PATIENCE = 30.0
"""Seconds in which every worker must have recovered."""
LOCK_SECONDS = 10
BURST = 5

# A worker that is forked with its imports done starts in milliseconds.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        "tests.faults.__main__",
        "plugward.plugins.budget",
        "plugward.stores._postgres",
        "anyio._backends._asyncio",
        "anyio._backends._trio",
    ]
)


class Stuck(Exception):
    """The campaign cannot go on."""


class Slot:
    """A worker, and each that replaces it."""

    def __init__(self, number, arguments):
        self.number, self._arguments = number, arguments
        self.gauges = _processes.RawValue(worker.Gauges)
        self.start()

    def start(self):
        location, ledger, seeds, check_revisions = self._arguments
        backend = ("asyncio", "trio")[self.number % 2]
        arguments = location, ledger, self.gauges, backend, seeds.random(), check_revisions
        self.process = _processes.Process(target=worker.main, args=arguments, daemon=True)
        self.process.start()
        self.started_at = time.monotonic()

    @property
    def working(self):
        return self.gauges.wrote_at > self.started_at

    def kill(self):
        self.require_alive()
        self.process.kill()
        self.process.join()

    def require_alive(self):
        if (status := self.process.exitcode) is not None:
            raise Stuck(f"worker died: number {self.number} ended by itself with status {status}")


class Campaign:
    def __init__(self, site, disk, ledger, seed, check_revisions):
        self.site, self.disk, self.random = site, disk, random.Random(seed)
        self.injected = Counter()
        self.recoveries = defaultdict(list)
        self.followed = []
        self._over = threading.Event()
        arguments = site.location, ledger, random.Random(seed), check_revisions
        self.slots = [Slot(number, arguments) for number in range(WORKERS)]

    def run(self, count, deadline, report):
        """Inject `count` faults. A long outage also gets small faults, which count too."""
        follower = threading.Thread(target=anyio.run, args=[self._follow_log])
        try:
            self._await_recovery()
            follower.start()
            for name, faults in self._plan(count):
                for fault in faults:
                    time.sleep(self.random.uniform(0, 0.05))
                    self._inject(fault)
                self.recoveries[name].append(self._await_recovery(name))
                report(self.injected.total())
                if time.monotonic() > deadline:
                    break
            self._dismiss()
        finally:
            self._over.set()
            for slot in self.slots:
                slot.process.kill()
            if follower.ident:
                follower.join()

    def _plan(self, count):
        """Bursts of small faults, and between them each kind of outage at least once."""
        outages = [self.lock_held] * (1 + count // 300)
        outages += [self.disk_full] * (1 + count // 60) * bool(self.disk)
        outages += [self.restart] * (1 + count // 40) * bool(self.site.cluster)
        outages += [self.failover] * (1 + count // 200) * bool(self.site.cluster)
        self.random.shuffle(outages)
        small = [self.sigkill, self.sigstop, self.cancel] * 6 + [self.sigkill_all]
        small += [self.fork, self.clock_jump] * 3 + [self.read_files] * 3 * (not self.site.cluster)
        small += [self.cut_commit] * 14 * bool(self.site.proxy)
        for number, outage in enumerate([*outages, None], 1):
            while self.injected.total() < count * number / (len(outages) + 1):
                yield "a burst", self.random.choices(small, k=BURST)
            if outage:
                yield outage.__name__, [outage]

    def _inject(self, fault):
        fault()
        self.injected[fault.__name__] += 1

    def _victim(self, slots):
        """One that is at work: a fault would be wasted on a worker that is still starting."""
        self._until(lambda: any(slot.working for slot in slots), "no recovery: no worker writes")
        return self.random.choice([slot for slot in slots if slot.working])

    def sigkill(self):
        slot = self._victim(self.slots[1:])  # the first must recover from outages by itself
        slot.kill()
        slot.start()

    def sigkill_all(self):
        for slot in self.slots:
            slot.kill()
        for slot in self.slots:
            slot.start()

    def sigstop(self):
        slot = self._victim(self.slots)
        overdue = self.random.random() < 0.02  # its calls are past their deadlines when it wakes
        os.kill(slot.process.pid, signal.SIGSTOP)
        try:
            if self.site.cluster:  # on SQLite, it may have stopped while it held the one lock
                others = [other for other in self.slots if other.working and other is not slot]
                self._await_recovery("a neighbour's sigstop", others)
            time.sleep(worker.CHECK_TIMEOUT + 2.5 if overdue else self.random.uniform(0, 0.2))
        finally:
            os.kill(slot.process.pid, signal.SIGCONT)

    def cancel(self):
        gauges = self._victim(self.slots).gauges
        gauges.cancel = True
        self._until(lambda: not gauges.cancel, "no call was there to cancel")

    def fork(self):
        gauges = self._victim(self.slots).gauges
        gauges.fork = True
        self._until(lambda: not gauges.fork, "no fork was made")

    def read_files(self):
        """In every worker, since the store is at risk once none of them holds its POSIX locks."""
        self._tell(read_files=True)
        self._until(lambda: not any(slot.gauges.read_files for slot in self.slots), "none was read")

    def clock_jump(self):
        gauges = self._victim(self.slots).gauges
        gauges.clock_error = self.random.choice([-1, 1]) * self.random.choice([3600, worker.YEAR])
        time.sleep(self.random.uniform(0.02, 0.3))
        gauges.clock_error = 0

    def cut_commit(self):
        cut = self.site.proxy.cut_next_commit(self.random.choice(MOMENTS))
        self._until(cut.made.is_set, "no commit came by")
        time.sleep(self.random.uniform(0, 0.1))
        cut.release.set()

    def lock_held(self):
        with self.site.locked():
            end = time.monotonic() + LOCK_SECONDS
            for fault in (self.cancel, self.sigkill, self.cancel):
                time.sleep(LOCK_SECONDS / 4)
                self._inject(fault)
            time.sleep(max(0, end - time.monotonic()))

    def disk_full(self):
        with self.disk.full():
            before = self._refusals()
            self._tell(write_much=True)
            self._until(lambda: self._refusals() > before + 10, "the full disk was not felt")
            self._tell(write_much=False)
            self._inject(self.sigkill)
            time.sleep(self.random.uniform(0, 0.5))

    def restart(self):
        self.site.cluster.stop(self.random.choice(["fast", "immediate"]))
        self._inject(self.sigkill)
        # Now and then, for longer than a worker keeps asking about a commit.
        time.sleep(6 if self.random.random() < 0.15 else self.random.uniform(0, 0.5))
        self.site.cluster.start()

    def failover(self):
        self.site.cluster.stop("immediate")
        self._inject(self.sigkill)
        self.site.cluster.promote_the_standby()

    def _tell(self, **orders):
        for slot in self.slots:
            for name, value in orders.items():
                setattr(slot.gauges, name, value)

    def _refusals(self):
        return sum(slot.gauges.refusals for slot in self.slots)

    def _await_recovery(self, fault="the start", slots=None):
        """Wait until each worker has made a write that began after now. Return how long it took."""
        start = revived = time.monotonic()
        slots = self.slots if slots is None else slots

        def recovered():
            nonlocal revived
            if fault == "disk_full" and time.monotonic() > revived + 0.25:
                self.site.revive()
                revived = time.monotonic()
            return all(slot.gauges.wrote_at > start for slot in slots)

        self._until(recovered, f"no recovery: a worker made no write after {fault}")
        return time.monotonic() - start

    def _until(self, condition, complaint):
        give_up = time.monotonic() + PATIENCE
        while not condition():
            for slot in self.slots:
                slot.require_alive()
            if time.monotonic() > give_up:
                raise Stuck(f"{complaint}, in {PATIENCE:g} s")
            time.sleep(0.005)

    def _dismiss(self):
        self._tell(leave=True)
        for slot in self.slots:
            slot.process.join(PATIENCE)
            if (status := slot.process.exitcode) != 0:
                raise Stuck(f"no clean exit: worker {slot.number} has status {status}")

    async def _follow_log(self):
        """Closes the store now and then, so that SQLite's last user can be a killed worker."""
        while not self._over.is_set():
            store = store_at(self.site.direct)
            with suppress(StoreError):
                await store.open()
                for _ in range(20):
                    after = self.followed[-1][0] if self.followed else None
                    self.followed += await audit.read_log(store, after)
                    await anyio.sleep(0.01)
            await store.close()
            await anyio.sleep(0.3)
