"""What users install works outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.adapters.drivers import OFFLINE as NO_NETWORK
from tests.adapters.drivers import PACKAGES, require
from tests.support import ROOT

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def install(requirement, folder):
    options = [*OFFLINE, "--no-compile", "--target", folder / "site"]
    subprocess.run([*PIP, "install", *options, requirement], check=True)
    return folder / "site"


def assert_checks_a_call(target, tmp_path):
    # -S skips the .pth file of the editable install, so only the dependencies come from here.
    path = os.pathsep.join([str(target), sysconfig.get_path("purelib")])

    def plugward(*words):
        return subprocess.run(
            [sys.executable, "-S", target / "bin" / "plugward", *words],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": path},
            capture_output=True,
            text=True,
        )

    assert plugward("init").returncode == 0
    result = plugward("check", "pay", '{"amount": 3}', "--session", "s")
    assert (result.returncode, result.stdout.split()[0]) == (0, "allow"), result.stderr
    assert plugward("new", "my-guard").returncode == 0
    assert (tmp_path / "my-guard" / "pyproject.toml").exists()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, ROOT], check=True)
    [wheel] = folder.glob("*.whl")
    return wheel


@pytest.fixture(scope="module")
def site(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("installed"))


def test_a_wheel_runs_outside_the_checkout(wheel, site, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert "plugward/__init__.py" not in names
    packages = {name.split("/")[1] for name in names if name.startswith("plugward/")}
    assert {f"plugward/{package}/py.typed" for package in packages} <= set(names)
    assert_checks_a_call(site, tmp_path)


@pytest.fixture(scope="module")
def installed(site):
    """Runs Python with the package installed from a wheel, and none of the checkout's source."""
    folder = site.parent
    for part in ("tests/adapters", "tests/support"):
        shutil.copytree(ROOT / part, folder / part)
    shutil.copytree(ROOT / "examples/demo", folder / "demo", ignore=shutil.ignore_patterns("*.db*"))
    path = os.pathsep.join(map(str, [site, folder, sysconfig.get_path("purelib")]))
    env = os.environ | NO_NETWORK | {"PYTHONPATH": path, "XDG_STATE_HOME": str(folder / "state")}

    def python(*words):
        command = [sys.executable, "-S", *words]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return python


def test_the_demo_runs_from_a_wheel(installed):
    files = ["--config", "demo/plugward.toml", "--file", "demo/calls.jsonl"]
    table = installed("site/bin/plugward", "check", *files)
    assert table.splitlines()[-1] == "4 allowed, 2 denied, 1 pending"


AGENTS = """
import gc; gc.disable()  # it would go through all that a framework imports, again and again
import anyio, plugward.host, sys
from tests.adapters.drivers import Tools, load
from tests.support import budget

async def main(name):
    async with plugward.host.Host(name + ".db", plugins=[budget(2)]) as host:
        await load(name).run(host, tools := Tools(), [("pay", {"amount": 3})] * 3)
    print(name, tools.paid, "site" in plugward.host.__file__.split("/"))

for name in sys.argv[1:]:
    anyio.run(main, name)
gc.freeze()
"""


def test_an_agent_runs_under_each_adapter_from_a_wheel(installed):
    for package in PACKAGES.values():
        require(package)
    said = installed("-c", AGENTS, *PACKAGES)
    assert said.splitlines() == [f"{name} [3, 3] True" for name in PACKAGES]


@pytest.mark.skipif(not (shutil.which("git") and (ROOT / ".git").exists()), reason="needs git")
def test_a_git_install_runs_outside_the_checkout(tmp_path):
    assert_checks_a_call(install(f"git+{ROOT.as_uri()}", tmp_path), tmp_path)
