"""Shutting a process in, with what Linux offers to any user.

Landlock says which files it can open, and seccomp which system calls it can make. Both hold for
the life of the process, against its native code too, and need neither root nor user namespaces,
which containers and some distributions deny. The child applies them to itself before it reads any
of the plugin's code.
"""

import sys
from collections.abc import Callable
from functools import partial

from msgspec import Struct

_MAX_FILES = 256


class Rules(Struct):
    read: list[str]
    write: list[str]
    network: bool
    memory_mb: int


class Confined(Struct):
    in_force: list[str]
    missing: list[str]


def confine(rules: Rules) -> Confined:
    """Apply all that can be had, to this process and for good."""
    if sys.platform != "linux":
        return Confined([], [f"there is none for {sys.platform}"])
    from plugward.host._plugins.isolation.confinement import landlock, seccomp

    confined = Confined([], [])
    steps: dict[str, Callable[[], str]] = {
        "limits": partial(_limit, rules.memory_mb),
        "Landlock": partial(landlock.restrict, rules.read, rules.write),
        "seccomp": partial(seccomp.restrict, network=rules.network),
    }
    for name, step in steps.items():
        try:
            confined.in_force.append(step())
        except OSError as error:
            confined.missing.append(f"{name}: {error.strerror or error}")
    return confined


def _limit(memory_mb: int) -> str:
    import resource

    wanted = {
        resource.RLIMIT_AS: memory_mb * 2**20,
        resource.RLIMIT_NOFILE: _MAX_FILES,
        resource.RLIMIT_CORE: 0,
    }
    for kind, most in wanted.items():
        _, hard = resource.getrlimit(kind)
        resource.setrlimit(kind, (most if hard == resource.RLIM_INFINITY else min(most, hard),) * 2)
    return f"memory up to {memory_mb:,} MiB"
