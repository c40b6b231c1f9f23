"""Reading, scanning and committing records."""

import random

import pytest

from plugward.stores import ABSENT, Conflict, Record, Store
from plugward.testing._stores.base import NewStore, Suite, commit, opened, values

# Each of these trips a collation, a LIKE pattern, a quoting rule or UTF-16 order.
AWKWARD_KEYS = [
    *("a", "A", "B", "a ", "a/", "a/b", "a0", "a-b", "ab", "a\x01", "a\tb", "a\nb", "a\x7f"),
    *("a%", "a%b", "a_", "a_b", "a*", "a?", "a[b]", "a\\", "a\\b", "a'", 'a"', "{a,b}", "$1"),
    *("1", "01", "1.0", "10", "2", "NULL", "null", "\xe9", "e\u0301", "\xdf", "ss"),
    *("\ud7ff", "\ud7ffa", "\ue000", "\uffff", "\U0001f600", "\U0010ffff", "\U0010ffffa"),
    *("a\U0010ffff", "a\U0010ffff\U0010ffff", "b"),
]
AWKWARD_VALUES = [b"", b"\x00", b"\xff\xfe", bytes(range(256)), b"null", b'{"b": 1,  "a": 1.0}']


class RecordTests(Suite):
    async def test_a_new_store_is_empty_and_sound(self, new_store: NewStore) -> None:
        async with opened(new_store) as store:
            assert isinstance(store, Store)
            assert await store.read(["a"]) == {}
            assert await store.scan("", limit=10) == {}
            assert await store.read_log(limit=10) == []
            assert await store.read_log(limit=10, newest_first=True) == []
            await store.verify()

    async def test_a_read_gives_revisions_and_leaves_out_absent_keys(
        self, new_store: NewStore
    ) -> None:
        async with opened(new_store) as store:
            revision = await commit(store, writes={"a": b"1", "b": b"2", "c": b"3"})
            expected = {"a": Record(revision, b"1"), "b": Record(revision, b"2")}
            assert await store.read(["a", "b", "absent", "a"]) == expected
            assert await store.read({"a", "b"}) == expected
            assert await store.read(expected.keys()) == expected
            assert await store.read([]) == {}

    async def test_read_nowait_is_current_or_declines(self, new_store: NewStore) -> None:
        async with opened(new_store) as store, opened(new_store) as other:
            for value in (b"1", b"2"):
                revision = await commit(other, writes={"a": value})
                assert store.read_nowait(["a", "absent"]) in (None, {"a": (revision, value)})

    async def test_a_commit_outlives_its_connection(self, new_store: NewStore) -> None:
        async with opened(new_store) as store:
            revision = await commit(store, writes={"a": b"1"}, log=[("id", b"body")])
            log = await store.read_log(limit=10)
        async with opened(new_store) as store:
            assert await store.read(["a"]) == {"a": (revision, b"1")}
            assert await store.read_log(limit=10) == log != []
            await store.verify()

    async def test_a_closed_store_opens_again(self, new_store: NewStore) -> None:
        store = new_store()
        for key in "ab":
            async with opened(lambda: store):
                await commit(store, writes={key: b""})
        async with opened(lambda: store):
            assert list(await values(store)) == ["a", "b"]

    async def test_revisions_span_63_bits_in_any_order(self, new_store: NewStore) -> None:
        async with opened(new_store) as store:
            previous = ABSENT
            for revision in (2**63 - 1, 1, 2**53 + 1, 2**31):
                await commit(store, revision=revision, expect={"a": previous}, writes={"a": b""})
                assert await store.read(["a"]) == {"a": (revision, b"")}
                with pytest.raises(Conflict):  # equal, if they were compared as floats
                    await commit(store, expect={"a": revision - 1})
                previous = revision

    async def test_values_are_opaque(self, new_store: NewStore) -> None:
        stored = [*AWKWARD_VALUES, random.Random(0).randbytes(2**20)]
        writes = {f"k{index}": value for index, value in enumerate(stored)}
        async with opened(new_store) as store:
            await commit(store, writes=writes)
            for found in (await store.read(writes), await store.scan("", limit=100)):
                assert {key: record.value for key, record in found.items()} == writes
                assert {type(record.value) for record in found.values()} == {bytes}

    async def test_keys_are_compared_exactly(self, new_store: NewStore) -> None:
        async with opened(new_store) as store:
            revision = await commit(
                store,
                expect=dict.fromkeys(AWKWARD_KEYS, ABSENT),
                writes={key: key.encode() for key in AWKWARD_KEYS},
            )
            assert set(await store.read(AWKWARD_KEYS)) == set(AWKWARD_KEYS)
            for key in AWKWARD_KEYS:
                assert await store.read([key]) == {key: (revision, key.encode())}
                with pytest.raises(Conflict):
                    await commit(store, expect={key: ABSENT})
            gone, kept = AWKWARD_KEYS[::2], AWKWARD_KEYS[1::2]
            await commit(store, expect=dict.fromkeys(gone, revision), writes=dict.fromkeys(gone))
            assert set(await values(store)) == set(kept)

    async def test_a_key_may_have_2048_bytes(self, new_store: NewStore) -> None:
        stem = random.Random(0).randbytes(1024).hex()[:-1]  # which no index can compress
        keys = [f"{stem}a", f"{stem}b", "\U0001f600" * 512]
        async with opened(new_store) as store:
            await commit(store, writes={key: key.encode() for key in keys})
            assert await values(store) == {key: key.encode() for key in keys}
            assert list(await store.scan(stem, after=keys[0], limit=10)) == [keys[1]]

    async def test_a_scan_takes_its_prefix_literally_and_sorts_by_code_point(
        self, new_store: NewStore
    ) -> None:
        async with opened(new_store) as store:
            await commit(store, writes=dict.fromkeys(AWKWARD_KEYS, b""))
            for prefix in ("", "absent", *AWKWARD_KEYS):
                expected = sorted(key for key in AWKWARD_KEYS if key.startswith(prefix))
                assert list(await store.scan(prefix, limit=100)) == expected, f"{prefix=}"

    async def test_a_scan_pages_from_any_key(self, new_store: NewStore) -> None:
        async with opened(new_store) as store:
            await commit(store, writes=dict.fromkeys(AWKWARD_KEYS, b""))
            for after in ("", "a.", "zz", *AWKWARD_KEYS):
                expected = sorted(k for k in AWKWARD_KEYS if k.startswith("a") and k > after)
                assert list(await store.scan("a", after=after, limit=3)) == expected[:3], after

    async def test_a_write_without_an_expectation_is_unconditional(
        self, new_store: NewStore
    ) -> None:
        async with opened(new_store) as store:
            await commit(store, writes={"a": b"1", "b": b"1"})
            revision = await commit(store, writes={"a": b"2", "b": None, "never there": None})
            assert await store.scan("", limit=10) == {"a": (revision, b"2")}

    async def test_a_deleted_record_is_absent(self, new_store: NewStore) -> None:
        async with opened(new_store) as store:
            revision = await commit(store, writes={"a": b"1"})
            await commit(store, expect={"a": revision}, writes={"a": None})
            assert await store.read(["a"]) == {}
            with pytest.raises(Conflict):
                await commit(store, expect={"a": revision}, writes={"a": b"2"})
            await commit(store, expect={"a": ABSENT}, writes={"a": b"3"})
            assert await values(store) == {"a": b"3"}

    async def test_writing_the_same_value_is_still_a_change(self, new_store: NewStore) -> None:
        async with opened(new_store) as store:
            first = await commit(store, writes={"a": b"1"})
            second = await commit(store, writes={"a": b"1"})
            assert await store.read(["a"]) == {"a": (second, b"1")}
            with pytest.raises(Conflict):
                await commit(store, expect={"a": first})

    async def test_a_key_that_is_only_expected_is_left_alone(self, new_store: NewStore) -> None:
        async with opened(new_store) as store:
            first = await commit(store, writes={"a": b"1"})
            second = await commit(store, expect={"a": first, "b": ABSENT}, writes={"c": b"2"})
            await commit(store)
            assert await store.scan("", limit=10) == {"a": (first, b"1"), "c": (second, b"2")}

    @pytest.mark.parametrize("written", [True, False], ids=["written", "only read"])
    @pytest.mark.parametrize("stale", ["changed", "deleted", "created"])
    async def test_a_conflict_names_the_key_and_applies_nothing(
        self, new_store: NewStore, stale: str, written: bool
    ) -> None:
        async with opened(new_store) as store:
            old = dict.fromkeys(["a", "changed", "deleted", "z"], b"old")
            revision = await commit(store, writes=old, log=[("old", b"")])
            await commit(store, writes={"changed": b"new", "deleted": None, "created": b"new"})
            records, log = await store.scan("", limit=10), await store.read_log(limit=10)

            with pytest.raises(Conflict) as raised:
                await commit(
                    store,
                    expect={"a": revision, stale: ABSENT if stale == "created" else revision},
                    writes={"a": b"lost", "b": b"lost", "z": None}
                    | ({stale: b"lost"} if written else {}),
                    log=[("lost", b"")],
                    trim_log=log[-1].position,
                )

            assert raised.value.keys == {stale}
            assert await store.scan("", limit=10) == records
            assert await store.read_log(limit=10) == log

    async def test_a_batch_may_hold_thousands_of_changes(self, new_store: NewStore) -> None:
        keys = [f"k{number:05}" for number in range(5000)]
        async with opened(new_store) as store:
            revision = await commit(
                store,
                expect=dict.fromkeys(keys, ABSENT),
                writes=dict.fromkeys(keys, b"1"),
                log=[(key, b"") for key in keys],
            )
            assert len(await store.read(keys)) == len(keys)
            assert [entry.id for entry in await store.find_log(keys)] == keys
            await commit(store, expect=dict.fromkeys(keys, revision), writes=dict.fromkeys(keys))
            assert await values(store) == {}
