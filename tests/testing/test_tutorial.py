"""Follow the tutorial and the coding guide as a reader would, and hold docs/sdk.md to the SDK."""

import os
import re
import shlex
import sys

from plugward import sdk
from plugward.sdk import events
from tests.support import FOR_ANY_COMMAND, ROOT, scripts

BLOCK = re.compile(r"(?P<lead>[^\n]*)\n\n```(?P<language>\w+)\n(?P<text>.*?)```", re.DOTALL)
EDIT = re.compile(r"(?P<verb>Replace|Append to) .*`(?P<path>[^`]+)`:")
INSTALL = "pip install -e '.[test]'"
OFFLINE = "pip install --no-index --no-deps --no-build-isolation --target ../site ."
MODULES = {"plugward": ["plugward.cli"], "pytest": ["pytest", "-panyio", "-pplugward.testing"]}


class Reader:
    def __init__(self, folder):
        self.folder = folder
        # With `src` ahead of the installed copy, edits count, as they do in an editable install.
        path = os.pathsep.join(["src", str(folder / "site")])
        self.env = os.environ | {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    def edit(self, instruction, text):
        edit = EDIT.fullmatch(instruction)
        path = self.folder / edit["path"]
        before = path.read_text()
        path.write_text(text if edit["verb"] == "Replace" else f"{before}\n{text}")

    def follow(self, console):
        for exchange in re.split(r"^\$ ", console, flags=re.MULTILINE)[1:]:
            command, *expected = exchange.splitlines()
            self.type(command, expected)

    def type(self, command, expected):
        program, *words = shlex.split(OFFLINE if command == INSTALL else command)
        if program == "cd":
            self.folder /= words[0]
            return
        command = ["-m", *MODULES.get(program, [program]), *words]
        like = {"family": "workers", "imports": [*FOR_ANY_COMMAND, "pytest"]}
        done = scripts.run(*command, cwd=self.folder, env=self.env, **like)
        shown = done.stdout + done.stderr
        assert done.returncode == 0 or words[0] == "check", shown  # a denial exits with 3
        assert all(line in done.stdout for line in expected), shown


def test_the_tutorial_works_step_by_step(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    if sys.platform != "linux":
        page = page[: page.index("## 6. Run it isolated")]  # confinement needs Linux
    blocks = list(BLOCK.finditer(page))
    assert len(blocks) == page.count("```") / 2
    reader = Reader(tmp_path)
    for block in blocks:
        if block["language"] == "console":
            reader.follow(block["text"])
        else:
            reader.edit(block["lead"], block["text"])


def test_the_coding_guide_works_step_by_step(tmp_path):
    page = (ROOT / "docs/guides/coding-agent.md").read_text()
    consoles = [block["text"] for block in BLOCK.finditer(page) if block["language"] == "console"]
    assert len(consoles) == page.count("```console") > 0
    reader = Reader(tmp_path)
    for console in consoles:
        reader.follow(console)


def test_the_reference_names_all_of_the_sdk():
    words = set(re.findall(r"\w+", (ROOT / "docs/sdk.md").read_text()))
    names = {*sdk.__all__, *(event.__name__ for event in events.Event.__subclasses__())}
    for name in sdk.__all__:
        if getattr(protocol := getattr(sdk, name), "_is_protocol", False):
            names |= {member for member in vars(protocol) if not member.startswith("_")}
    assert names - words == set()
