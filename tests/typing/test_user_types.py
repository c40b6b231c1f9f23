"""The SDK's types, as a user's `mypy --strict` sees them."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT


def test_a_users_plugin_passes_and_each_mistake_is_an_error(tmp_path, pytestconfig):
    template = ROOT / "example_plugins/template/src/plugward_template/__init__.py"
    shutil.copy(template, tmp_path / "from_the_template.py")
    for name in ("user_plugin.py", "mistakes.py"):
        shutil.copy(Path(__file__).with_name(name), tmp_path)
    cache = pytestconfig.rootpath / ".mypy_cache" / "user"

    # Away from this project's settings, so Plugward is found as an installed, typed package.
    command = [sys.executable, "-m", "mypy", "--strict", "--config-file=", f"--cache-dir={cache}"]
    done = subprocess.run([*command, "."], cwd=tmp_path, capture_output=True, text=True)

    assert done.stdout == "Success: no issues found in 3 source files\n", done.stdout + done.stderr
