"""Every example in the manual runs, every config in it loads, and every link leads somewhere.

A page's `python` blocks run in order as one script, in an empty folder. A block with
`title="NAME"` is written to that file instead. Fragments that cannot run are fenced as `py`.
"""

import re
import subprocess
import sys
import textwrap

import anyio
import pytest

from plugward.host import Config, Host
from tests.adapters.drivers import PACKAGES, group, imports_of
from tests.support import FOR_ANY_HOST, ROOT, scripts

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r'^( *)```(\w*)(?: title="([^"]+)")?\n(.*?)^\1```$', re.MULTILINE | re.DOTALL)

RUNNER = """
import ast, asyncio, inspect, pathlib

with asyncio.Runner() as _runner:
    for _name, _text in {!r}:
        if _name:
            pathlib.Path(_name).parent.mkdir(parents=True, exist_ok=True)
            pathlib.Path(_name).write_text(_text, encoding="utf-8")
            continue
        _code = compile(_text, "<page>", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(_running := eval(_code)):
            _runner.run(_running)
"""


def blocks(page):
    for match in BLOCK.finditer(page.read_text(encoding="utf-8")):
        yield match[2], match[3], textwrap.dedent(match[4])


def pages_with(wanted):
    return [
        pytest.param(page, id=str(page.relative_to(ROOT)))
        for page in PAGES
        if any((language, title) == (wanted, None) for language, title, _ in blocks(page))
    ]


@group("any")
@pytest.mark.parametrize("page", pages_with("python"))
def test_the_examples_run(page, tmp_path):
    steps = [(title, text) for kind, title, text in blocks(page) if title or kind == "python"]
    imports = [*FOR_ANY_HOST, *(module for name in PACKAGES for module in imports_of(name))]
    script = RUNNER.format(steps)
    result = scripts.run("-c", script, family="frameworks", imports=imports, cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def test_the_readme_prints_what_it_says(tmp_path):
    script = "".join(text for kind, _, text in blocks(ROOT / "README.md") if kind == "python")
    command = [sys.executable, "-c", script]
    runs = [subprocess.check_output(command, cwd=tmp_path, text=True) for _ in range(2)]
    assert runs == ["5\n", "0\n"]


@pytest.mark.parametrize("page", pages_with("toml"))
def test_the_configs_load(page, tmp_path):
    async def load(config):
        async with Host.from_config(config, store=":memory:", background=False) as host:
            assert len(host.plugins) == len(config.plugins)

    for language, title, text in blocks(page):
        path = tmp_path / (title or "example.toml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        if (language, title) == ("toml", None):
            anyio.run(load, Config.read(path))


def anchors(page):
    headings = re.findall(
        r"^#+ (.*)$", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE
    )
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_links_lead_somewhere():
    broken = []
    for page in PAGES:
        prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]+))?\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
