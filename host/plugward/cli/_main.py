"""Finding the command, and turning errors into one message and an exit status."""

import importlib
import logging
import os
import pkgutil
import sys
from contextlib import nullcontext

import click

from plugward.cli import _commands, _output
from plugward.cli._parser import Commands
from plugward.sdk import PlugwardError


def run(words: list[str]) -> None:
    _output.prepare_streams()
    logging.basicConfig(level=logging.WARNING, handlers=[_output.BriefLog()])
    try:
        with _output.reserved() if "--json" in words else nullcontext():
            _dispatch(words)
    except PlugwardError as error:
        _output.error(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit would flush again
        sys.exit(1)


def _dispatch(words: list[str]) -> None:
    first = words[0] if words else "--help"
    modules = {
        module.name.rstrip("_").replace("_", "-"): f"{_commands.__name__}.{module.name}"
        for module in pkgutil.iter_modules(_commands.__path__)
    }
    if first not in modules and not first.startswith("-"):
        from plugward.cli._mounted import run_plugin_command

        run_plugin_command(first, words[1:], builtin=modules)
        return
    app = Commands(
        "plugward",
        "Guard an agent's tool calls with plugins. A plugin's own commands are under"
        " `plugward PLUGIN`.",
    )
    click.version_option(package_name="plugward", message="plugward %(version)s")(app)
    for name in [] if first == "--version" else [first] if first in modules else modules:
        importlib.import_module(modules[name]).register(app)
    app(words, prog_name="plugward")
