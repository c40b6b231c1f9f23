"""What format 2 promises: checksums, fields and features of later releases, and small writes."""

import json
from functools import partial

import anyio
import pytest

from plugward.host import Host, PluginConfig, SessionOptions
from plugward.sdk import UNSET, Allow, Ask, Deny, StoreError
from plugward.stores import Batch
from tests.support import KEY, Clock, budget, cli, extension, gather, policy, trusted
from tests.support.postgres import any_sql
from tests.support.stores import Meddled

pytestmark = pytest.mark.anyio

BIG = ["x" * 50_000] * 4


def change_in_place(location, table, column, old, new):
    """As a bad disk would: the value stays valid JSON, and its checksum is not touched."""
    text = f"convert_from({column}, 'UTF8')" if "://" in location else f"CAST({column} AS TEXT)"
    changed = f"replace({text}, '{old}', '{new}')"
    changed = f"convert_to({changed}, 'UTF8')" if "://" in location else f"CAST({changed} AS BLOB)"
    any_sql(location, f"UPDATE {{schema}}.{table} SET {column} = {changed}")


async def test_a_changed_digit_denies_only_the_calls_that_need_it(durable_store):
    async with Host(durable_store, plugins=[budget(3)]) as host:
        for key in ("spent", "spent", "spent", "other"):
            assert await host.check(key, "pay", {})
    change_in_place(durable_store, "records", "value", '"3"]', '"1"]')
    async with Host(durable_store, plugins=[budget(3)]) as host:
        calls = [partial(host.check, key, "pay", {}) for key in ("spent", "other", "new")]
        assert [decision.code for decision in await gather(*calls)] == ["store_damaged", None, None]
        spent = host.session_extension("budget", "spent")
        async with anyio.create_task_group() as group:  # in one batch
            group.start_soon(spent.set, "other", {})
            with pytest.raises(StoreError, match="'session/spent' does not match its checksum"):
                await spent.set("spent", {})
        assert await spent.get("other") == {}


@pytest.mark.parametrize(
    ("table", "column", "old"),
    [("records", "value", "Hello"), ("log", "body", "4711"), ("records", "value", '"1"]')],
    ids=["a message", "an old decision", "a budget"],
)
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_doctor_and_backup_name_a_changed_value(durable_store, tmp_path, table, column, old):
    async with Host(durable_store, plugins=[budget(9, tools="pay", per="principal")]) as host:
        await host.check(KEY, "pay", {"amount": 4711}, principal="ada")
        await host.sessions.append_message(KEY, role="user", content="Hello")
        await gather(*[partial(host.check, KEY, "read", {})] * 1100)
    change_in_place(durable_store, table, column, old, old.replace("1", "2").replace("H", "J"))
    doctor = cli("doctor", "--store", durable_store, cwd=tmp_path)
    assert (doctor.returncode, "checksum" in doctor.stdout) == (1, True)
    if "://" not in durable_store:
        backup = cli("store", "backup", "safe.db", "--store", durable_store, cwd=tmp_path)
        assert (backup.returncode, "checksum" in backup.stderr) == (1, True)
        assert not list(tmp_path.glob("*safe*"))


@pytest.mark.parametrize(
    "bad",
    [
        {"writes": {"keyed/budget/principals/ada": b"[1,"}},
        {"writes": {"transcript/a/000000000001": b'{"rule":"user"}'}},
        {"writes": {"session/s": b'{"uid":1}'}},
        {"log": [("0" * 23, b'{"entry":"decision"}')]},
    ],
)
async def test_what_was_bad_before_it_had_a_checksum_is_found_too(sqlite_location, tmp_path, bad):
    async with Host(sqlite_location) as host:
        await host.verify()
        await host.store.commit(Batch(revision=1, **bad))
        with pytest.raises(StoreError, match="is damaged"):
            await host.verify()
    assert cli("store", "backup", "b.db", "--store", sqlite_location, cwd=tmp_path).returncode == 1


async def stored(host, prefix):
    found = await host.store.scan(prefix, limit=100)
    return {key: json.loads(record.value) for key, record in found.items()}


async def write_as_a_later_release(host, prefix, change):
    for key, value in (await stored(host, prefix)).items():
        change(value)
        await host.store.commit(Batch(revision=7, writes={key: json.dumps(value).encode()}))


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
async def test_fields_that_a_later_release_added_are_kept(store, mode):
    @trusted("talker")
    def talker(api):
        api.expose(api)

        @api.trusted_tool_policy("ask", description="Ask", tools="deploy")
        async def ask(call, ctx):
            return Ask("Deploy?")

    limits = [{"calls": 9}, {"calls": 9, "per": "principal"}]
    plugins = [PluginConfig("budget", mode=mode, settings={"limits": limits}), talker]
    async with Host(store, plugins=plugins) as host:
        check = partial(host.check, KEY, params={}, principal="ada")
        await check("pay")
        held = await check("deploy")
        await host.facade("talker").inject(KEY, "first")

        def session(value):
            value["later"] = {"big": 2**80}
            next(iter(value["state"].values()))["spent"].append("later")

        await write_as_a_later_release(host, "session/", session)
        await write_as_a_later_release(host, "approval/", lambda v: v["approval"].update(quorum=2))
        await write_as_a_later_release(host, "injections/", lambda v: v[0].update(later=1))
        owner = "keyed/" + "~" * (mode == "shadow")
        await write_as_a_later_release(
            host, owner + "budget/principals/", lambda v: v.append("later")
        )

        await host.approvals.resolve(held.approval_id, allow=True, by="bob")
        assert await check("deploy") and await check("pay")
        await host.facade("talker").inject(KEY, "second")
        await host.sessions.upsert(KEY, fields={"big": BIG})

        [now] = (await stored(host, "session/")).values()
        tail = next(iter(now["state"].values()))["spent"][-1]
        assert (now["later"], tail, "pending" in now) == ({"big": 2**80}, "later", False)
        [entry] = (await stored(host, "approval/")).values()
        assert (entry["approval"]["quorum"], entry["approval"]["status"]) == (2, "used")
        [queue] = (await stored(host, "injections/")).values()
        assert [injection.get("later") for injection in queue] == [1, None]
        [spent] = (await stored(host, owner + "budget/principals/")).values()
        assert (spent[-1], next(iter(spent[1].values()))[0][1]) == ("later", "3")


async def test_a_store_that_requires_an_unknown_feature_is_refused(store, monkeypatch):
    monkeypatch.setattr("plugward.host._storage.reader._FEATURES_HOLD_FOR", 0)
    async with Host(store) as running:
        assert await running.check(KEY, "read", {})
        await running.store.commit(
            Batch(revision=1, writes={"features": b'{"required":["time-travel"]}'})
        )
        assert (await running.check(KEY, "read", {})).code == "store_too_new"
        with pytest.raises(StoreError, match="time-travel") as raised:
            await Host(store).__aenter__()
        assert raised.value.code == "store_too_new"


async def test_a_writer_that_knows_its_records_still_notices_a_new_feature(store, monkeypatch):
    monkeypatch.setattr("plugward.host._storage.reader._FEATURES_HOLD_FOR", 0)
    async with Host(store, background=False) as host:
        await host.sessions.upsert(KEY)
        await host.store.commit(Batch(revision=1, writes={"features": b'{"required":["new"]}'}))
        with pytest.raises(StoreError, match="new"):
            await host.sessions.upsert(KEY, kind="cron")


def keeper(id="keeper", *, wait=False, **config):
    """Keeps a list of what `add` is given, in a slot too. Denies `expect` of any other list."""

    @trusted(id, **config)
    def register(api):
        kept = api.session_extension("kept", description="Any", slot_key=id, inherit=True)

        def judge(call, ctx):
            if call.tool == "add":
                return Allow(kept.becomes([*(ctx.get(kept) or []), call.params["value"]]))
            return None if ctx.get(kept) == call.params["value"] else Deny("another value")

        async def slowly(call, ctx):
            await anyio.lowlevel.checkpoint()
            return judge(call, ctx)

        register = api.trusted_tool_policy("keep", description="Keep", tools=["add", "expect"])
        register(slowly if wait else judge)

    return register


class Metered(Meddled):
    moved = 0

    async def read(self, keys):
        found = await super().read(keys)
        self.moved += sum(len(record.value) for record in found.values())
        return found

    async def commit(self, batch):
        self.moved += sum(len(value or "") for value in batch.writes.values())
        await super().commit(batch)


@pytest.mark.parametrize("neighbour", ["one large value", "fields", "many values"])
async def test_a_small_change_neither_writes_nor_reads_the_large_values_beside_it(store, neighbour):
    @trusted("many")
    def many(api):
        for number in range(60):
            api.session_extension(str(number), description="One of many")

    metered = Metered(store)
    async with Host(metered, plugins=[budget(9, tools="pay"), keeper(), many]) as host:
        await host.sessions.upsert(KEY, fields={"a": BIG} if neighbour == "fields" else {})
        if neighbour == "one large value":
            await host.sessions.patch_extension(KEY, "keeper", "kept", BIG)
        for number in range(60 * (neighbour == "many values")):
            await host.sessions.patch_extension(KEY, "many", str(number), "x" * 3500)
        before, metered.moved = await host.sessions.get(KEY), 0
        assert await host.check(KEY, "pay", {})
        assert metered.moved < (50_000 if neighbour == "many values" else 1500)
        after = await host.sessions.get(KEY)
        assert after.extensions.pop("budget") and after.slots.pop("budgetUsage")
        assert (after.extensions, after.slots, after.fields) == (
            before.extensions,
            before.slots,
            before.fields,
        )
        assert await host.sessions.list() == [await host.sessions.get(KEY)]


async def test_a_large_value_is_read_like_any_other_and_leaves_nothing_behind(store):
    async with Host(store, plugins=[keeper()]) as host:
        kept = host.session_extension("keeper", "kept")

        async def is_(value, records):
            assert await host.check("child", "expect", {"value": value}, parent=KEY)
            assert await kept.get("child") == value
            assert (await host.sessions.dump(KEY)).fields.get("keeper") == value
            assert len(await host.store.scan("large/", limit=9)) == records

        await host.sessions.upsert(KEY)
        for value, records in [(BIG, 2), (BIG[:1], 2), (["small"], 0), (BIG, 2)]:
            await kept.set(KEY, value)
            await is_(value, records)
        for end in (
            partial(kept.set, KEY, UNSET),
            partial(host.sessions.reset, KEY),
            partial(host.cleanup, "disable", plugin_id="keeper"),
        ):
            await kept.set(KEY, BIG)
            await end()
            await is_(None, 0)
        await kept.set(KEY, BIG)
        await host.sessions.upsert(KEY, fields={"a": BIG})
        await host.sessions.delete(KEY)
        assert await host.store.scan("large/", limit=9) == {}


@pytest.mark.parametrize("wait", [False, True], ids=["sync", "async"])
async def test_no_update_is_lost_while_a_value_outgrows_its_session(store, wait):
    plugins = [keeper(wait=wait), keeper("shade", wait=wait, mode="shadow"), budget(40)]
    async with Host(store, plugins=plugins) as one, Host(store, plugins=plugins) as two:
        calls = [
            partial((one, two)[number % 2].check, KEY, "add", {"value": f"{number:0300}"})
            for number in range(50)
        ]
        decisions = await gather(*calls)
        added = sorted(decision.params["value"] for decision in decisions if decision)
        assert {decision.code for decision in decisions} == {None, "denied"}
        assert sorted(await one.session_extension("keeper", "kept").get(KEY)) == added
        assert len(added) == 40
        await one.verify()


async def test_a_large_value_that_goes_between_two_reads_is_no_damage(store):
    meddled = Meddled(store)
    async with Host(meddled, plugins=[keeper()]) as host, Host(store, plugins=[keeper()]) as other:
        await other.sessions.upsert(KEY)
        await other.sessions.patch_extension(KEY, "keeper", "kept", BIG)
        reads = iter([None, partial(other.sessions.reset, KEY)])

        async def before_read():
            if step := next(reads, None):
                await step()

        meddled.before_read = before_read
        assert await host.check(KEY, "expect", {"value": None})


async def test_a_large_value_that_is_missing_is_damage(store):
    async with Host(store, plugins=[keeper(), policy(lambda *_: None)]) as host:
        await host.sessions.upsert(KEY)
        await host.sessions.patch_extension(KEY, "keeper", "kept", BIG)
        gone = dict.fromkeys(await host.store.scan("large/", limit=9))
        await host.store.commit(Batch(revision=1, writes=gone))
        assert (await host.check(KEY, "expect", {"value": None})).code == "store_damaged"
        with pytest.raises(StoreError, match="is missing"):
            await host.verify()


async def test_one_damaged_session_stops_no_housekeeping(durable_store):
    clock, options = Clock(), {"sessions": SessionOptions(idle_days=1), "background": False}
    async with Host(durable_store, plugins=[budget(3)], clock=clock, **options) as host:
        for key in ("damaged", "damaged", "idle", "erased", "cleaned"):
            await host.check(key, "pay", {})
    change_in_place(durable_store, "records", "value", '"2"]', '"0"]')
    async with Host(durable_store, plugins=[budget(3)], clock=clock, **options) as host:
        assert (await host.erase(session_key="erased")).failures == []
        cleaned = await host.cleanup("reset", plugin_id="budget")
        assert (cleaned.sessions, len(cleaned.failures)) == (2, 1)
        clock.advance(2 * 86_400)
        assert await host.decisions.prune(clock.now) == 4
        assert (await host.tidy()).sessions == 2


async def test_a_large_value_keeps_its_version_and_is_too_new_for_the_first_release():
    plugin, handles = extension(version=3)
    async with Host(":memory:", plugins=[plugin]) as host:
        await host.sessions.upsert(KEY)
        await handles[-1].set(KEY, BIG)
        await host.sessions.upsert(KEY, fields={"a": 1})
        assert (await host.sessions.dump(KEY)).versions == {"plug": {"state": 3}}
        [session] = (await stored(host, "session/")).values()
        assert session["state"]["plug"]["state"][0] > 10**9
