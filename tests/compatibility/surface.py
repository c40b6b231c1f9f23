"""The public surface as lines of text, one for each thing that a program can depend on.

After adding to the surface, run `python -m tests.compatibility.surface`. It only ever adds lines.
"""

import dataclasses
import importlib
import inspect
import pkgutil
import typing
from pathlib import Path

import anyio
import msgspec
import typer

from plugward.cli import _commands, _common
from plugward.host import Host, _config, installed_plugins

SNAPSHOT = Path(__file__).with_name("surface.txt")
MODULES = [
    *("sdk", "sdk.events", "sdk.text", "host", "stores", "testing", "openclaw", "server"),
    *("plugins.memory", "plugins.channels", "adapters"),
]
ADAPTERS = ["pydantic_ai", "langchain", "openai_agents", "adk", "mcp"]
_SIMPLE = (str, int, float, bool, type(None))


def python(*modules):
    for name in modules:
        module = importlib.import_module(f"plugward.{name}")
        for member in module.__all__:
            yield from _member(f"python {module.__name__}:{member}", getattr(module, member))
    if "host" in modules:
        host = Host(":memory:")
        for part in ("sessions", "approvals", "decisions", "actions"):
            yield from _members(f"python plugward.host:Host.{part}", type(getattr(host, part)))


def _member(path, value):
    yield f"{path} async" if inspect.iscoroutinefunction(value) else path
    if inspect.isfunction(value):
        yield from _parameters(path, value)
    elif (
        inspect.isclass(value)
        and value.__module__.startswith("plugward")
        and "Conformance" not in value.__name__  # their members are tests, which may change
    ):
        yield from _members(path, value)


def _members(path, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("plugward")]
    if issubclass(cls, msgspec.Struct):
        yield from (f"{path}.{name}" for name in cls.__struct_encode_fields__)
    elif dataclasses.is_dataclass(cls):
        yield from (f"{path}.{field.name}" for field in dataclasses.fields(cls))
    if inspect.isfunction(cls.__init__) and any("__init__" in vars(base) for base in ours):
        yield from _parameters(path, cls.__init__)
    for name in {name for base in ours for name in vars(base) if not name.startswith("_")}:
        member = getattr(cls, name)
        yield from _member(f"{path}.{name}", getattr(member, "__func__", member))


def _parameters(path, function):
    listed = inspect.signature(function).parameters.values()
    for index, parameter in enumerate(p for p in listed if p.name not in ("self", "cls")):
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            [keywords] = typing.get_args(parameter.annotation)
            yield from (f"{path}({name})" for name in keywords.__annotations__)
        elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            place = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {index}"
            yield f"{path}({parameter.name}){place}"
            if parameter.default is not parameter.empty:
                shown = repr(parameter.default) if type(parameter.default) in _SIMPLE else "..."
                yield f"{path}({parameter.name}) = {shown}"


def commands():
    app = _common.new_app("")
    for module in pkgutil.iter_modules(_commands.__path__):
        importlib.import_module(f"{_commands.__name__}.{module.name}").register(app)
    yield from _command("command plugward", typer.main.get_command(app))
    for command in anyio.run(_bundled_commands):
        path = f"command plugward {command.plugin_id} {command.name}"
        yield from (line for line in _parameters(path, command.function) if "(ctx)" not in line)


async def _bundled_commands():
    async with Host(":memory:", plugins=["memory", "channels"], background=False) as host:
        return host.commands


def _command(path, command):
    yield path
    yield from (f"{path} {o}" for p in command.params for o in p.opts if o.startswith("-"))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _command(f"{path} {name}", subcommand)


def config():
    yield from _keys("config ", msgspec.inspect.type_info(_config._File))
    for id in (id for id, origin in installed_plugins().items() if origin == "bundled"):
        settings = getattr(importlib.import_module(f"plugward.plugins.{id}"), id).settings
        yield from _keys(f"config plugins.{id}.settings.", msgspec.inspect.type_info(settings))


def _keys(path, shape):
    for field in getattr(shape, "fields", ()):
        yield path + field.encode_name
        yield from _keys(f"{path}{field.encode_name}.", field.type)
    if isinstance(shape, msgspec.inspect.DictType):
        yield from _keys(f"{path}*.", shape.value_type)
    elif isinstance(shape, msgspec.inspect.CollectionType):
        yield from _keys(path, shape.item_type)


def routes():
    from plugward.server import _app, _openapi

    document = _openapi.document(_app._ENDPOINTS)
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield (route := f"route {method.upper()} {path}")
            yield from (f"{route} {p['name']}" for p in operation.get("parameters", ()))
    for name, schema in document["components"]["schemas"].items():
        yield from (f"route json {name}.{field}" for field in schema.get("properties", ()))


def without_adapters():
    return {*python(*MODULES), *commands(), *config(), *routes()}


def pinned():
    return set(SNAPSHOT.read_text(encoding="utf-8").splitlines()) if SNAPSHOT.exists() else set()


if __name__ == "__main__":
    lines = {*pinned(), *without_adapters(), *python(*(f"adapters.{name}" for name in ADAPTERS))}
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(lines)), encoding="utf-8")
