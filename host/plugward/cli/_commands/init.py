"""`plugward init`."""

import os
import shlex
from contextlib import suppress
from functools import partial

import typer

from plugward.cli import _output
from plugward.cli._common import DEFAULT_CONFIG, ConfigOption, JsonOption, StoreOption, cases_beside
from plugward.sdk import UsageError
from plugward.stores import is_path

_TEMPLATE = """\
# A SQLite file, relative to this one, or a postgresql:// URL.
store = {store}

# A plugin loads only if it is named here. `plugward plugins list` shows what is installed.
[plugins.budget.settings]
limits = [{{ tools = ["pay*"], calls = 5 }}]

[plugins.rules.settings]
rules = [{{ name = "deletion", tools = ["delete*"], action = "ask", reason = "A deletion" }}]

# A plugin of your own. Its policies need your trust.
# [plugins.quota]
# source = "plugins/quota.py"
# trusted = true
"""

_CASES = """\
# `plugward test` runs each case on a scratch store. No tool runs.
[[case]]
name = "a deletion waits for a person, and then runs once"
calls = [
  { tool = "delete_file", params = { path = "notes.txt" }, expect = "ask" },
  { answer = "allow" },
  { tool = "delete_file", params = { path = "notes.txt" }, expect = "allow" },
  { tool = "delete_file", params = { path = "notes.txt" }, expect = "ask" },
]
"""


def register(app: typer.Typer) -> None:
    app.command()(init)


def init(
    config: ConfigOption = None, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """Write a plugward.toml to start from, and a first test of it."""
    path, cases = config or DEFAULT_CONFIG, cases_beside(config)
    mode = 0o666 if store is None or is_path(store) else 0o600  # a URL may hold a password
    try:
        with open(path, "x", encoding="utf-8", opener=partial(os.open, mode=mode)) as file:
            file.write(_TEMPLATE.format(store=_output.brief(store or "plugward.db")))
        with suppress(FileExistsError), cases.open("x", encoding="utf-8") as file:
            file.write(_CASES)
    except FileExistsError:
        raise UsageError(f"{path} already exists, and was left as it is") from None
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    if as_json:
        _output.dump({"config": str(path), "cases": str(cases)})
    else:
        where = f" --config {shlex.quote(str(config))}" if config else ""
        _output.line(f"Wrote {path}. Try it:")
        _output.line(f"""  plugward check pay '{{"amount": 3}}' --session demo{where}""")
        _output.line(f"  plugward check delete_file --session demo{where}")
        _output.line(f"  plugward approvals list{where}")
        _output.line(f"  plugward test{where}")
