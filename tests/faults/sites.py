"""Where a store lives during a campaign, and what can be done to it from outside."""

import errno
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager

from tests.support import postgres
from tests.support.postgres_proxy import Proxy

DISK_BYTES = 384 * 2**20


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
        if not self.cluster.running:
            self.cluster.start()


@contextmanager
def site_of(kind, folder):
    if kind == "sqlite":
        yield SqliteSite(folder)
        return
    settings = {"min_wal_size": "2MB", "max_wal_size": "32MB", "wal_recycle": "off"}
    with postgres.Cluster(folder, settings) as cluster, Proxy(cluster) as proxy:
        yield PostgresSite(cluster, proxy)
