"""The peers, each reading a session's state and writing it back through its public API."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any

from msgspec.json import decode, encode

from benchmarks.speed import raw
from benchmarks.speed.measure import SESSIONS, Operation, bump, for_each, key, new_state


@asynccontextmanager
async def plain_aiosqlite(path: Path) -> AsyncIterator[Operation]:
    import aiosqlite

    with raw.raw_sqlite(path):
        pass
    async with aiosqlite.connect(path) as db:

        async def update(key: str) -> None:
            [(state,)] = await db.execute_fetchall(raw.READ, (key,))
            await db.execute(raw.WRITE, (encode(bump(decode(state))), key))
            await db.commit()

        yield update


@asynccontextmanager
async def langgraph_store(path: Path) -> AsyncIterator[Operation]:
    from langgraph.store.sqlite.aio import AsyncSqliteStore

    async with AsyncSqliteStore.from_conn_string(str(path)) as store:

        async def update(key: str) -> None:
            item = await store.aget(("sessions",), key)
            await store.aput(("sessions",), key, bump(item.value if item else new_state()))

        await store.setup()
        await for_each(update, range(SESSIONS))
        yield update


@asynccontextmanager
async def langgraph_saver(path: Path) -> AsyncIterator[Operation]:
    from langgraph.checkpoint.base import empty_checkpoint
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async with AsyncSqliteSaver.from_conn_string(str(path)) as saver:

        async def update(key: str) -> None:
            config: Any = {"configurable": {"thread_id": key, "checkpoint_ns": ""}}
            last, checkpoint = await saver.aget_tuple(config), empty_checkpoint()
            state = last.checkpoint["channel_values"] if last else new_state()
            checkpoint["channel_values"] = bump(state)
            await saver.aput(last.config if last else config, checkpoint, {}, {})

        await for_each(update, range(SESSIONS), tasks=1)
        yield update


@asynccontextmanager
async def openai_agents(path: Path) -> AsyncIterator[Operation]:
    from agents import SQLiteSession

    # A session object holds a connection for each thread, so a thousand would run out of files.
    # One object for each call in flight, pointed at the wanted session, spares it any opening.
    idle = [SQLiteSession(key(0), path) for _ in range(64)]

    async def update(key: str) -> None:
        session = idle.pop()
        session.session_id = key
        last = await session.get_items(limit=1)
        state: Any = bump(dict(last[0]) if last else new_state())
        await session.add_items([state])
        idle.append(session)

    await for_each(update, range(SESSIONS), tasks=1)
    yield update
    for session in idle:
        session.close()


@asynccontextmanager
async def google_adk(path: Path) -> AsyncIterator[Operation]:
    from google.adk.events import Event, EventActions
    from google.adk.sessions.base_session_service import GetSessionConfig
    from google.adk.sessions.sqlite_session_service import SqliteSessionService

    service = SqliteSessionService(str(path))
    where: dict[str, Any] = {"app_name": "bench", "user_id": "user"}
    latest = GetSessionConfig(num_recent_events=1)

    async def create(key: str) -> None:
        await service.create_session(**where, session_id=key, state=new_state())

    async def update(key: str) -> None:
        session: Any = await service.get_session(**where, session_id=key, config=latest)
        actions = EventActions(state_delta=bump(dict(session.state)))
        await service.append_event(session, Event(author="bench", actions=actions))

    await for_each(create, range(SESSIONS), tasks=1)
    yield update
    await service.close()


PEERS: dict[str, Callable[[Path], AbstractAsyncContextManager[Operation]]] = {
    "aiosqlite": plain_aiosqlite,
    "LangGraph store": langgraph_store,
    "LangGraph saver": langgraph_saver,
    "openai-agents": openai_agents,
    "Google ADK": google_adk,
}
