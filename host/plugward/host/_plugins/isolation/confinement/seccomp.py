"""Which system calls the process can make, through libseccomp. Whatever is not listed fails.

This closes what Landlock leaves open: sockets, new processes, signals to others, memory outside the
cap, and the modes, owners and times of files.
"""

import ctypes
import errno
import fcntl
import os
import socket
import termios
from collections.abc import Iterator
from typing import NamedTuple

from plugward.host._plugins.isolation.confinement import libc

_HARMLESS = """
    read readv pread64 preadv write writev pwrite64 pwritev lseek sendfile close close_range
    dup dup2 dup3 pipe pipe2 fsync fdatasync ftruncate flock
    stat lstat fstat newfstatat statx statfs fstatfs
    access faccessat faccessat2 readlink readlinkat getdents getdents64 getcwd chdir fchdir umask
    mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2
    brk mmap munmap mremap mprotect madvise msync membarrier
    futex set_robust_list set_tid_address rseq sched_yield sched_getaffinity exit exit_group
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigtimedwait sigaltstack restart_syscall
    alarm setitimer getitimer pause nanosleep clock_nanosleep clock_gettime clock_getres
    gettimeofday time times getrusage getrlimit getrandom uname sysinfo getcpu
    getpid getppid gettid getuid geteuid getgid getegid getgroups
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait
    epoll_pwait2 eventfd2 sendto recvfrom getsockname getpeername getsockopt shutdown
"""
_NETWORK = "connect bind listen accept accept4 setsockopt sendmsg sendmmsg recvmsg recvmmsg"
_REFUSED = "execve execveat fork vfork ptrace chmod fchmod fchmodat chown fchown fchownat utimensat"
"""They fail as not permitted. Others fail as unknown, upon which a library tries an older call."""

_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_MASKED_EQUAL = 7
_INT, _POINTER = 2**32 - 1, 2**64 - 1
_CLONE_THREAD = 0x10000
_SOCKET_TYPE = 0xF


class _Is(NamedTuple):
    """A condition: the argument at this place, under the mask, has this value."""

    place: int
    value: int
    mask: int = _INT


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("place", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


def restrict(*, network: bool) -> str:
    rules = [(_ALLOW, name, conditions) for name, *conditions in _allowed(network)]
    refused = [*_REFUSED.split(), *["socket"] * (not network)]
    rules += [(_FAIL | errno.EPERM, name, []) for name in refused]
    load(_FAIL | errno.ENOSYS, rules)
    return "system calls by seccomp"


def _allowed(network: bool) -> Iterator[tuple[str, *tuple[_Is, ...]]]:
    yield from ((name,) for name in _HARMLESS.split())
    for name, flags in (("open", 1), ("openat", 2)):
        # Before Linux 6.2, Landlock lets a file that may be read be opened so as to empty it.
        yield name, _Is(flags, 0, os.O_TRUNC)
        yield from ((name, _Is(flags, mode, os.O_ACCMODE)) for mode in (os.O_WRONLY, os.O_RDWR))
    yield "clone", _Is(0, _CLONE_THREAD, _CLONE_THREAD)
    yield from ((name, _Is(0, os.getpid())) for name in ("kill", "tgkill"))
    yield "prlimit64", _Is(0, 0), _Is(2, 0, _POINTER)  # to read its own limits
    # Other commands can have a signal sent to any process, or set a file's flags.
    for command in [
        "DUPFD",
        "DUPFD_CLOEXEC",
        "GETFD",
        "SETFD",
        "GETFL",
        "SETFL",
        "GETLK",
        "SETLK",
        "SETLKW",
    ]:
        yield "fcntl", _Is(1, getattr(fcntl, f"F_{command}"))
    for request in ["FIONBIO", "FIONREAD", "FIOCLEX", "FIONCLEX", "TCGETS"]:
        yield "ioctl", _Is(1, getattr(termios, request))
    # An event loop needs a pair. One for datagrams could send to any local socket by its path.
    yield "socketpair", _Is(0, socket.AF_UNIX), _Is(1, socket.SOCK_STREAM, _SOCKET_TYPE)
    if not network:
        yield from (("setsockopt", _Is(2, size)) for size in (socket.SO_RCVBUF, socket.SO_SNDBUF))
        return
    yield from ((name,) for name in _NETWORK.split())
    for family in (socket.AF_INET, socket.AF_INET6):
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            yield "socket", _Is(0, family), _Is(1, kind, _SOCKET_TYPE)


def load(otherwise: int, rules: list[tuple[int, str, list[_Is]]]) -> None:
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise OSError("libseccomp is not installed; add your system's package of it") from None
    library.seccomp_init.restype = ctypes.c_void_p
    if not (context := ctypes.c_void_p(library.seccomp_init(ctypes.c_uint32(otherwise)))):
        raise OSError("it is not offered here")
    try:
        for action, name, conditions in rules:
            if (number := library.seccomp_syscall_resolve_name(name.encode())) < 0:
                continue  # this processor has no such call, or the library is older than it
            comparisons = (_Comparison * len(conditions))(
                *(_Comparison(c.place, _MASKED_EQUAL, c.mask, c.value) for c in conditions)
            )
            rule = ctypes.c_uint32(action), number, len(conditions), comparisons
            _check(library.seccomp_rule_add_array(context, *rule))
        libc.forgo_privileges()
        _check(library.seccomp_load(context))
    finally:
        library.seccomp_release(context)


def _check(result: int) -> None:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
