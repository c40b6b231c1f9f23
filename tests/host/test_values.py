"""The limits on values, at their boundaries."""

import re
from datetime import UTC, datetime

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Struct

from plugward.host import Host
from plugward.sdk import InvalidValueError
from tests.support import KEY, extension


def nested(depth):
    value = 1
    for _ in range(depth):
        value = [value]
    return value


def cyclic():
    value = {"a": []}
    value["a"].append(value)
    return value


def of_size(size):
    return ["x" * 60_000] * 4 + ["x" * (size - 240_016)]


ACCEPTED = [
    *(None, "a\0b", 2**200, -(2**70), "é" * 65_536),
    *(nested(32), [0] * 4095, {str(n): n for n in range(512)}, of_size(262_144)),
]
REFUSED = [
    (nested(33), "32 levels of depth, at $" + "[0]" * 33),
    (nested(5000), "32 levels of depth"),
    ([0] * 4096, "4,096 nodes, at $[4095]"),
    ({"in": {str(n): n for n in range(513)}}, "512 keys in an object, at $.in"),
    ({"a": ["x" * 65_537]}, "65,536 characters in a string, at $.a[0]"),
    ({"x" * 65_537: 1}, "65,536 characters"),
    (of_size(262_145), "over the limit of 262,144"),
    ({"a": [1, float("nan")]}, "nan, which JSON cannot carry, at $.a[1]"),
    (float("-inf"), "-inf"),
    ({"a": {1: 2}}, "key of type int, not a string, at $.a"),
    (cyclic(), "cycle, at $.a[0]"),
    (["\ud800"], "lone surrogate, which is not valid Unicode, at $[0]"),
    ({"a": {1, 2}}, "set, which is not JSON, at $.a"),
    (b"bytes", "bytes, which is not JSON"),
    (datetime.now(UTC), "datetime, which is not JSON"),
]


@pytest.mark.anyio
async def test_values_at_the_limits_round_trip(store):
    plugin, handles = extension(default="unset", slot_key="shown")
    async with Host(store, plugins=[plugin]) as host:
        await host.sessions.upsert(KEY)
        for value in ACCEPTED:
            await handles[0].set(KEY, value)
            assert await handles[0].get(KEY) == value
            assert (await host.sessions.get(KEY)).slots == {"shown": value}


@pytest.mark.anyio
@pytest.mark.parametrize("index", range(len(REFUSED)))
async def test_a_refusal_names_the_limit_and_the_path_and_changes_nothing(index):
    value, message = REFUSED[index]
    plugin, handles = extension()
    async with Host(":memory:", plugins=[plugin]) as host:
        await host.sessions.upsert(KEY)
        await handles[0].set(KEY, "before")
        with pytest.raises(InvalidValueError, match=re.escape(message)):
            await handles[0].set(KEY, value)
        assert await handles[0].get(KEY) == "before"


class Reading(Struct):
    level: float | None = None
    at: datetime | None = None


@pytest.mark.anyio
async def test_typed_state_is_checked_on_the_way_in():
    plugin, handles = extension(Reading)
    async with Host(":memory:", plugins=[plugin]) as host:
        await host.sessions.upsert(KEY)
        for value, message in [
            (Reading(float("nan")), r"nan.*\$\.level"),
            (Reading("high"), r"Expected `float \| null`.*\$\.level"),
            ({"levle": 1}, "did you mean 'level'"),
        ]:
            with pytest.raises(InvalidValueError, match=message):
                await host.sessions.patch_extension(KEY, "plug", "state", value)
        await host.sessions.patch_extension(KEY, "plug", "state", {"at": "2030-01-01T00:00:00Z"})
        assert await handles[0].get(KEY) == Reading(at=datetime(2030, 1, 1, tzinfo=UTC))


@pytest.mark.anyio
async def test_params_have_limits_of_their_own():
    async with Host(":memory:") as host:
        assert await host.check(KEY, "t", {"a": nested(63), "b": "x" * 2**20, "c": [0] * 5000})
        assert "64 levels" in (await host.check(KEY, "t", {"a": nested(64)})).reason
        assert "16,777,216" in (await host.check(KEY, "t", {"a": "x" * 2**24})).reason


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(JSON)
def test_any_json_passes_the_gate_and_the_store_unchanged(value):
    async def scenario():
        plugin, handles = extension()
        async with Host(":memory:", plugins=[plugin]) as host:
            decision = await host.check(KEY, "t", {"value": value})
            await handles[0].set(KEY, value)
            return decision.params["value"], await handles[0].get(KEY)

    assert repr(anyio.run(scenario)) == repr((value, value))
