"""Stores as a release wrote them, kept as SQL, and the first release itself to run beside them.

Until format 2 is released, `python -m tests.compatibility.pins` writes its pins again.
"""

import io
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import zipfile
from contextlib import closing, contextmanager
from pathlib import Path

import anyio
import pytest

from plugward.stores import is_path
from tests.support import ROOT, postgres

FIRST_RELEASE = "92d50f3"
FOLDER = Path(__file__).parent


def load(version, location):
    """Make a store from its pin. Format 1 has the same rows in both kinds of store."""
    script = (FOLDER / f"store-v{version}.sql").read_text("utf-8")
    if is_path(location):
        with closing(sqlite3.connect(location, isolation_level=None)) as connection:
            connection.executescript(script)
        return
    tables = (FOLDER / f"store-v{version}.postgres.sql").read_text("utf-8")
    postgres.sql(location, tables)
    if version == 1:
        _copy_rows(script, location)


def _copy_rows(script, url):
    schema = postgres.schema_of(url)
    with closing(sqlite3.connect(":memory:")) as source, postgres.connect(url) as target:
        source.executescript(script)
        records = source.execute("SELECT * FROM records").fetchall()
        log = source.execute("SELECT id, body FROM log ORDER BY position").fetchall()
        target.cursor().executemany(f"INSERT INTO {schema}.records VALUES (%s, %s, %s)", records)
        target.cursor().executemany(f"INSERT INTO {schema}.log (id, body) VALUES (%s, %s)", log)


def shape(location):
    """The store's tables, indexes and routines, as its database describes them."""
    if is_path(location):
        with closing(sqlite3.connect(location)) as connection:
            found = connection.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")
            settings = connection.execute("SELECT * FROM pragma_user_version, pragma_auto_vacuum")
            return sorted(re.sub(r"\s", "", sql) for (sql,) in found), settings.fetchall()
    query = """
        SELECT concat_ws(' ', table_name, ordinal_position, column_name, data_type, collation_name)
        FROM information_schema.columns WHERE table_schema = '{schema}'
        UNION SELECT indexdef FROM pg_indexes WHERE schemaname = '{schema}'
        UNION SELECT pg_get_functiondef(oid) FROM pg_proc
        WHERE pronamespace = '{schema}'::regnamespace
    """
    schema = postgres.schema_of(location)
    lines = (line.replace(schema, "").replace('"', "") for (line,) in postgres.sql(location, query))
    return sorted(lines)


def unpack_first_release(folder):
    """Return the environment in which Python imports it in place of this checkout."""
    roots = ["host", "sdk", "example_plugins"]
    command = ["git", "archive", "--format=zip", FIRST_RELEASE, *roots]
    done = subprocess.run(command, cwd=ROOT, capture_output=True)
    if done.returncode:
        pytest.skip(f"this checkout lacks the commit {FIRST_RELEASE}")
    with zipfile.ZipFile(io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder)
    return os.environ | {"PYTHONPATH": os.pathsep.join(str(folder / root) for root in roots)}


@contextmanager
def running(environment, script, *arguments):
    command, pipe = [sys.executable, "-u", "-c", script, *arguments], subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def _write_pins():
    from tests.compatibility.test_store_v2 import write_history

    with tempfile.TemporaryDirectory() as folder:
        anyio.run(write_history, path := f"{folder}/v2.db")
        with closing(sqlite3.connect(path)) as connection:
            settings = [
                f"PRAGMA {name} = {connection.execute(f'PRAGMA {name}').fetchone()[0]};"
                for name in ("auto_vacuum", "application_id", "user_version", "journal_mode")
            ]
            lines = [*settings, *connection.iterdump()]
    readable = re.sub(r"X'([0-9A-F]+)'", _as_text, "\n".join(lines))
    (FOLDER / "store-v2.sql").write_text(readable + "\n", "utf-8")

    with postgres.Cluster() as cluster:
        anyio.run(write_history, url := postgres.fresh_store(cluster.url))
        dump = cluster.dump(url, "--inserts", "--no-owner")
    kept = [
        line
        for line in dump.splitlines()
        if not re.match(
            r"--$|-- (Name|Data|Dump|PostgreSQL)|SET |\\|SELECT pg_catalog.set_config", line
        )
    ]
    text = "\n".join(kept).replace(postgres.schema_of(url), "{schema}")
    (FOLDER / "store-v2.postgres.sql").write_text(text + "\n", "utf-8")


def _as_text(blob):
    return "CAST('{}' AS BLOB)".format(bytes.fromhex(blob[1]).decode().replace("'", "''"))


if __name__ == "__main__":
    _write_pins()
