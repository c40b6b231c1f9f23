"""A `postgresql://` URL, taken apart so that its password goes to libpq and nowhere else."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from plugward.sdk import ConfigError

DEFAULT_SCHEMA = "plugward"

# libpq ends the credentials at the first `@`. With a stray `@` or `/` in a password, the rest of it
# would be taken for a host or a database, and quoted in errors. So no second `@` is accepted.
_URL = re.compile(r"[^:]+://(?P<place>(?:(?:(?!\?\w+=)[^@/])*@)?[^@?]*)(?:\?(?P<query>[^@]*))?")
_SCHEMA = re.compile(r"(?!pg_)[a-z_][a-z0-9_]{0,62}")
_DEFAULTS = {
    "connect_timeout": "3",
    "fallback_application_name": "plugward",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}
_FIXED = {
    "client_encoding": "UTF8",
    "target_session_attrs": "primary",  # a standby's stale reads would allow what is now denied
}


@dataclass(frozen=True)
class Address:
    schema: str
    parameters: dict[str, str] = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> "Address":
        parts = _URL.fullmatch(url)
        if parts is None:
            raise _malformed()
        options = (parts["query"] or "").split("&")
        ours = [option for option in options if option.startswith("schema=")]
        theirs = "&".join(option for option in options if option and option not in ours)
        given = _ask_libpq(f"postgresql://{parts['place']}" + (f"?{theirs}" if theirs else ""))
        if given is None or not re.fullmatch(r"[0-9,]*", given.get("port", "")):
            raise _malformed()
        schema = unquote(ours[-1].removeprefix("schema=")) if ours else DEFAULT_SCHEMA
        if not _SCHEMA.fullmatch(schema):
            raise ConfigError(
                "the `schema` in the PostgreSQL URL must be up to 63 lower-case letters, digits and"
                " underscores, and start with neither a digit nor pg_"
            )
        return cls(schema, _DEFAULTS | given | _FIXED)

    def __str__(self) -> str:
        user, host, port, database = map(self.parameters.get, ("user", "host", "port", "dbname"))
        return (
            "postgresql://"
            + (f"{user}@" if user else "")
            + (f"[{host}]" if host and ":" in host else host or "")
            + (f":{port}" if port else "")
            + (f"/{database}" if database else "")
            + (f"?schema={self.schema}" if self.schema != DEFAULT_SCHEMA else "")
        )


def _ask_libpq(url: str) -> dict[str, str] | None:
    """Its complaints quote the URL, so they are dropped here, and become no error's context."""
    with suppress(psycopg.Error, UnicodeError):
        if url.isprintable():  # libpq would stop at a NUL
            return {name: str(value) for name, value in conninfo_to_dict(url).items()}
    return None


def _malformed() -> ConfigError:
    return ConfigError(
        "the PostgreSQL URL is malformed or has an unknown option (it is not shown, as it may hold"
        " a password); write postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, and"
        " percent-encode any @, /, ?, & or % inside a part"
    )
