"""The three things that anyio does not offer, for asyncio and for trio.

This is the only package that speaks to a backend directly.
"""

from plugward._concurrency._promise import Promise, new_promise
from plugward._concurrency._task import Task
from plugward._concurrency._thread import WorkerThread

__all__ = ["Promise", "Task", "WorkerThread", "new_promise"]
