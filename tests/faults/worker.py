"""One worker process: a host, and tasks that compete with every other worker's."""

import asyncio
import ctypes
import logging
import os
import random
import signal
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

import anyio
import msgspec

from plugward.host import Host, PluginConfig, RecordOptions, Remember, Withheld
from plugward.sdk import Allow, Ask, PlugwardError, StoreError, plugin
from plugward.stores import store_at
from tests.faults.ledger import Ledger

LIMITS = {"pay": 5, "wire": 7}
REFUNDABLE = 4
GRANTED = 3
YEAR = 365 * 86_400
CHECK_TIMEOUT = 2.0
BUFFER = 200
TASKS = 6
_ROUND = 0.6  # seconds; then every worker moves on to unspent budgets and new approvals


class Gauges(ctypes.Structure):
    """Memory that a worker shares with the campaign."""

    _fields_ = [
        ("wrote_at", ctypes.c_double),  # when its latest acknowledged write began
        ("refusals", ctypes.c_long),
        ("most_buffered", ctypes.c_long),
        ("clock_error", ctypes.c_double),  # seconds
        ("cancel", ctypes.c_bool),
        ("fork", ctypes.c_bool),
        ("read_files", ctypes.c_bool),
        ("write_much", ctypes.c_bool),
        ("leave", ctypes.c_bool),
    ]


_ledger = None
"""In a worker, where the jobs' handler notes its runs."""


@plugin("probe")
def probe(api):
    @api.job("ship")
    async def ship(order: str):
        _ledger.note(uuid.uuid4().hex[:16], kind="job", target=order, answer="done")

    verdicts = {
        "merge": lambda call: Ask("Merge?", quorum=2),
        "mail": lambda call: Ask("Mail?"),
        "order": lambda call: Allow(ship.later(call.call_id)),
    }
    api.trusted_tool_policy("more", description="More", tools=list(verdicts))(
        lambda call, ctx: verdicts[call.tool](call)
    )
    api.keyed_state("lists", list[str])
    api.keyed_state("ballast", str)
    api.trusted_tool_policy("ask", description="Ask first", tools="deploy")(
        lambda call, ctx: Ask("Deploy?")
    )


def new_host(store, **options):
    limits = [
        {"name": "pay", "tools": "pay", "calls": LIMITS["pay"]},
        {"name": "wire", "tools": "wire", "calls": LIMITS["wire"], "per": "principal"},
        {"name": "book", "tools": "book", "calls": REFUNDABLE, "refund_on": ["error"]},
    ]
    plugins = [PluginConfig("budget", settings={"limits": limits}), probe]
    return Host(store, plugins=plugins, trust=["probe"], **options)


def main(location, ledger_path, gauges, backend, seed, check_revisions):
    global _ledger
    _ledger = Ledger(ledger_path)
    logging.disable(logging.CRITICAL)  # every fault would be reported at length
    store = store_at(location)
    if not check_revisions:
        commit = store.commit
        store.commit = lambda batch: commit(msgspec.structs.replace(batch, expect={}))
    options = {"check_timeout": CHECK_TIMEOUT, "records": RecordOptions(buffer=BUFFER)}
    host = new_host(store, clock=lambda: time.time() + gauges.clock_error, **options)
    worker = Worker(host, location, _ledger, gauges, backend, seed)
    anyio.run(worker.run, backend=backend)


class Worker:
    def __init__(self, host, location, ledger, gauges, backend, seed):
        self.location = location
        self.host, self.ledger, self.gauges, self.backend = host, ledger, gauges, backend
        self.random = random.Random(seed)
        self.cancellers = set()

    async def run(self):
        campaign = os.getppid()
        async with AsyncExitStack() as stack:
            await self.start(stack)
            async with anyio.create_task_group() as group:
                for _ in range(TASKS):
                    group.start_soon(self.work)
                while not self.gauges.leave:
                    await anyio.sleep(0.01)
                    self.obey()
                    self.gauges.leave |= os.getppid() != campaign

    async def start(self, stack):
        """A host does not start during an outage. A supervisor would try again, and so do we."""
        while True:
            try:
                return await stack.enter_async_context(self.host)
            except StoreError as error:
                if error.code not in ("busy", "store_unavailable"):
                    raise
            await anyio.sleep(0.05)

    def obey(self):
        gauges = self.gauges
        gauges.most_buffered = max(gauges.most_buffered, self.host.statistics().buffered_records)
        if gauges.cancel and self.cancellers:
            gauges.cancel = False
            while self.cancellers:
                self.cancellers.pop()()
        if gauges.read_files:
            for path in Path(self.location).parent.iterdir():
                with suppress(FileNotFoundError), path.open("rb") as file:
                    file.read(4096)
            gauges.read_files = False
        if gauges.fork:
            self.fork()
            gauges.fork = False

    def fork(self):
        """The child tries the host that it inherited, and drops its copies of the store's files."""
        if (child := os.fork()) == 0:
            status = 1
            try:
                signal.alarm(20)
                with ThreadPoolExecutor(1) as thread:  # where no event loop seems to be running
                    denial = thread.submit(anyio.run, self.host.check, "child", "pay", {}).result()
                status = denial.code != "forked_host"
            finally:
                os._exit(status)
        if os.waitpid(child, 0)[1]:
            sys.exit("a forked child was not refused at once")

    async def work(self):
        chores = [self.pay, self.wire, self.deploy, self.look, self.append, self.append]
        chores += [self.book, self.merge, self.mail, self.order]
        while not self.gauges.leave:
            chore = self.write_much if self.gauges.write_much else None
            if chore is None or self.random.random() < 0.5:
                chore = self.random.choice(chores)
            await self.cancellably(chore, int(time.monotonic() / _ROUND))
            await anyio.sleep(self.random.uniform(0, 0.04))

    async def cancellably(self, chore, round):
        """On asyncio by `Task.cancel`, which no shield stops, and on trio by a cancel scope."""
        with anyio.CancelScope() as scope:
            task = asyncio.create_task(chore(round)) if self.backend == "asyncio" else None
            self.cancellers.add(cancel := (task or scope).cancel)
            try:
                await (asyncio.wait([task]) if task else chore(round))
            finally:
                self.cancellers.discard(cancel)
        if task and not task.cancelled():
            task.result()

    async def pay(self, round):
        await self.check("pay", f"pay-{round}", f"pay-{round}")

    async def wire(self, round):
        session = f"wire-{round}-{self.random.randrange(3)}"
        await self.check("wire", f"person-{round}", session, principal=f"person-{round}")

    async def look(self, round):
        await self.check("look", "", f"pay-{round}")

    async def deploy(self, round):
        call_id = f"deploy-{round}-{self.random.randrange(2)}"
        decision = await self.check("deploy", call_id, f"deploy-{round}", call_id=call_id)
        if id := decision.outcome == "pending" and decision.approval_id:
            allow = self.random.random() < 0.8
            answer = self.host.approvals.resolve(id, allow=allow, by="campaign")
            await self.write("grant" if allow else "refuse", id, lambda _: answer)
            await self.check("deploy", call_id, f"deploy-{round}", call_id=call_id)

    async def book(self, round):
        """Half of these fail, and each failure is reported twice."""
        session, fails = f"book-{round}", self.random.random() < 0.5
        decision = await self.check("book", session, session, report=not fails)
        if decision and fails:
            id, began = self.begin("refund", session)
            results = [await self.host.report(decision, error="full") for _ in range(2)]
            is_unsure = all(isinstance(result, Withheld) for result in results)
            self.end(id, began, "commit_unknown" if is_unsure else "done")

    async def merge(self, round):
        call_id, name = f"merge-{round}", self.random.choice("abc")
        decision = await self.check("merge", call_id, call_id, call_id=call_id)
        if id := decision.outcome == "pending" and decision.approval_id:
            vote = partial(self.host.approvals.resolve, id, allow=True, by=name)
            await self.write("vote", f"{id} {name}", lambda _: vote())

    async def mail(self, round):
        session = f"mail-{round}"
        decision = await self.check("mail", session, session, call_id=uuid.uuid4().hex)
        if id := decision.outcome == "pending" and decision.approval_id:
            grant = {"allow": True, "by": "campaign", "remember": Remember(calls=GRANTED)}
            await self.write("remember", id, lambda _: self.host.approvals.resolve(id, **grant))

    async def order(self, round):
        order = uuid.uuid4().hex
        await self.check("order", order, f"order-{round}", call_id=order)

    async def append(self, round):
        lists, key = self.host.keyed_state("probe", "lists"), f"list-{round}"
        await self.write("append", key, lambda id: lists.update(key, lambda x: [*(x or ()), id]))

    async def write_much(self, round):
        """So that a full disk is felt before the room already set aside in files is used up."""
        ballast = self.host.keyed_state("probe", "ballast")
        key, text = str(self.random.randrange(16)), self.random.randbytes(30_000).hex()
        await self.write("ballast", key, lambda _: ballast.set(key, text))

    async def check(self, tool, target, session, *, report=True, **options):
        id, began = self.begin(tool, target)
        decision = await self.host.check(session, tool, {}, **options)
        # For an allowed call, this line in the ledger is the tool running.
        answer = "done" if decision.allowed else decision.code
        approval = decision.approval_id or decision.grant_id
        self.end(id, began, answer, decision=decision.id, approval=approval)
        if decision.allowed and report:
            await self.host.report(decision)
        return decision

    async def write(self, kind, target, action):
        id, began = self.begin(kind, target)
        try:
            await action(id)
        except PlugwardError as error:
            self.end(id, began, error.code)
        else:
            self.end(id, began, "done")
            self.gauges.wrote_at = max(self.gauges.wrote_at, began)

    def begin(self, kind, target):
        self.ledger.note(id := uuid.uuid4().hex[:16], kind=kind, target=target)
        return id, time.monotonic()

    def end(self, id, began, answer, **facts):
        self.ledger.note(id, answer=answer, seconds=round(time.monotonic() - began, 3), **facts)
        self.gauges.refusals += answer in ("busy", "store_unavailable", "commit_unknown")
