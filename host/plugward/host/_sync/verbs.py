"""Making blocking verbs of async ones, with the same signatures and docstrings."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from plugward._concurrency import result_of
from plugward.host._host import Host
from plugward.host._sync.resident import Resident

P = ParamSpec("P")
T = TypeVar("T")

_END: Any = object()


class Part:
    """Stands in for the object that `find` picks from the host of the current process."""

    def __init__(self, resident: Resident, find: Callable[[Host], Any]) -> None:
        self._resident, self._find = resident, find

    def _wait(self, fn: Callable[[Any], Awaitable[T]], *, interruptible: bool = True) -> T:
        future = self._resident.submit(lambda host: fn(self._find(host)))
        return result_of(future, interruptible=interruptible)

    def _read(self, fn: Callable[[Any], T]) -> T:
        """Also what does not wait is done on the host's thread, where nothing changes meanwhile."""

        async def read(target: Any) -> T:
            return fn(target)

        return self._wait(read)


def blocking(
    verb: Callable[Concatenate[Any, P], Awaitable[T]], *, interruptible: bool = True
) -> Callable[Concatenate[Part, P], T]:
    @wraps(verb)
    def call(self: Part, /, *args: P.args, **named: P.kwargs) -> T:
        return self._wait(lambda target: verb(target, *args, **named), interruptible=interruptible)

    return call


def reading(verb: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Part, P], T]:
    @wraps(verb)
    def call(self: Part, /, *args: P.args, **named: P.kwargs) -> T:
        return self._read(lambda target: verb(target, *args, **named))

    return call


def iterating(
    verb: Callable[Concatenate[Any, P], AsyncIterator[T]],
) -> Callable[Concatenate[Part, P], Iterator[T]]:
    @wraps(verb)
    def call(self: Part, /, *args: P.args, **named: P.kwargs) -> Iterator[T]:
        items = self._read(lambda target: verb(target, *args, **named))
        return iter(lambda: self._wait(lambda _: anext(items, _END)), _END)

    return call
