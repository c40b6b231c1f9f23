"""Hybrid search with a real model, and what becomes of its vectors."""

import json
import os
import shutil
import sqlite3
import sys
import threading
from contextlib import closing
from functools import cache, partial
from pathlib import Path

import anyio
import pytest
from huggingface_hub import snapshot_download

from plugward.plugins.memory import _embedder, _mirror, _model
from plugward.plugins.memory._model import Model
from plugward.sdk import ConfigError, PlugwardError
from tests.plugins.memory.support import notes, open_rig
from tests.support import gather

pytestmark = pytest.mark.anyio

MODEL = "Xenova/all-MiniLM-L6-v2"
FILES = ["tokenizer.json", "onnx/model.onnx"]
DOG, CAR, BILLS = FACTS = (
    "We adopted a puppy called Rex",
    "The Volvo needs new tyres",
    "Invoices go out on Fridays",
)


@pytest.fixture(scope="module", autouse=True)
def snapshot():
    try:
        return Path(snapshot_download(MODEL, allow_patterns=FILES))
    except OSError as error:
        if os.environ.get("PLUGWARD_REQUIRE_ALL") == "1":
            raise
        pytest.skip(f"{MODEL} cannot be downloaded: {error}")


_load_once = cache(_model.load)


@pytest.fixture(autouse=True)
def one_copy_of_the_model(monkeypatch):
    """Only of the one by name, since tests change what is in their folders."""
    load = _model.load
    monkeypatch.setattr(_model, "load", lambda it: _load_once(it) if it == MODEL else load(it))


@pytest.fixture
def folder(snapshot, tmp_path):
    for name in FILES:
        (tmp_path / "model" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "model" / name).symlink_to(snapshot / name)
    return tmp_path / "model"


@pytest.fixture
def opened(sqlite_location, tmp_path):
    return partial(open_rig, sqlite_location, tmp_path / "workspace", embedding_model=MODEL)


@pytest.fixture
def embedded(monkeypatch):
    """The passages that the model has been given. It must never run on the event loop."""
    texts, embed = [], Model.embed

    def watched(model, text):
        assert threading.current_thread() is not threading.main_thread()
        if text in FACTS or text.startswith("Durable note"):
            texts.append(text)
        return embed(model, text)

    monkeypatch.setattr(Model, "embed", watched)
    return texts


async def remember(rig):
    for n, text in enumerate(FACTS):
        await rig.say(text, key=f"agent:main:{n}")
    await rig.apply()


def vectors(rig):
    with closing(sqlite3.connect(rig.workspace / ".plugward-memory" / "main.index")) as db:
        return [body for (body,) in db.execute("SELECT body FROM vectors ORDER BY serial")]


def sketch(vector):
    """The signs of its first numbers, as the index packs them."""
    signs = "".join("0" if high & 0x80 else "1" for high in vector[1:256:2])
    return int(signs, 2).to_bytes(16)


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_passage_is_found_by_its_meaning(opened, embedded):
    async with opened() as rig:
        await remember(rig)
        assert embedded == list(FACTS)
        for query, answer in [
            ("dog", DOG),
            ("car repair", CAR),
            ("billing schedule \ud800", BILLS),
        ]:
            [first, *rest] = await rig.memory.search(query)
            assert (first.text, first.score) == (answer, 1)
            assert all(0 < hit.score < 1 for hit in rest)
        assert await rig.records("recalls") == {}, "only a passage's own words count as a recall"
        assert (await rig.found("Rex"))[0] == DOG
        assert await rig.found("quantum chromodynamics") == await rig.found(" ") == []
        assert embedded == list(FACTS)


async def test_repeats_do_not_crowd_out_the_rest(opened):
    async with opened() as rig:
        await rig.say_all([("My dog is a good dog", when) for _, when in notes(70)])
        await remember(rig)
        assert (await rig.found("hound"))[:2] == ["My dog is a good dog", DOG]


@pytest.mark.parametrize("model", [MODEL, None, "/no/such/model"])
@pytest.mark.parametrize("verb", ["forget", "erase"])
async def test_a_removal_takes_its_vectors_with_or_without_the_model(opened, embedded, verb, model):
    async with opened() as rig:
        await remember(rig)
        dog, *others = vectors(rig)
        assert dog in rig.bytes_on_disk() and sketch(dog) in rig.bytes_on_disk()
        async with opened(embedding_model=model) as operator:
            if verb == "forget":
                await operator.memory.forget("agent:main:0")
            else:
                assert (await operator.host.erase(session_key="agent:main:0")).failures == []
        assert dog not in rig.bytes_on_disk() and sketch(dog) not in rig.bytes_on_disk()
        assert vectors(rig) == others
        assert DOG not in await rig.found("dog")
        assert (await rig.found("car repair"))[0] == CAR
        assert embedded == list(FACTS), "what stays is not embedded again"


async def test_another_machine_drops_the_vectors_at_its_next_search(opened, sqlite_location):
    async with opened() as rig, open_rig(sqlite_location, rig.workspace / "far") as far:
        await remember(rig)
        dog, car, _ = vectors(rig)
        await far.memory.forget("agent:main:0")
        await far.memory.forget("agent:main:2")
        assert await rig.found("car repair") == [CAR]
        assert vectors(rig) == [car] and dog not in rig.bytes_on_disk()
        await rig.rollback()
        assert vectors(rig) == []


async def test_what_is_forgotten_while_it_is_embedded_leaves_no_vector(opened, monkeypatch):
    embed, seen = Model.embed, []

    def forgetting(model, text):
        if text == DOG:
            seen.append(embed(model, text).astype("<f2").tobytes())
            anyio.from_thread.run(rig.memory.forget, "agent:main:0")
        return embed(model, text)

    monkeypatch.setattr(Model, "embed", forgetting)
    async with opened() as rig:
        await remember(rig)
        assert len(vectors(rig)) == 2
        [dog] = seen
        assert dog not in rig.bytes_on_disk() and sketch(dog) not in rig.bytes_on_disk()


async def test_the_vectors_follow_the_models_files_and_not_its_name(opened, embedded, folder):
    async with opened() as rig:
        await remember(rig)
        before = vectors(rig)
    async with opened(embedding_model=folder) as rig:
        assert (await rig.found("dog"))[0] == DOG
        assert (vectors(rig), len(embedded)) == (before, 3)

    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    async with opened(embedding_model=str(folder)) as rig:
        assert (await rig.found("dog"))[0] == DOG
        assert (len(vectors(rig)), len(embedded)) == (3, 6)
        assert not any(vector in rig.bytes_on_disk() for vector in before)


async def test_vectors_made_from_another_store_are_not_believed(opened):
    async with opened() as rig:
        await remember(rig)
    async with open_rig(":memory:", rig.workspace, embedding_model=MODEL) as other:
        await other.say(CAR)
        await other.apply()
        assert (await other.found("car repair"), len(vectors(other))) == ([CAR], 1)


async def test_a_backlog_is_worked_off_in_steps_and_once(opened, embedded, monkeypatch):
    monkeypatch.setattr(_embedder, "_STEP", 4)
    monkeypatch.setattr(_mirror, "_EMBEDDED_BY_A_SEARCH", 4)
    async with opened(embedding_model=None) as rig:
        await rig.say_all(notes(20))
        await remember(rig)
    async with opened() as rig:
        assert (await rig.found("Volvo"))[0] == CAR, "words find what has no vector yet"
        assert len(vectors(rig)) == 4
        await gather(rig.apply, rig.apply, partial(rig.found, "dog"))
        assert len(vectors(rig)) == len(embedded) == 23

        shutil.rmtree(rig.workspace)
        await rig.memory.rebuild()
        assert (await rig.found("dog"))[0] == DOG


async def test_a_model_that_cannot_be_used_is_named_and_costs_nothing(opened, folder):
    async with opened() as rig:
        await remember(rig)
        before = vectors(rig)
    (folder / "onnx/model.onnx").unlink()
    for cause in ("must hold tokenizer.json and onnx/model.onnx", "(?i)protobuf"):
        async with opened(embedding_model=folder) as rig:
            await rig.say(f"A note for {cause}")
            for call in (rig.apply, rig.memory.rebuild, partial(rig.found, "dog")):
                with pytest.raises(ConfigError, match=cause) as caught:
                    await call()
                assert (caught.value.code, str(folder) in str(caught.value)) == (
                    "model_unusable",
                    True,
                )
            assert cause in rig.diary.read_text() and vectors(rig) == before
        (folder / "onnx/model.onnx").write_text("not a model")


@pytest.mark.parametrize(("model", "cause"), [(7, "must name a model"), (MODEL, r"\[recall\]")])
async def test_a_bad_setting_or_a_missing_extra_stops_the_start(opened, monkeypatch, model, cause):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(PlugwardError, match=cause):
        async with opened(embedding_model=model):
            pass
