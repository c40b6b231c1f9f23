"""A program written against a release keeps working in every later one."""

import pytest

from tests.adapters import drivers
from tests.compatibility import surface
from tests.support import ROOT

ADAPTER = "python plugward.adapters."
NEED_EXTRAS = tuple(f"{ADAPTER}{name}:" for name in surface.ADAPTERS)


def assert_same(current, pinned):
    assert sorted(pinned - current) == [], "these were promised, and are gone"
    assert sorted(current - pinned) == [], "pin these: python -m tests.compatibility.surface"


def test_names_commands_config_keys_and_routes():
    pinned = {line for line in surface.pinned() if not line.startswith(NEED_EXTRAS)}
    assert_same(surface.without_adapters(), pinned)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=drivers.group(n)) for n in surface.ADAPTERS]
)
def test_an_adapter(name):
    drivers.load("fastmcp" if name == "mcp" else name)
    pinned = {line for line in surface.pinned() if line.startswith(f"{ADAPTER}{name}:")}
    assert_same(set(surface.python(f"adapters.{name}")), pinned)


def test_every_error_code_is_in_the_manual():
    manual = "".join(path.read_text("utf-8") for path in (ROOT / "docs").rglob("*.md"))
    codes = surface.error_codes()
    assert len(codes) > 40
    assert sorted(code for code in codes if f"`{code}`" not in manual) == []
