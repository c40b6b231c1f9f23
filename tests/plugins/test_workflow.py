from functools import partial

import pytest

from plugward.host import Host, LoadError
from plugward.sdk import UsageError
from tests.support import KEY, gather

pytestmark = pytest.mark.anyio

SETTINGS = {
    "title": "Deploy approval",
    "initial": "draft",
    "gates": [{"tools": ["deploy*"], "states": ["approved"]}],
    "transitions": [
        {"from": "draft", "to": "review", "tools": ["submit"]},
        {"from": "review", "to": "approved"},
        {"from": "approved", "to": "draft", "tools": ["deploy*"]},
    ],
}


def host_with(store=":memory:", **changes):
    return Host(store, plugins=["workflow"], settings={"workflow": SETTINGS | changes})


async def test_tools_are_gated_by_state_and_one_approval_deploys_once(store):
    async with host_with(store) as host:
        assert "needs approved" in (await host.check(KEY, "Deploy", {})).reason
        assert await host.check(KEY, "submit", {})
        snapshot = (await host.sessions.get(KEY)).to_json()["approvalSnapshot"]
        assert snapshot == {"state": "review", "title": "Deploy approval"}
        await host.actions.run(KEY, "workflow", "move", {"to": "approved"})
        assert sum(map(bool, await gather(*[partial(host.check, KEY, "deploy", {})] * 9))) == 1


async def test_a_sub_agent_is_where_its_parent_is():
    async with host_with(gates=[{"tools": ["edit"], "states": ["draft"]}]) as host:
        assert await host.check(KEY, "submit", {})
        assert "is in review" in (await host.check("child", "edit", {}, parent=KEY)).reason


async def test_an_operator_moves_only_along_a_transition():
    async with host_with() as host:
        await host.sessions.upsert(KEY)
        with pytest.raises(UsageError, match="draft leads to: review"):
            await host.actions.run(KEY, "workflow", "move", {"to": "approved"})


async def test_a_misspelt_state_stops_the_host():
    with pytest.raises(LoadError, match="did you mean 'approved'"):
        await host_with(gates=[{"tools": ["x"], "states": ["aproved"]}]).__aenter__()
