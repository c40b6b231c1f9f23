"""`plugward init`."""

import os
import shlex
from functools import partial

import typer

from plugward.cli import _output
from plugward.cli._common import DEFAULT_CONFIG, ConfigOption, JsonOption, StoreOption
from plugward.sdk import UsageError
from plugward.stores import is_path

_TEMPLATE = """\
# A SQLite file, relative to this one, or a postgresql:// URL.
store = {store}

# A plugin loads only if it is named here. `plugward plugins list` shows what is installed.
[plugins.budget.settings]
limits = [{{ tools = ["pay*"], calls = 5 }}]

# A plugin of your own. Its policies need your trust.
# [plugins.quota]
# source = "plugins/quota.py"
# trusted = true
"""


def register(app: typer.Typer) -> None:
    app.command()(init)


def init(
    config: ConfigOption = None, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """Write a plugward.toml to start from."""
    path = config or DEFAULT_CONFIG
    mode = 0o666 if store is None or is_path(store) else 0o600  # a URL may hold a password
    try:
        with open(path, "x", encoding="utf-8", opener=partial(os.open, mode=mode)) as file:
            file.write(_TEMPLATE.format(store=_output.brief(store or "plugward.db")))
    except FileExistsError:
        raise UsageError(f"{path} already exists, and was left as it is") from None
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    if as_json:
        _output.dump({"config": str(path)})
    else:
        where = f" --config {shlex.quote(str(config))}" if config else ""
        _output.line(f"Wrote {path}. Try it:")
        _output.line(f"""  plugward check pay '{{"amount": 3}}' --session demo{where}""")
