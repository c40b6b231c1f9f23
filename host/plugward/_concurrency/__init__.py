"""What anyio lacks, or makes too slow for a commit, on asyncio and on trio.

This is the only package that speaks to a backend directly.
"""

from plugward._concurrency._context import in_context
from plugward._concurrency._gil import GilValve
from plugward._concurrency._home import Home
from plugward._concurrency._loop import LoopThread, result_of
from plugward._concurrency._promise import Bell, Promise, new_promise, on_asyncio, promise_factory
from plugward._concurrency._readable import when_readable
from plugward._concurrency._task import Task, being_cancelled
from plugward._concurrency._thread import WorkerThread

__all__ = [
    "Bell",
    "GilValve",
    "Home",
    "LoopThread",
    "Promise",
    "Task",
    "WorkerThread",
    "being_cancelled",
    "in_context",
    "new_promise",
    "on_asyncio",
    "promise_factory",
    "result_of",
    "when_readable",
]
