"""Every store keeps the `Store` protocol."""

import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from plugward.stores import store_at
from plugward.testing import StoreConformance, StoreFaultConformance


class TestEveryStore(StoreConformance):
    @pytest.fixture
    def new_store(self, store):
        return lambda: store_at(store)


class TestSqliteFaults(StoreFaultConformance):
    @pytest.fixture
    def path(self, sqlite_location):
        return Path(sqlite_location)

    @pytest.fixture
    def new_store(self, path):
        return lambda: store_at(path)

    @pytest.fixture
    def hold_write_lock(self, path):
        @contextmanager
        def hold():
            with closing(sqlite3.connect(path, isolation_level=None)) as connection:
                connection.execute("BEGIN IMMEDIATE")
                yield

        return hold

    @pytest.fixture
    def make_unreachable(self, path):
        @contextmanager
        def put_a_folder_in_its_place():
            aside = path.rename(path.with_name("aside"))
            path.mkdir()
            yield
            path.rmdir()
            aside.rename(path)

        return put_a_folder_in_its_place

    @pytest.fixture
    def set_format_version(self, path):
        def stamp(version):
            with closing(sqlite3.connect(path)) as connection:
                connection.execute(f"PRAGMA user_version = {version}")

        return stamp

    @pytest.fixture
    def damage(self, path):
        def overwrite_the_second_half():
            content = path.read_bytes()
            path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\xff"))

        return overwrite_the_second_half
