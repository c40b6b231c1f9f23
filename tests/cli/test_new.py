"""`plugward new`: from nothing to a tested, installed plugin."""

import errno
import json
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from functools import partial
from pathlib import Path

import pytest

from tests.support import ROOT, cli

TEMPLATE = ROOT / "example_plugins" / "template"


@pytest.fixture
def new(run):
    return partial(run, "new")


def python(*words, cwd, **env):
    command = [sys.executable, *map(str, words)]
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {
        path.relative_to(folder).as_posix(): path.read_text()
        for path in files
        if not any("cache" in part for part in path.relative_to(folder).parts)
    }


def test_its_tests_pass_with_only_pytest_and_plugward(new):
    assert new("pay-guard")[0] == 0
    only = ["-p", "anyio", "-p", "plugward.testing"]  # the names of their entry points
    out = python(
        "-m", "pytest", "-Werror", *only, cwd="pay-guard", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"
    )
    assert "3 passed" in out
    assert re.search(r"^plugins: .*plugward-\d", out, re.MULTILINE)


def test_once_installed_the_host_loads_it(new, tmp_path):
    assert new("pay-guard")[0] == 0
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    python("-m", "pip", "install", *offline, "--target", "site", "./pay-guard", cwd=tmp_path)
    Path("calls.jsonl").write_text('{"session": "demo", "tool": "pay", "params": {}}\n' * 3)

    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    words = ["check", "--file", "calls.jsonl", "--config", "pay-guard/plugward.toml"]
    done = cli(*words, cwd=tmp_path, env=env)

    assert "2 allowed, 1 denied" in done.stdout, done.stdout + done.stderr
    assert "the limit of 2 calls is spent" in done.stdout


def test_it_works_from_a_wheel(new, tmp_path):
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    with Path("site/plugward/cli/_template/README.md").open("a") as readme:
        readme.write("From the wheel.\n")

    python("-m", "plugward.cli", "new", "a/quota", cwd=tmp_path, PYTHONPATH="site")

    assert new("b/quota")[0] == 0
    expected = contents("b/quota")
    expected["README.md"] += "From the wheel.\n"
    assert contents("a/quota") == expected


def test_it_copies_the_whole_template(new):
    assert new("template")[0] == 0
    assert contents("template") == contents(TEMPLATE)


@pytest.mark.parametrize(
    ("name", "id", "module"),
    [
        ("json", "json", "plugward_json"),
        ("2FA_check", "2FA_check", "plugward_2fa_check"),
        ("plugward-quota", "quota", "plugward_quota"),
        ("my plugins/quota/", "quota", "plugward_quota"),
    ],
)
def test_the_name_gives_the_id_and_the_module(new, name, id, module):
    status, out, _ = new(name, "--json")
    written, files = json.loads(out), contents(name)

    assert (status, written["id"], written["module"]) == (0, id, module)
    assert sorted(written["files"]) == sorted(files)
    project = tomllib.loads(files["pyproject.toml"])["project"]
    assert project["entry-points"]["plugward"] == {id: f"{module}:register"}
    assert f'@plugin("{id}"' in files[f"src/{module}/__init__.py"]
    assert "template" not in "".join([*files, *files.values()]).lower()


@pytest.mark.parametrize(
    ("name", "status", "why"),
    [
        ("two words", 2, "letters, digits"),
        ('a"b', 2, "letters, digits"),
        ("quota-", 2, "at each end"),
        ("q" * 65, 2, "up to 64"),
        ("budget", 1, "bundled"),
        ("doctor", 1, "is a command"),
    ],
)
def test_a_name_that_could_not_work_is_refused(new, name, status, why):
    exited, _, err = new(name)
    assert exited == status
    assert why in err
    assert not any(Path().iterdir())


def test_an_empty_folder_is_filled_and_any_other_is_left_alone(new):
    Path("quota").mkdir()
    assert new("quota")[0] == 0
    Path("quota/README.md").write_text("mine")
    Path("file").write_text("mine")
    before = contents(".")

    for name in ("quota", "file"):
        assert new(name) == (1, "", f"error: {name} already exists, and was left as it is\n")
    assert new("file/quota") == (1, "", "error: cannot write file/quota: Not a directory\n")
    assert contents(".") == before


@pytest.mark.parametrize("existed", [True, False])
def test_a_full_disk_leaves_no_half_package(new, monkeypatch, existed):
    write_text = Path.write_text

    def fill_up(path, *arguments):
        if path.suffix == ".py":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_text(path, *arguments)

    if existed:
        Path("quota").mkdir()
    monkeypatch.setattr(Path, "write_text", fill_up)

    assert new("quota") == (1, "", "error: cannot write quota: No space left on device\n")
    assert list(Path().rglob("*")) == [Path("quota")] * existed


def test_each_example_gives_a_package_whose_tests_pass(new):
    examples = tomllib.loads((TEMPLATE.parent / "examples/plugward.toml").read_text())["plugins"]
    index = (TEMPLATE.parent / "README.md").read_text()
    for name in examples:
        assert new(f"my-{name}", "--from", name)[0] == 0
        assert f"| `{name}` |" in index
        project = tomllib.loads(Path(f"my-{name}/pyproject.toml").read_text())["project"]
        assert ("plugward[cron]" in project["dependencies"]) == (name == "scheduled-job")
        assert f'@plugin("my-{name}"' in "".join(contents(f"my-{name}").values())
    out = python(
        *("-m", "pytest", "-Werror", "--import-mode=importlib", "-p", "anyio"),
        *("-p", "plugward.testing", *(f"my-{name}/tests" for name in examples)),
        cwd=".",
        PYTHONPATH=os.pathsep.join(f"my-{name}/src" for name in examples),
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
    )
    assert "10 passed" in out


def test_an_unknown_example_is_refused(new):
    status, _, err = new("mine", "--from", "rewrit")
    assert (status, "did you mean 'rewrite'" in err, Path("mine").exists()) == (1, True, False)
