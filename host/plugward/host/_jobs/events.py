"""Durable events: each becomes a job in the commit of its cause.

The cause may commit in a process that has not loaded the subscriber, as `plugward approvals allow`
does. So hosts leave their subscriptions in the store.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import msgspec

from plugward.host._jobs import queue
from plugward.host._model import layout
from plugward.host._model.jobs import Cause, Job, Subscription
from plugward.host._registry import Generation, Registry
from plugward.host._state import sessions
from plugward.host._state.keeper import Keeper
from plugward.host._storage.draft import Draft
from plugward.sdk import StoreError, events
from plugward.sdk.events import Event

logger = logging.getLogger("plugward")

Subscriptions = dict[str, Subscription]

DURABLE: dict[str, type[Event]] = {
    name: getattr(events, name)
    for name in events.__all__
    if name not in ("Event", "HostStarted", "HostStopping")
}

_RENEW_AFTER = timedelta(minutes=1)
_LAPSES_AFTER = timedelta(days=7)
_OUTDATED_AFTER = timedelta(minutes=3)
"""If this host has the plugin without the subscription. Until then, another may still want it."""


async def finish(keeper: Keeper, registry: Registry, draft: Draft) -> None:
    """The writer's last step for a draft that has events or new jobs."""
    for job in draft.jobs:
        await queue.admit(draft, job)
    if not draft.events:
        return
    reader, generation = keeper.engine.reader, registry.loaded
    if time.monotonic() >= reader.features_hold_until:
        await reader.read((), draft.deadline)
    if reader.subscriptions is None and not (generation and generation.jobs):
        return
    now = keeper.clock.now()
    subscribed = list(_subscribed(keeper, generation, now))
    for event in draft.events:
        for name in (name for name, heard in subscribed if type(event).__name__ in heard):
            job = await _job_for(draft, event, name, keeper.clock.new_id(now), now)
            if not await queue.add(draft, job):  # nobody's reset or answer should fail for this
                logger.warning("the queue %s is full, and has lost an event", name)


def event_of(payload: Any) -> Event:
    return msgspec.convert(payload, DURABLE[payload["event"]])


async def announce(keeper: Keeper, generation: Generation) -> None:
    """Bring the stored subscriptions of this host's plugins up to date."""
    if not (generation.jobs or keeper.engine.reader.subscriptions):
        return
    now = keeper.clock.now()

    def revised(stored: Subscriptions) -> Subscriptions:
        result = _of_others(stored, generation, now)
        for name, heard in _own(generation):
            known = stored.get(name)
            holds = known and known.events == heard and abs(now - known.seen_at) < _RENEW_AFTER
            result[name] = stored[name] if holds else Subscription(heard, now)
        return result

    async def work(draft: Draft) -> None:
        stored = await draft.get(layout.SUBSCRIPTIONS, Subscriptions) or {}
        if (wanted := revised(stored)) != stored:
            _store(draft, wanted)

    if revised(known := _stored(keeper)) != known:
        await keeper.engine.write(work, (layout.SUBSCRIPTIONS,))
        keeper.engine.reader.features_hold_until = 0


async def unsubscribe(plugin_id: str, draft: Draft) -> None:
    stored = await draft.get(layout.SUBSCRIPTIONS, Subscriptions) or {}
    others = {name: each for name, each in stored.items() if name.partition("/")[0] != plugin_id}
    if others != stored:
        _store(draft, others)


def _store(draft: Draft, subscriptions: Subscriptions) -> None:
    if subscriptions:
        draft.put(layout.SUBSCRIPTIONS, subscriptions)
    else:
        draft.delete(layout.SUBSCRIPTIONS)


def _subscribed(
    keeper: Keeper, generation: Generation | None, now: datetime
) -> Iterator[tuple[str, list[str]]]:
    for name, subscription in _of_others(_stored(keeper), generation, now).items():
        yield name, subscription.events
    yield from _own(generation) if generation else ()


def _own(generation: Generation) -> list[tuple[str, list[str]]]:
    return [(name, list(kind.events)) for name, kind in generation.jobs.items() if kind.events]


def _stored(keeper: Keeper) -> Subscriptions:
    """As of a second ago at most. Damage here must not stop every new session; `doctor` tells."""
    with suppress(StoreError):
        if record := keeper.engine.reader.subscriptions:
            return layout.decode(layout.SUBSCRIPTIONS, record.value, Subscriptions)
    return {}


def _of_others(
    stored: Subscriptions, generation: Generation | None, now: datetime
) -> Subscriptions:
    plugins, own = (generation.plugins, generation.jobs) if generation else ((), ())
    return {
        name: each
        for name, each in stored.items()
        if name not in own
        and now - each.seen_at
        < (_OUTDATED_AFTER if name.partition("/")[0] in plugins else _LAPSES_AFTER)
    }


async def _job_for(draft: Draft, event: Event, name: str, id: str, now: datetime) -> Job:
    fields = msgspec.to_builtins(event)
    session = await sessions.find(draft, fields["session_key"])
    plugin_id, _, job_name = name.partition("/")
    return Job(
        id=id,
        plugin_id=plugin_id,
        name=job_name,
        payload={"event": type(event).__name__, **fields},
        created_at=now,
        run_at=now,
        cause=Cause(
            session_key=fields["session_key"], session_uid=session.uid if session else None
        ),
    )
