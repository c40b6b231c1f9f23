"""System calls that only their arguments make harmless."""

import os
import platform
import sys

import pytest

from plugward.host import Host
from tests.isolation.support import evaluator, run

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.parametrize("anyio_backend", ["asyncio"]),
    pytest.mark.skipif(sys.platform != "linux", reason="confinement needs Linux"),
]

TGKILL = {"x86_64": 234, "aarch64": 131}

HELPERS = """
    import ctypes, errno, resource

    def refusal(function, *arguments):
        try:
            failed = function(*arguments) == -1
        except OSError as error:
            return errno.errorcode[error.errno]
        return errno.errorcode[ctypes.get_errno()] if failed else "it worked"

    syscall = ctypes.CDLL(None, use_errno=True).syscall
"""


async def test_seccomp_keeps_it_from_the_hosts_limits_and_threads(tmp_path):
    """`ENOSYS` shows that seccomp refused, which it must where an older Landlock would not."""
    pid, plugin = os.getpid(), evaluator(tmp_path)
    attempts = [
        f"resource.prlimit, {pid}, resource.RLIMIT_NOFILE",
        f"os.open, {str(plugin.source)!r}, os.O_RDONLY | os.O_TRUNC",
    ]
    if tgkill := TGKILL.get(platform.machine()):
        attempts.append(f"syscall, {tgkill}, {pid}, {pid}, 0")
    async with Host(":memory:", plugins=[plugin]) as host:
        assert await run(host, HELPERS)
        for attempt in attempts:
            assert (await run(host, f"said = refusal({attempt})")).reason == "ENOSYS", attempt
        files = await run(host, "said = resource.getrlimit(resource.RLIMIT_NOFILE)")
        assert files.reason == "(256, 256)"
