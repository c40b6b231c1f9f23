import logging
from typing import NamedTuple

import pytest

from plugward.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as exit:
            patch.setattr(logging.root, "handlers", [])  # so that `main` installs its own
            main([str(word) for word in words])
        return Result(exit.value.code or 0, *capsys.readouterr())

    return run
