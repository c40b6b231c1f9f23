"""The public surface as lines of text, one for each thing that a program can depend on.

After adding to the surface, run `python -m tests.compatibility.surface`. It only ever adds lines.
To drop what was never released, first restore the file from the last release.
"""

import ast
import dataclasses
import importlib
import inspect
import pkgutil
import re
import textwrap
import typing
from pathlib import Path
from types import SimpleNamespace

import anyio
import msgspec

from plugward._cases import _file as _case_file
from plugward.cli import _commands, _parser
from plugward.cli._commands import check as _check
from plugward.host import Host, SyncHost, installed_plugins
from plugward.host._base import config as _config
from tests.support import ROOT

SNAPSHOT = Path(__file__).with_name("surface.txt")
MODULES = [
    *("sdk", "sdk.events", "sdk.text", "host", "stores", "testing", "openclaw", "server"),
    *("plugins.budget", "plugins.memory", "plugins.channels", "adapters"),
]
ADAPTERS = ["pydantic_ai", "langchain", "openai_agents", "adk", "mcp"]
_CODE = re.compile(
    r'(?:\bcode(?:: str)? ?= ?|\bFault\(|Ruling\("deny", |Diagnostic\([\w.]+, '
    # Other words stand in these places too, and only the codes have an underscore.
    r'|(?:\breturn cls\(|"(?:deny|pending)", )(?="[a-z]+_))"([a-z_]+)"'
)
_FACADES = ("Budgets", "Memory", "Registry")  # only their plugins build them
_ONLY = {"plugins.budget": ["Budgets", "Usage", "budget"]}  # its settings are pinned as config keys
_PARTS = ("sessions", "approvals", "decisions", "actions", "jobs", "operators", "fleet", "audit")
_BUNDLED = [id for id, origin in installed_plugins().items() if origin == "bundled"]
_SETTINGS = {  # the least with which each loads
    "budget": {"limits": [{"calls": 1}]},
    "provenance": {"sources": ["read"], "sinks": [{"tools": ["send"]}]},
    "taint": {"sources": ["read"], "sinks": ["send"]},
    "workflow": {"initial": "a", "transitions": [{"from": "a", "to": "b"}]},
    "notify": {"webhooks": {"w": {"url": "https://example.com/", "secret": "whsec_" + "A" * 32}}},
}
_SIMPLE = (str, int, float, bool, type(None))


def python(*modules):
    for name in modules:
        module = importlib.import_module(f"plugward.{name}")
        for member in _ONLY.get(name, module.__all__):
            path, value = f"python {module.__name__}:{member}", getattr(module, member)
            # A repeated name has its members pinned where it is at home.
            repeated = name == "testing" and value.__module__.startswith("plugward.host")
            yield from [path] if repeated else _member(path, value)
    if "host" in modules:
        for host in (Host(":memory:"), SyncHost(":memory:")):
            for part in _PARTS:
                yield (path := f"python plugward.host:{type(host).__name__}.{part}")
                yield from _methods(path, type(getattr(host, part)))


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
    if re.fullmatch(r"plugward\.adapters\.[a-z]\w*", cls.__module__):
        # The rest of an adapter is what its framework asks for, and must change with it.
        yield from _constructor(path, cls)
        yield from (
            f"{path}.{name}" for name in ("awrap_tool_call", "wrap_tool_call") if name in vars(cls)
        )
        return
    if issubclass(cls, msgspec.Struct):
        yield from (f"{path}.{name}" for name in cls.__struct_encode_fields__)
        if cls.__module__.startswith(("plugward.sdk", "plugward.stores")):  # users build these
            yield from (f"{path}({name}) at {n}" for n, name in enumerate(cls.__match_args__))
    elif dataclasses.is_dataclass(cls):
        yield from (f"{path}.{f.name}" for f in dataclasses.fields(cls) if f.name[0] != "_")
    yield from _constructor(path, cls)
    yield from _methods(path, cls)


def _constructor(path, cls):
    built = cls.__name__ not in _FACADES and any("__init__" in vars(base) for base in _ours(cls))
    if built and inspect.isfunction(cls.__init__):
        if cls.__name__ not in ("Run", "SyncRun"):  # only `host.running` builds one
            yield from _parameters(path, cls.__init__)
        tree = ast.parse(textwrap.dedent(_source(cls.__init__)))
        for node in ast.walk(tree):
            match node:
                case ast.Attribute(ast.Name("self"), name, ast.Store()) if name[0] != "_":
                    yield f"{path}.{name}"


def _source(function):
    """A dataclass's constructor has none, and its fields are pinned anyway."""
    return "" if function.__code__.co_filename.startswith("<") else inspect.getsource(function)


def _ours(cls):
    return [base for base in cls.__mro__ if base.__module__.startswith("plugward")]


def _methods(path, cls):
    for name in {name for base in _ours(cls) for name in vars(base) if name[0] != "_"}:
        member = getattr(cls, name)
        if forms := _overloads(cls, name):
            yield from (line for form in forms for line in _member(f"{path}.{name}", form))
        else:
            yield from _member(f"{path}.{name}", getattr(member, "__func__", member))


def _overloads(cls, name):
    """A protocol's overloads have no implementation, and are found by their owner's name."""
    owner = next(base for base in cls.__mro__ if name in vars(base))
    qualified = f"{owner.__qualname__}.{name}"
    return typing.get_overloads(
        SimpleNamespace(__module__=owner.__module__, __qualname__=qualified)
    )


def _parameters(path, function):
    listed = inspect.signature(function).parameters.values()
    for index, parameter in enumerate(p for p in listed if p.name not in ("self", "cls")):
        if parameter.name[0] == "_":
            continue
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
    app = _parser.Commands("plugward", "")
    for module in pkgutil.iter_modules(_commands.__path__):
        importlib.import_module(f"{_commands.__name__}.{module.name}").register(app)
    yield from _command("command plugward", app)
    commands, operations = anyio.run(_bundled)
    for command in commands:
        yield (path := f"command plugward {command.plugin_id} {command.name}")
        yield from (line for line in _parameters(path, command.function) if "(ctx)" not in line)
    for kind, listed in operations.items():
        for operation in listed:
            yield (path := f"{kind} {operation.plugin_id} {operation.name}")
            yield from (f"{path}({name})" for name in operation.schema.get("properties", ()))


async def _bundled():
    async with Host(":memory:", plugins=_BUNDLED, settings=_SETTINGS, background=False) as host:
        return host.commands, {"action": host.actions.list(), "tool": host.tools}


def _command(path, command):
    yield path
    yield from (f"{path} {o}" for p in command.params for o in p.opts if o.startswith("-"))
    arguments = [p for p in command.params if not p.opts[0].startswith("-")]
    yield from (f"{path} <argument {index + 1}>" for index in range(len(arguments)))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _command(f"{path} {name}", subcommand)


def config():
    yield from _keys("config ", msgspec.inspect.type_info(_config._File))
    yield from _keys("config plugins.*.allow.", msgspec.inspect.type_info(_config.Allowance))
    for id in _BUNDLED:
        settings = getattr(importlib.import_module(f"plugward.plugins.{id}"), id).settings
        yield from _keys(f"config plugins.{id}.settings.", msgspec.inspect.type_info(settings))


def files():
    """The keys of the other files that people write."""
    yield from _keys("file calls ", msgspec.inspect.type_info(_check._Call))
    yield from _keys("file cases case.", msgspec.inspect.type_info(_case_file.Case))
    for step in _case_file._KINDS.values():
        yield from _keys("file cases case.calls.", msgspec.inspect.type_info(step))


def _keys(path, shape):
    for field in getattr(shape, "fields", ()):
        yield path + field.encode_name
        yield from _keys(f"{path}{field.encode_name}.", field.type)
    if isinstance(shape, msgspec.inspect.DictType):
        yield from _keys(f"{path}*.", shape.value_type)
    elif isinstance(shape, msgspec.inspect.CollectionType):
        yield from _keys(path, shape.item_type)
    elif isinstance(shape, msgspec.inspect.UnionType):
        yield from (line for option in shape.types for line in _keys(path, option))


def routes():
    from plugward.server import _app, _openapi

    document = _openapi.document(_app._ENDPOINTS)
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield (route := f"route {method.upper()} {path}")
            yield from (f"{route} {p['name']}" for p in operation.get("parameters", ()))
    for name, schema in document["components"]["schemas"].items():
        yield from (f"route json {name}.{field}" for field in schema.get("properties", ()))


def _in_the_source(pattern):
    roots = [ROOT / "host", ROOT / "sdk", ROOT / "example_plugins"]
    sources = [path.read_text("utf-8") for root in roots for path in root.rglob("*.py")]
    return {found for source in sources for found in re.findall(pattern, source)}


def error_codes():
    return _in_the_source(_CODE)


def without_adapters():
    codes = (f"code {code}" for code in error_codes())
    variables = (f"variable {name}" for name in _in_the_source(r"\bPLUGWARD_[A-Z_]*[A-Z]\b"))
    return {*python(*MODULES), *commands(), *config(), *files(), *routes(), *codes, *variables}


def pinned():
    return set(SNAPSHOT.read_text(encoding="utf-8").splitlines()) if SNAPSHOT.exists() else set()


if __name__ == "__main__":
    lines = {*pinned(), *without_adapters(), *python(*(f"adapters.{name}" for name in ADAPTERS))}
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(lines)), encoding="utf-8")
