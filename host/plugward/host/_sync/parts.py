"""The attributes of a `SyncHost` that have verbs of their own."""

from plugward.host._approvals.api import Approvals
from plugward.host._approvals.operators import Operators
from plugward.host._fleet.api import Fleet
from plugward.host._history.audit import Audit
from plugward.host._history.queries import Decisions
from plugward.host._jobs.api import Jobs
from plugward.host._plugins.operations import Actions
from plugward.host._sessions.api import Sessions
from plugward.host._sync.verbs import Part, blocking, iterating, reading


class SyncSessions(Part):
    upsert = blocking(Sessions.upsert)
    get = blocking(Sessions.get)
    list = blocking(Sessions.list)
    children = blocking(Sessions.children)
    inherited = blocking(Sessions.inherited)
    last_active = blocking(Sessions.last_active)
    patch_extension = blocking(Sessions.patch_extension)
    unset_extension = blocking(Sessions.unset_extension)
    reset = blocking(Sessions.reset)
    delete = blocking(Sessions.delete)
    append_message = blocking(Sessions.append_message)
    messages = blocking(Sessions.messages)
    injections = blocking(Sessions.injections)
    drain_injections = blocking(Sessions.drain_injections)
    dump = blocking(Sessions.dump)
    restore = blocking(Sessions.restore)
    append_events = blocking(Sessions.append_events)
    events = iterating(Sessions.events)


class SyncApprovals(Part):
    pending = blocking(Approvals.pending)
    get = blocking(Approvals.get)
    resolve = blocking(Approvals.resolve)
    covers = blocking(Approvals.covers)
    grants = blocking(Approvals.grants)
    revoke = blocking(Approvals.revoke)
    settle = blocking(Approvals.settle)
    wait = blocking(Approvals.wait)
    stream = iterating(Approvals.stream)


class SyncDecisions(Part):
    get = blocking(Decisions.get)
    list = blocking(Decisions.list)
    prune = blocking(Decisions.prune)
    stream = iterating(Decisions.stream)


class SyncActions(Part):
    list = reading(Actions.list)
    run = blocking(Actions.run)


class SyncJobs(Part):
    list = blocking(Jobs.list)
    queues = blocking(Jobs.queues)
    retry = blocking(Jobs.retry)
    cancel = blocking(Jobs.cancel)
    run_due = blocking(Jobs.run_due)


class SyncOperators(Part):
    add = blocking(Operators.add)
    list = blocking(Operators.list)
    get = blocking(Operators.get)
    remove = blocking(Operators.remove)
    verify = blocking(Operators.verify)


class SyncFleet(Part):
    halts = blocking(Fleet.halts)
    halt = blocking(Fleet.halt)
    resume = blocking(Fleet.resume)
    reload = blocking(Fleet.reload)


class SyncAudit(Part):
    list = blocking(Audit.list)
    record = blocking(Audit.record)
    stream = iterating(Audit.stream)
