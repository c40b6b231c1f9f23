"""Reading a `store` setting. Nothing here connects."""

import sys
import traceback

import pytest

from plugward.sdk import ConfigError, MissingExtraError
from plugward.stores import is_path, store_at


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://ada:s3cret@db:5433/app", "postgresql://ada@db:5433/app"),
        ("postgres://ada:s3cret%40%2F@db/app", "postgresql://ada@db/app"),
        (" POSTGRESQL://ada:s3?cr#et@db/app\n", "postgresql://ada@db/app"),
        ("postgresql://db/app?password=s3cret&sslpassword=s3cret", "postgresql://db/app"),
        (
            "postgresql://[::1]/app?schema=team_a&sslmode=require",
            "postgresql://[::1]/app?schema=team_a",
        ),
        ("postgresql:///app", "postgresql:///app"),
    ],
)
def test_a_store_is_shown_without_its_password(url, shown):
    store = store_at(url)
    assert str(store) == shown
    assert "s3" not in repr(store) + repr(vars(store))


@pytest.mark.parametrize(
    ("location", "advice"),
    [
        ("postgresql://ada:x@s3cret@db/app", "percent-encode"),
        ("postgresql://ada:x/s3cret@db/app", "percent-encode"),
        ("postgresql://ada:s3cret%zz@db/app", "percent-encode"),
        ("postgresql://ada:s3cret%ff@db/app", "percent-encode"),
        ("postgresql://ada:s3cret\0@db/app", "malformed"),
        ("postgresql://ada:s3cret/app", "malformed"),
        ("postgresql://ada:s3cret@[::1/app", "malformed"),
        ("postgresql://db:5432?password=x@s3cret", "percent-encode"),
        ("postgresql://db/app?password=x&s3cret", "percent-encode"),
        ("postgresql://ada:s3cret@db/app?colour=red", "unknown option"),
        ('postgresql://ada:s3cret@db/app?schema=a";--', "lower-case letters"),
        ("postgresql://ada:s3cret@db/app?schema=", "lower-case letters"),
        ("postgresql+asyncpg://ada:s3cret@db/app", "or postgresql://USER"),
        ("jdbc:postgresql://db/app?password=s3cret", "or postgresql://USER"),
        ("postgresql:/ada:s3cret@db/app", "or postgresql://USER"),
        ('"postgresql://ada:s3cret@db/app"', "or postgresql://USER"),
        ("host=db password=s3cret", "or postgresql://USER"),
        (b"postgresql://ada:s3cret@db/app", "not bytes"),
    ],
)
def test_a_mistyped_url_is_refused_without_being_quoted(location, advice):
    with pytest.raises(ConfigError, match=advice) as raised:
        store_at(location)
    assert raised.value.__context__ is None
    assert "s3cret" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("path", ["postgres.db", "postgresql/state.db", "C://data/state.db"])
def test_a_path_that_resembles_a_url_is_a_path(path):
    assert is_path(path)


def test_without_the_extra_the_error_gives_the_install_command(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("plugward.stores._postgres")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(MissingExtraError, match=r"pip install 'plugward\[postgres\]'"):
        store_at("postgresql://db/app")
