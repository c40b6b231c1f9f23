"""A throw-away PostgreSQL on loopback, and empty stores in it."""

import os
import pwd
import secrets
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import time
import uuid
from contextlib import asynccontextmanager, closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import anyio
import pytest

from plugward.stores import store_at
from tests.support import scratch

PASSWORD = secrets.token_hex(12)  # other users of this machine can reach the port

QUICK = {
    "fsync": "off",
    "full_page_writes": "off",
    "wal_level": "minimal",
    "max_wal_senders": "0",
    "shared_buffers": "16MB",
    "autovacuum": "off",
    "jit": "off",
    "shared_preload_libraries": "plpgsql",  # or each connection would load it
}

# Waits for its input to close, which also happens if the tests are killed.
_SWEEP = 'read _; "$0" stop -D "$1" -m immediate -w; rm -rf "$2"'


class Unavailable(Exception):
    """PostgreSQL cannot be tested here. The message says why."""


@contextmanager
def skipping_if_unavailable():
    try:
        yield
    except Unavailable as reason:
        if os.environ.get("PLUGWARD_REQUIRE_ALL") == "1":
            pytest.fail(f"PLUGWARD_REQUIRE_ALL is set, but {reason}", pytrace=False)
        pytest.skip(str(reason))


def programs():
    """The folder of the server's programs. Debian keeps them off the PATH."""
    if find_spec("psycopg_pool") is None:
        raise Unavailable("the `postgres` extra is not installed")
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    if found := list(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return max(found, key=lambda path: float(path.parts[-3])).parent
    raise Unavailable("PostgreSQL is not installed (there is no `initdb`)")


class Cluster:
    """A server of our own, which a test may stop, crash or freeze."""

    def __init__(self, parent=None, settings=QUICK):
        self._programs = programs()
        self._settings = settings
        self._as_user = _unprivileged()
        self.folder = Path(tempfile.mkdtemp(prefix="plugward-postgres-", dir=parent))
        self._data = self.folder / "data"
        self.port = free_port()
        self.url = f"postgresql://plugward:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        secret = self.folder / "password"
        secret.write_text(PASSWORD)
        for path in (self.folder, secret) if self._as_user else ():
            os.chown(path, self._as_user["user"], self._as_user["group"])
        self._sweeper = subprocess.Popen(
            ["sh", "-c", _SWEEP, self._programs / "pg_ctl", self._data, self.folder],
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            **self._as_user,
        )
        try:
            # With SCRAM, a short test would spend much of its time on hashing.
            self._run(
                *("initdb", "-D", self._data, "-U", "plugward", "--pwfile", secret, "-A", "md5"),
                *("-E", "UTF8", "--no-locale", "--no-sync", "--wal-segsize=1"),
            )
            settings = {
                "listen_addresses": "127.0.0.1",
                "port": self.port,
                "unix_socket_directories": "",
                **self._settings,
            }
            with (self._data / "postgresql.conf").open("a") as file:
                file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        self._sweeper.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        self._run("pg_ctl", "start", "-D", self._data, "-l", self.folder / "log", "-w")

    def stop(self, mode="fast"):
        """`immediate` is a crash: the next start recovers from the write-ahead log."""
        if self.running:
            self._run("pg_ctl", "stop", "-D", self._data, "-m", mode, "-w")

    @property
    def running(self):
        return self._run("pg_ctl", "status", "-D", self._data, check=False).returncode == 0

    def dump(self, url, *options):
        return self._run("pg_dump", "--schema", schema_of(url), *options, self.url).stdout

    def dump_and_restore(self, url):
        """Take a store through `pg_dump` and back, as the manual says to."""
        dump = self.dump(url)
        sql(url, "DROP SCHEMA {schema} CASCADE")
        self._run("psql", "--set=ON_ERROR_STOP=1", self.url, input=dump)

    def _run(self, program, *arguments, check=True, input=""):
        done = subprocess.run(
            [self._programs / program, *arguments],
            cwd=self.folder,
            input=input,
            capture_output=True,
            text=True,
            timeout=120,
            **self._as_user,
        )
        if check and done.returncode:
            log = self.folder / "log"
            details = log.read_text()[-2000:] if log.exists() else ""
            raise RuntimeError(f"{program} failed: {done.stderr}{details}")
        return done


def _unprivileged():
    """PostgreSQL refuses to run as root."""
    if os.geteuid():
        return {}
    account = pwd.getpwnam("nobody")
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def server():
    """The URL of a database to make stores in."""
    if url := os.environ.get("PLUGWARD_TEST_POSTGRES_URL"):
        yield url
    else:
        with Cluster(scratch.in_memory()) as cluster:
            yield cluster.url


@contextmanager
def pooler(server_url):
    """The same database through PgBouncer in transaction mode, with few sessions to share."""
    if not (program := shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")):
        raise Unavailable("PgBouncer is not installed")
    url, port = urlsplit(server_url), free_port()
    with tempfile.TemporaryDirectory(prefix="plugward-pgbouncer-") as name:
        (folder := Path(name)).joinpath("users").write_text(f'"{url.username}" "{url.password}"')
        (folder / "ini").write_text(f"""
[databases]
* = host={url.hostname} port={url.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = md5
auth_file = {folder / "users"}
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
max_client_conn = 500
""")
        if account := _unprivileged():
            os.chown(folder, account["user"], account["group"])
        # It ends when its input closes, which also happens if the tests are killed.
        command = ["sh", "-c", '"$0" -q "$1" & read _; kill -9 $!', program, folder / "ini"]
        with subprocess.Popen(command, cwd="/", stdin=subprocess.PIPE, **account):
            _until_it_listens(port)
            yield server_url.replace(f"{url.hostname}:{url.port}", f"127.0.0.1:{port}")


def _until_it_listens(port):
    for _ in range(3000):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.01)
    raise RuntimeError(f"nothing listens on port {port}")


def fresh_store(server_url):
    """The URL of a store that does not exist yet."""
    return f"{server_url}{'&' if '?' in server_url else '?'}schema=test_{uuid.uuid4().hex[:12]}"


def discard(url):
    if os.environ.get("PLUGWARD_TEST_POSTGRES_URL"):  # our own server goes as a whole
        sql(url, "DROP SCHEMA IF EXISTS {schema} CASCADE")


def schema_of(url):
    return parse_qs(urlsplit(url).query)["schema"][0]


def connect(url):
    """A connection of the test's own, to the database that holds a store."""
    import psycopg

    return psycopg.connect(url.rpartition("schema=")[0][:-1] or url, autocommit=True)


def sql(url, statement, *values):
    """Run a statement behind the store's back. `{schema}` stands for the store's."""
    with connect(url) as connection:
        if "{schema}" in statement:
            statement = statement.replace("{schema}", schema_of(url))
        cursor = connection.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None


def any_sql(location, statement):
    """Like `sql`, on a store of either kind."""
    if "://" in location:
        return sql(location, statement)
    with closing(sqlite3.connect(location, isolation_level=None)) as connection:
        return connection.execute(statement.replace("{schema}.", "")).fetchall()


@asynccontextmanager
async def opened(location):
    store = store_at(location)
    await store.open()
    try:
        yield store
    finally:
        await store.close()


async def until(condition):
    """Wait for something that only the server can tell."""
    with anyio.fail_after(30):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.005)
