import pytest

from plugward.cli import main
from plugward.host import Host


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """With the preset, in a home of its own."""
    home = tmp_path_factory.mktemp("home")
    project = home / "code" / "app"
    files = ["src/a.py", ".env", ".claude/settings.json", "plugward.db", "../../.ssh/id_rsa"]
    for path in (project / name for name in files):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (home / "Documents").mkdir()
    (project / "out").symlink_to(home / "Documents")
    (project / "innocent.txt").symlink_to(".env")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        with pytest.raises(SystemExit):
            main(["init", "--preset", "coding", "--config", str(project / "plugward.toml")])
        yield project


@pytest.fixture
async def host(project):
    async with Host.from_config(project / "plugward.toml", store=":memory:") as host:
        yield host
