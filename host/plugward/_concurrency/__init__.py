"""What anyio lacks, or makes too slow for a commit, on asyncio and on trio.

This is the only package that speaks to a backend directly.
"""

from plugward._concurrency._gil import GilValve
from plugward._concurrency._promise import Bell, Promise, new_promise, on_asyncio, promise_factory
from plugward._concurrency._task import Task
from plugward._concurrency._thread import WorkerThread

__all__ = [
    "Bell",
    "GilValve",
    "Promise",
    "Task",
    "WorkerThread",
    "new_promise",
    "on_asyncio",
    "promise_factory",
]
