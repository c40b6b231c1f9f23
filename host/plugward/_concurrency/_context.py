"""Running one task's coroutine inside another task, with its own context variables."""

import types
from collections.abc import Awaitable, Callable, Generator
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")


@types.coroutine
def in_context(context: Context, awaitable: Awaitable[T]) -> Generator[Any, Any, T]:
    """Await `awaitable` with each of its steps run in `context`, which is cheaper than a task."""
    steps = awaitable.__await__()
    resume: Callable[[Any], Any] = steps.send
    answer: Any = None
    while True:
        try:
            request = context.run(resume, answer)
        except StopIteration as stop:
            result: T = stop.value
            return result
        try:
            resume, answer = steps.send, (yield request)
        except BaseException as error:
            resume, answer = steps.throw, error
