"""How much the memory plugin's search finds, and what meaning costs on top of words.

    python benchmarks/recall.py locomo10.json [--model NAME] [--passages 100000]

The file is LoCoMo (Maharana et al., github.com/snap-research/locomo, CC BY-NC 4.0), or a part of
it. Each conversation is an agent, and each turn an owner's message with its speaker and date.
Exit status 1 means that a target was missed.

LoCoMo's questions mostly share words with their answers, which leaves a model little to add. The
model's cost for a search is fixed, so the ratio of times is higher for a rarer word: 10 for one
that matches nothing.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import anyio

from plugward.host import Host
from plugward.plugins.memory import Memory

MIN_RECALL = 0.815
MAX_TIME_RATIO = 5
TIMED_QUESTIONS = 200
CATEGORIES = {1: "multi-hop", 2: "temporal", 3: "open", 4: "single-hop", 5: "adversarial"}

Sample = dict[str, Any]


class Turn(NamedTuple):
    id: str
    session: str
    speaker: str
    text: str
    at: datetime


def turns_of(sample: Sample) -> Iterator[Turn]:
    """Only what was typed: the captions of pictures are left out."""
    conversation = sample["conversation"]
    for session, turns in conversation.items():
        if isinstance(turns, list):
            stated = conversation[f"{session}_date_time"]
            start = datetime.strptime(stated, "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC)
            for number, turn in enumerate(turns):
                at = start + timedelta(seconds=number)
                yield Turn(turn["dia_id"], session, turn["speaker"], turn["text"], at)


def open_host(folder: Path, model: str | None) -> Host:
    """With and without a model, it has the same store and index."""
    settings = {"workspace": folder / "{agent}", "timezone": "UTC", "embedding_model": model}
    return Host(folder / "state.db", plugins=["memory"], settings={"memory": settings})


async def remember(host: Host, agent: str, turns: list[Turn]) -> dict[tuple[str, int], str]:
    """Returns the id of each turn, by session key and `seq`."""
    ids, sessions = {}, defaultdict(list)

    async def converse(key: str) -> None:
        for seq, turn in enumerate(sessions[key], 1):
            ids[key, seq] = turn.id
            said = {"content": turn.text, "sender": turn.speaker, "timestamp": turn.at}
            await host.sessions.append_message(key, role="user", owner=True, **said)

    for turn in turns:
        sessions[f"agent:{agent}:{turn.session}"].append(turn)
    async with anyio.create_task_group() as group:
        for key in sessions:
            group.start_soon(converse, key)
    await host.facade("memory", Memory).session_backfill(agent=agent, apply=True)
    return ids


async def recall(samples: list[Sample], folder: Path, model: str) -> float:
    """The share of questions with any of their evidence among ten hits, for hybrid search."""
    found: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    async with open_host(folder, None) as keyword, open_host(folder, model) as hybrid:
        for sample in samples:
            agent = sample["sample_id"]
            ids = await remember(hybrid, agent, list(turns_of(sample)))
            for name, host in (("keyword", keyword), ("hybrid", hybrid)):
                for qa in filter(lambda qa: qa["evidence"], sample["qa"]):
                    hits = await host.facade("memory", Memory).search(qa["question"], agent=agent)
                    hit = any(ids[hit.session_key, hit.seq] in qa["evidence"] for hit in hits)
                    for row in ("all", agent, CATEGORIES[qa["category"]]):
                        found[row][name].append(hit)
    print(f"{'recall at 10':14}{'questions':>10}{'keyword':>9}{'hybrid':>9}")
    for row in sorted(found, key=lambda row: (row != "all", row not in CATEGORIES.values(), row)):
        shares = "".join(f"{statistics.mean(each):9.3f}" for each in found[row].values())
        print(f"{row:14}{len(found[row]['hybrid']):10}{shares}")
    return statistics.mean(found["all"]["hybrid"])


def recombined(samples: list[Sample], count: int) -> list[Turn]:
    """Many different passages with real words: each joins the halves of two turns."""
    rng, made = random.Random(0), []
    turns = [turn for sample in samples for turn in turns_of(sample) if len(turn.text) > 20]
    for number in range(count):
        first, second = rng.sample(turns, 2)
        head, tail = first.text.split(), second.text.split()
        text = " ".join(head[: len(head) // 2 + 1] + tail[len(tail) // 2 :])
        at = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(minutes=20 * number)
        made.append(Turn(str(number), str(number // 100), first.speaker, text, at))
    return made


async def time_ratio(samples: list[Sample], folder: Path, model: str, passages: int) -> float:
    """The worse of two ratios: for whole questions, and for one long word, which is soon found."""
    questions = [qa["question"] for sample in samples for qa in sample["qa"]]
    questions = random.Random(0).sample(questions, min(TIMED_QUESTIONS, len(questions)))
    workloads = {"questions": questions, "one word": [max(q.split(), key=len) for q in questions]}
    ratios = []
    async with open_host(folder, None) as keyword, open_host(folder, model) as hybrid:
        await remember(keyword, "main", recombined(samples, passages))
        started = time.perf_counter()
        await hybrid.facade("memory", Memory).session_backfill(apply=True)
        print(f"\nembedding {passages:,} passages: {time.perf_counter() - started:.0f} s")
        print(f"{'median search':14}{'keyword':>10}{'hybrid':>10}{'ratio':>7}")
        for name, queries in workloads.items():
            times: dict[Host, list[float]] = {keyword: [], hybrid: []}
            for query in queries:
                for host in times:
                    started = time.perf_counter()
                    await host.facade("memory", Memory).search(query)
                    times[host].append(1000 * (time.perf_counter() - started))
            words, both = map(statistics.median, times.values())
            ratios.append(both / words)
            print(f"{name:14}{words:7.1f} ms{both:7.1f} ms{ratios[-1]:7.2f}")
    return max(ratios)


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the memory plugin's search on LoCoMo.")
    parser.add_argument("data", type=Path, help="LoCoMo's JSON file")
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--passages", type=int, default=0, help="also time a search of so many")
    options = parser.parse_args()
    samples = json.loads(options.data.read_bytes())
    with tempfile.TemporaryDirectory() as name:
        share = anyio.run(recall, samples, Path(name), options.model)
        targets = {f"a recall of at least {MIN_RECALL}": share >= MIN_RECALL}
        if options.passages:
            ratio = anyio.run(time_ratio, samples, Path(name), options.model, options.passages)
            targets[f"at most {MAX_TIME_RATIO} times a keyword search"] = ratio <= MAX_TIME_RATIO
    for target, met in targets.items():
        print("met:   " if met else "MISSED:", target)
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
