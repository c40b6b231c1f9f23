"""Where a store lives during a campaign, and what can be done to it from outside."""

import errno
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager

from tests.support import postgres
from tests.support.postgres_proxy import Proxy

DISK_BYTES = 6 * 2**30  # the most that it can grow to; only what is stored takes memory
_SLACK = 2**23


class Disk:
    """A small filesystem in memory. Only this process and its children can see it."""

    def __init__(self, folder):
        self.folder = folder

    def __enter__(self):
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES},mode=1777", "tmpfs", self.folder],
            check=True,
        )
        return self

    def __exit__(self, *exc_info):
        subprocess.run(["umount", "--lazy", self.folder], check=True)

    @contextmanager
    def full(self):
        if shutil.disk_usage(self.folder).total > DISK_BYTES:
            raise RuntimeError(f"{self.folder} is not on the campaign's own filesystem")
        ballast = self.folder / "ballast"
        self._resize(shutil.disk_usage(self.folder).used + _SLACK)  # quicker than to fill it all
        try:
            with ballast.open("wb") as file:
                size, step = 0, 2**26
                while step >= 4096:
                    try:
                        os.posix_fallocate(file.fileno(), size, step)
                        size += step
                    except OSError as error:
                        if error.errno != errno.ENOSPC:
                            raise
                        step //= 4
            yield
        finally:
            ballast.unlink()
            self._resize(DISK_BYTES)

    def _resize(self, size):
        """This fails if the store has outgrown `size` since it was measured. Then take more."""
        command = ["mount", "-o", f"remount,size={size}", self.folder]
        if subprocess.run(command, capture_output=True).returncode:
            assert size < DISK_BYTES, "the disk could not be resized"
            self._resize(size + 4 * _SLACK)


class SqliteSite:
    cluster = proxy = None

    def __init__(self, folder):
        self.location = self.direct = str(folder / "state.db")

    @contextmanager
    def locked(self):
        with closing(sqlite3.connect(self.location, isolation_level=None, timeout=30)) as holder:
            holder.execute("BEGIN IMMEDIATE")
            yield

    def revive(self):
        pass


class Replicated(postgres.Cluster):
    """With a synchronous standby. After a failover, that takes over the primary's address."""

    def __enter__(self):
        super().__enter__()
        self._standby, self._standby_port = self.folder / "standby", postgres.free_port()
        self._make_a_standby()
        with (self._data / "postgresql.conf").open("a") as file:
            file.write("synchronous_standby_names = '*'\n")
        self._run("pg_ctl", "reload", "-D", self._data)
        return self

    def __exit__(self, *exc_info):
        self._run("pg_ctl", "stop", "-D", self.folder / "standby", "-m", "immediate", check=False)
        super().__exit__(*exc_info)

    def promote_the_standby(self):
        """The old primary's files are thrown away, so only what was replicated is left."""
        shutil.rmtree(self._data)
        self._run("pg_ctl", "promote", "-D", self._standby, "-w")
        self._run("pg_ctl", "stop", "-D", self._standby, "-m", "fast", "-w")
        self._standby.rename(self._data)
        with (self._data / "postgresql.conf").open("a") as file:
            file.write("synchronous_standby_names = '*'\n")
        self.start()
        self._make_a_standby()

    def revive(self):
        if not self.running:
            self.start()
        if self._run("pg_ctl", "status", "-D", self._standby, check=False).returncode:
            self._start_the_standby()

    def _make_a_standby(self):
        self._run("pg_basebackup", "-d", self.url, "-D", self._standby, "-R", "-N", "-c", "fast")
        self._start_the_standby()

    def _start_the_standby(self):
        options = "-o", f"-p {self._standby_port}", "-l", self.folder / "standby-log"
        self._run("pg_ctl", "start", "-D", self._standby, *options, "-w")


class PostgresSite:
    """Workers come through the proxy, and the campaign itself goes direct."""

    def __init__(self, cluster, proxy):
        self.cluster, self.proxy = cluster, proxy
        self.location, self.direct = proxy.url, cluster.url

    @contextmanager
    def locked(self):
        with postgres.connect(self.direct) as holder, holder.transaction():
            holder.execute("LOCK TABLE plugward.records IN EXCLUSIVE MODE")
            yield

    def revive(self):
        """As a supervisor would. PostgreSQL shuts down when it cannot extend its own log."""
        self.cluster.revive()


@contextmanager
def site_of(kind, folder):
    if kind == "sqlite":
        yield SqliteSite(folder)
        return
    settings = {"min_wal_size": "2MB", "max_wal_size": "32MB", "wal_recycle": "off"}
    settings |= {"wal_keep_size": "64MB", "wal_retrieve_retry_interval": "100ms"}
    with Replicated(folder, settings) as cluster, Proxy(cluster) as proxy:
        yield PostgresSite(cluster, proxy)
