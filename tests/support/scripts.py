"""`python -c CODE` and `python -m MODULE` as forks, for programs that are slow to import."""

import os
import runpy
import subprocess
import sys
from types import ModuleType

from tests.support import forks


def run(*words, family, imports, cwd, env=None):
    """Like `subprocess.run` of Python. `PYTHONPATH` can add packages, but replace none."""
    env = dict(os.environ if env is None else env)
    if not forks.WANTED:
        command = [sys.executable, *map(str, words)]
        return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    path = env.pop("PYTHONPATH", "")
    if "PYTHONPATH" in os.environ:
        env["PYTHONPATH"] = os.environ["PYTHONPATH"]
    options = {"family": family, "imports": imports, "cwd": cwd, "env": env}
    return forks.finish(forks.start(__name__, path, *words, stderr=subprocess.PIPE, **options))


def main():
    path, how, what, *words = sys.argv[1:]
    if path:
        os.environ["PYTHONPATH"] = path
        sys.path[1:1] = map(os.path.abspath, path.split(os.pathsep))
    sys.argv[:] = [how, *words]
    if how == "-m":
        runpy.run_module(what, run_name="__main__", alter_sys=True)
    else:
        sys.modules["__main__"] = program = ModuleType("__main__")
        exec(what, vars(program))
