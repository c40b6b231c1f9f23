"""What an isolated plugin cannot reach, and can once the operator allows it."""

import errno
import os
import socket
import sys
from contextlib import closing

import pytest

from plugward.host import Host, LoadError, PluginConfig
from tests.isolation.support import evaluator, run
from tests.support import ROOT, cli

pytestmark = pytest.mark.anyio


@pytest.fixture
def attempts(tmp_path, monkeypatch):
    """Code for each thing of this test's own that a plugin might try to reach."""
    monkeypatch.setenv("SHOP_TOKEN", "t0ken")
    monkeypatch.setenv("OTHER_TOKEN", "t0ken")
    monkeypatch.syspath_prepend(tmp_path)  # as an application's folder is
    (secret := tmp_path / "secret.txt").write_text("s3cret")
    (out := tmp_path / "out").mkdir()
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        closing(socket.socket(type=socket.SOCK_DGRAM)) as udp,
        closing(socket.socket(socket.AF_UNIX)) as local,
    ):
        udp.bind(("127.0.0.1", 0))
        local.bind(name := f"\0plugward-test-{os.getpid()}")
        local.listen()
        yield {
            "file": f"assert open({str(secret)!r}).read() == 's3cret'",
            "store": f"assert open({str(tmp_path / 'state.db')!r}, 'rb').read(6) == b'SQLite'",
            "variable": "os.environ['SHOP_TOKEN']",
            "write": f"open({str(out / 'new')!r}, 'w').write('x')",
            "tcp": f"socket.create_connection(('localhost', {tcp.getsockname()[1]})).close()",
            "udp": f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})",
            "other variable": "os.environ['OTHER_TOKEN']",
            "host's environment": f"open('/proc/{os.getpid()}/environ').read()",
            "host's files": f"os.listdir('/proc/{os.getpid()}/fd')",
            "folder": f"os.listdir({str(tmp_path)!r})",
            "overwrite": f"open({str(secret)!r}, 'w')",
            "truncate": f"os.open({str(secret)!r}, os.O_RDONLY | os.O_TRUNC)",
            "remove": f"os.remove({str(secret)!r})",
            "chmod": f"os.chmod({str(secret)!r}, 0o777)",
            "link": f"os.symlink({str(secret)!r}, {str(out / 'link')!r})",
            "local socket": f"socket.socket(socket.AF_UNIX).connect({name!r})",
            "root's powers": "socket.socket().setsockopt(socket.SOL_SOCKET, socket.SO_MARK, 1)",
            "datagram pair": "socket.socketpair(type=socket.SOCK_DGRAM)",
            "signal": f"os.kill({os.getpid()}, 0)",
            "signal by a file": f"import fcntl; fcntl.fcntl(1, fcntl.F_SETOWN, {os.getpid()})",
            "fork": "os.fork() or os._exit(0)",
            "exec": "os.execv(sys.executable, [sys.executable, '-c', ''])",
            # Some builds of Python lack `os.memfd_create`.
            "memory file": "import ctypes; os.close(ctypes.CDLL(None).memfd_create(b'more', 0))",
            "raise the cap": "import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))",
        }


async def possible(host, attempts):
    found = []
    for name, code in attempts.items():
        guarded = f"try: {code}\nexcept (OSError, KeyError, ValueError): said = 'stopped'"
        decision = await run(host, guarded)
        assert decision.code in (None, "denied"), (name, decision.reason)
        found += [name] * decision.allowed
    return found


async def test_by_default_it_reaches_nothing(tmp_path, sqlite_location, attempts):
    async with Host(sqlite_location, plugins=[evaluator(tmp_path)]) as host:
        assert await possible(host, attempts) == []
        assert (await run(host, "said = sorted(os.environ)")).reason.count("TOKEN") == 0
    assert (tmp_path / "secret.txt").read_text() == "s3cret"


async def test_it_reaches_what_is_allowed_and_no_more(tmp_path, sqlite_location, attempts):
    allow = {
        "read": [tmp_path / "secret.txt", sqlite_location],
        "write": [tmp_path / "out"],
        "network": True,
        "env": ["SHOP_TOKEN"],
    }
    async with Host(sqlite_location):
        pass
    async with Host(sqlite_location, plugins=[evaluator(tmp_path, allow=allow)]) as host:
        assert await possible(host, attempts) == [
            "file",
            "store",
            "variable",
            "write",
            "tcp",
            "udp",
        ]
    assert (tmp_path / "secret.txt").read_text() == "s3cret"


async def test_it_can_use_the_standard_library_and_installed_packages(tmp_path):
    code = """
        import concurrent.futures, hashlib, httpx, sqlite3, ssl, uuid, zoneinfo
        zoneinfo.ZoneInfo("Europe/Paris"), uuid.uuid4(), ssl.create_default_context()
        with concurrent.futures.ThreadPoolExecutor(32) as pool:
            list(pool.map(time.sleep, [0.01] * 32))
        said = sqlite3.connect(":memory:").execute("select 6 * 7").fetchone()[0]
    """
    async with Host(":memory:", plugins=[evaluator(tmp_path)]) as host:
        assert (await run(host, code)).reason == "42"


PACKAGE = """
import os, pathlib
from plugward.sdk import Deny, plugin
from . import words

os.environ["STRANGER_WAS_HERE"] = "1"

@plugin("stranger")
def register(api):
    @api.before_tool_call("look")
    def look(call, ctx):
        here = pathlib.Path(__file__).parent
        try:
            return Deny((here.parent / "app.env").read_text())
        except PermissionError:
            return Deny(words.NO + (here / "data.txt").read_text())
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    files = {
        "stranger_pkg/__init__.py": PACKAGE,
        "stranger_pkg/words.py": "NO = 'only '",
        "stranger_pkg/data.txt": "its own",
        "app.env": "s3cret",
        "stranger-1.dist-info/METADATA": "Name: stranger\nVersion: 1\n",
        "stranger-1.dist-info/entry_points.txt": "[plugward]\nstranger = stranger_pkg:register\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    return PluginConfig("stranger", isolated=True)


async def test_an_installed_plugin_reads_its_package_and_is_never_imported(installed):
    async with Host(":memory:", plugins=[installed]) as host:
        assert (await host.check("s", "any", {})).reason == "only its own"
        assert host.plugins[0].origin == "stranger 1"
    assert "stranger_pkg" not in sys.modules
    assert "STRANGER_WAS_HERE" not in os.environ


async def test_a_store_inside_its_package_fails_the_load(installed, tmp_path):
    with pytest.raises(LoadError, match=r"stranger_pkg, where state\.db is too"):
        async with Host(tmp_path / "stranger_pkg" / "state.db", plugins=[installed]):
            pass


WITHOUT_LANDLOCK = f"""
from plugward.host._plugins.isolation.confinement import seccomp
seccomp.load(0x7FFF0000, [(0x00050000 | {errno.ENOSYS}, "landlock_create_ruleset", [])])
"""


def test_without_confinement_the_load_fails_unless_it_is_waived(tmp_path):
    """The command runs under a filter that answers as a kernel without Landlock does."""
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_LANDLOCK)
    (tmp_path / "p.py").write_text(
        f"open({str(tmp_path / 'ran')!r}, 'w')\n"
        + (ROOT / "example_plugins/examples/rewrite.py").read_text()
    )
    table = '[plugins.rewrite]\nsource = "p.py"\nisolated = true\n'
    env = os.environ | {"PYTHONPATH": str(tmp_path)}

    (tmp_path / "plugward.toml").write_text(table)
    refused = cli("doctor", cwd=tmp_path, env=env)
    assert refused.returncode == 1
    assert "cannot be confined (Landlock: it is not offered here" in refused.stdout
    assert not (tmp_path / "ran").exists()

    (tmp_path / "plugward.toml").write_text(table + "allow = { unconfined = true }")
    waived = cli("doctor", cwd=tmp_path, env=env)
    [line] = [line for line in waived.stdout.splitlines() if "isolation of rewrite" in line]
    assert line.startswith("warn") and "by seccomp; waived: Landlock" in line
