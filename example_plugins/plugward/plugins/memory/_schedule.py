"""The `schedule` setting: at each tick, one job for each agent applies its backfill."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

from plugward.plugins.memory._agents import slug, survey
from plugward.sdk import NotFoundError, PluginApi

_TIMEOUT = 3600.0  # a run that is cut short keeps its batches and vectors
_ATTEMPTS = 3  # the next tick tries again anyway


def register(api: PluginApi[Any], every: str, apply: Callable[[str], Awaitable[object]]) -> None:
    @api.job("backfill", timeout=_TIMEOUT, attempts=_ATTEMPTS)
    async def backfill(agent: str) -> None:
        await apply(agent)

    @api.job("schedule", every=every, timeout=_TIMEOUT, attempts=_ATTEMPTS)
    async def tick(at: datetime) -> None:
        async for agent, session_key in survey(api.transcripts):
            if agent is None:
                continue
            # The key keeps runs from piling up behind a slow or failed one. The session takes the
            # job with it when it is erased, since an agent's id may name a person.
            with suppress(NotFoundError):
                await backfill.enqueue(agent, key=slug(agent), session_key=session_key)
