"""The host against a model that fits on a page, over random histories."""

import itertools
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from plugward.host import Host
from plugward.sdk import Allow, Ask, Deny, PlugwardError
from plugward.stores import MemoryStore
from tests.support import Clock, gather, postgres, trusted

LIFETIME = 100
SLOTS = {"quota": "quotaUsed", "door": "doorMode"}


@dataclass(frozen=True)
class Setup:
    loaded: tuple[str, ...] = ("quota", "door")
    limit: int = 3
    slots: bool = True

    def plugins(self):
        def state(api, type, default):
            slot = SLOTS[api.id] if self.slots else None
            return api.session_extension("x", type, description="X", default=default, slot_key=slot)

        @trusted("quota")
        def quota(api):
            used = state(api, int, 0)

            @api.trusted_tool_policy("cap", description="Cap", tools="pay")
            def cap(call, ctx):
                count = ctx.get(used)
                return Deny("spent") if count >= self.limit else Allow(used.becomes(count + 1))

        @trusted("door")
        def door(api):
            mode = state(api, str, "ask")

            @api.trusted_tool_policy("guard", description="Guard")
            async def guard(call, ctx):
                ask = Ask("May I?", expires_in=LIFETIME)
                return {"open": None, "ask": ask, "shut": Deny("shut")}[ctx.get(mode)]

        return [{"quota": quota, "door": door}[id] for id in self.loaded]


@dataclass
class Request:
    call: tuple
    expires: int
    status: str = "pending"
    id: str | None = None


@dataclass
class Session:
    state: dict = field(default_factory=dict)
    latest: dict = field(default_factory=dict)
    """The latest request for approval of each call."""


class Model:
    """What the manual says, with no storage and no concurrency."""

    def __init__(self):
        self.setup, self.now = Setup(), 0
        self.sessions, self.requests, self.codes = {}, [], Counter()

    def status(self, request):
        overdue = request.status in ("pending", "granted") and self.now >= request.expires
        return "expired" if overdue else request.status

    def check(self, call):
        key, tool, _ = call
        session = self.sessions.setdefault(key, Session())
        counted = tool == "pay" and "quota" in self.setup.loaded
        used = session.state.get("quota", 0)
        door = session.state.get("door", "ask") if "door" in self.setup.loaded else "open"
        if door == "shut" or (counted and used >= self.setup.limit):
            code = "denied"
        else:
            code = self.consent(session, call, asked=door == "ask")
        if code is None and counted:
            session.state["quota"] = used + 1
        self.codes[code] += 1
        return code

    def consent(self, session, call, asked):
        request, has_id = session.latest.get(call), call[2] is not None
        status = request and self.status(request)
        if status == "granted":
            request.status = "used"
            return None
        if status == "refused" and (has_id or self.now < request.expires):
            return "approval_refused"
        if status in ("used", "expired") and has_id:
            return f"approval_{status}"
        if asked and status != "pending":
            session.latest[call] = Request(call, self.now + LIFETIME)
            self.requests.append(session.latest[call])
        if status == "pending" and not asked:
            request.status = "void"
        return "approval_required" if asked else None

    def end(self, key):
        for request in self.sessions.pop(key).latest.values():
            if self.status(request) in ("pending", "granted"):
                request.status = "void"

    def entry(self, key):
        state = self.sessions[key].state
        shown = self.setup.loaded if self.setup.slots else ()
        return (
            {id: {"x": value} for id, value in state.items()},
            {SLOTS[id]: value for id, value in state.items() if id in shown},
        )


keys = st.sampled_from(["a", "b"])
plugin_ids = st.sampled_from(list(SLOTS))
calls = st.tuples(keys, st.sampled_from(["pay", "look"]), st.sampled_from([None, "c1"]))
setups = st.builds(
    Setup,
    st.sampled_from([("quota", "door"), ("door", "quota"), ("quota",), ("door",), ()]),
    st.integers(1, 4),
    st.booleans(),
)
patches = st.one_of(
    st.tuples(st.just("quota"), st.none() | st.integers(0, 4)),
    st.tuples(st.just("door"), st.sampled_from([None, "open", "ask", "shut"])),
)


class HostAndModel(RuleBasedStateMachine):
    def __init__(self, portal, store, seen):
        super().__init__()
        self.portal, self.store, self.seen = portal, store, seen
        self.model, self.clock, self.running = Model(), Clock(), ExitStack()

    def teardown(self):
        self.running.close()
        self.seen += self.model.codes

    def do(self, function, *arguments, **options):
        return self.portal.call(partial(function, *arguments, **options))

    def code_of(self, function, *arguments, **options):
        try:
            self.do(function, *arguments, **options)
        except PlugwardError as error:
            return error.code

    @initialize()
    def open(self):
        plugins = self.model.setup.plugins()
        host = self.do(Host, self.store, plugins=plugins, clock=self.clock, background=False)
        self.host = self.running.enter_context(self.portal.wrap_async_context_manager(host))

    @rule()
    def reopen(self):
        self.running.close()
        self.open()
        records = self.do(self.host.decisions.list, limit=1000)
        assert Counter(record.code for record in records) == self.model.codes

    @rule(call=calls, times=st.integers(1, 4))
    def check(self, call, times):
        """Equal calls made at once end as they would one after another."""
        key, tool, call_id = call
        once = partial(self.host.check, key, tool, {}, call_id=call_id)
        decisions = self.do(gather, *[once] * times)
        expected = Counter(self.model.check(call) for _ in range(times))
        assert Counter(decision.code for decision in decisions) == expected
        for decision in decisions:
            if decision.outcome == "pending":
                request = self.model.sessions[key].latest[call]
                request.id = request.id or decision.approval_id
                assert decision.approval_id == request.id

    @precondition(lambda self: self.model.requests)
    @rule(back=st.integers(0, 3), times=st.integers(1, 3))
    def check_again(self, back, times):
        self.check(self.recent(back).call, times)

    @precondition(lambda self: self.model.requests)
    @rule(back=st.integers(0, 3), allow=st.booleans(), retries=st.integers(0, 2))
    def resolve(self, back, allow, retries):
        request = self.recent(back)
        code = self.code_of(self.host.approvals.resolve, request.id, allow=allow, by="ada")
        if self.model.status(request) == "pending":
            request.status = "granted" if allow else "refused"
            assert code is None
        else:
            assert code == "approval_closed"
        self.check(request.call, retries)

    def recent(self, back):
        return self.model.requests[-1 - back % len(self.model.requests)]

    @rule(seconds=st.sampled_from([LIFETIME // 2, LIFETIME]))
    def wait(self, seconds):
        self.clock.advance(seconds)
        self.model.now += seconds

    @rule(key=keys, patch=patches)
    def patch(self, key, patch):
        (id, value), sessions = patch, self.host.sessions
        if value is None:
            code = self.code_of(sessions.unset_extension, key, id, "x")
        else:
            code = self.code_of(sessions.patch_extension, key, id, "x", value)
        if id not in self.model.setup.loaded:
            assert code == "unknown_extension"
        elif self.found(key, code):
            state = self.model.sessions[key].state
            state[id] = value
            if value is None:
                del state[id]

    def found(self, key, code):
        assert code == (None if key in self.model.sessions else "unknown_session")
        return code is None

    @rule(key=keys)
    def upsert(self, key):
        self.do(self.host.sessions.upsert, key)
        self.model.sessions.setdefault(key, Session())

    @rule(key=keys, verb=st.sampled_from(["reset", "delete"]))
    def end(self, key, verb):
        if self.found(key, self.code_of(getattr(self.host.sessions, verb), key)):
            self.model.end(key)
            if verb == "reset":
                self.model.sessions[key] = Session()

    @rule(setup=setups)
    def reload(self, setup):
        self.do(self.host.reload, plugins=setup.plugins())
        self.model.setup = setup

    @rule(
        reason=st.sampled_from(["disable", "reset", "delete", "restart"]),
        id=st.none() | plugin_ids,
        key=st.none() | keys,
    )
    def cleanup(self, reason, id, key):
        code = self.code_of(self.host.cleanup, reason, plugin_id=id, session_key=key)
        if key is None:
            assert code is None
        elif not self.found(key, code):
            return
        if reason != "restart" and (id or key):
            for name, session in self.model.sessions.items():
                for owner in ([id] if id else SLOTS) if key in (None, name) else ():
                    session.state.pop(owner, None)

    @invariant()
    def sessions_agree(self):
        entries = self.do(self.host.sessions.list)
        expected = {key: self.model.entry(key) for key in self.model.sessions}
        assert {entry.key: (entry.extensions, entry.slots) for entry in entries} == expected

    @invariant()
    def pending_approvals_agree(self):
        expected = [r.id for r in self.model.requests if self.model.status(r) == "pending"]
        assert sorted(a.id for a in self.do(self.host.approvals.pending)) == sorted(expected)


@pytest.fixture
def new_store(request, tmp_path):
    """Gives an empty store for each history."""
    urls, numbers = [], itertools.count()

    def postgres_store():
        urls.append(postgres.fresh_store(server))
        return urls[-1]

    if request.param == "postgres":
        server = request.getfixturevalue("postgres_server")
    yield {
        "memory": MemoryStore,
        "sqlite": lambda: tmp_path / f"{next(numbers)}.db",
        "postgres": postgres_store,
    }[request.param]
    for url in urls:
        postgres.discard(url)


@pytest.mark.parametrize(
    ("new_store", "backend"),
    [("memory", "asyncio"), ("sqlite", "trio"), ("postgres", "asyncio")],
    indirect=["new_store"],
)
def test_the_host_does_what_the_model_does(new_store, backend):
    thorough, seen = new_store is MemoryStore, Counter()
    with start_blocking_portal(backend) as portal:
        run_state_machine_as_test(
            lambda: HostAndModel(portal, new_store(), seen),
            settings=settings(
                max_examples=30 if thorough else 5,
                stateful_step_count=50,
                derandomize=True,
                deadline=None,
                suppress_health_check=list(HealthCheck),
            ),
        )
    # A run that never got as far as these would prove little.
    assert seen[None] and seen["approval_required"]
    if thorough:
        assert all(seen[f"approval_{end}"] for end in ("used", "refused", "expired")), seen
        assert seen["denied"]
