import argparse
import asyncio
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import (
    chart,
    guards,
    hook,
    isolation,
    large,
    latency,
    releases,
    rivals,
    scale,
    throughput,
    waiting,
)
from benchmarks.speed.measure import Figure, Plan

SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        *(rivals.charged, releases.shared_budget, guards.stacked),
        *(throughput.updates, throughput.hot_session, throughput.read_only, latency.fairness),
        *(scale.many_sessions, latency.loop_lag, latency.saturated_loop, throughput.postgres),
        *(scale.memory, latency.cold_start, large.large_params, waiting.waiting),
        *(guards.masking, guards.long_conversation, hook.hook, isolation.isolated),
    )
}
ON_REQUEST = {"first_release": releases.first_release}
"""It runs most of the others twice."""


def row(figure: Figure) -> str:
    spread = f" ({min(figure.ratios):.2f}-{max(figure.ratios):.2f})" * (len(figure.ratios) > 1)
    sign = "≤" if figure.lower_is_better else "≥"
    result = f"**{figure.median:.2f}**{spread} of {figure.against}"
    bars = f"{sign} {figure.must:.3g} / {figure.aim:g}"
    return f"| {figure.work} | {result} | {figure.detail} | {bars} | {figure.verdict} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed")
    known = SCENARIOS | ON_REQUEST
    parser.add_argument("scenarios", nargs="*", help=f"any of: {', '.join(known)}")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each contestant in a round")
    parser.add_argument("--largest", type=int, default=1_000_000, help="sessions, and checks")
    parser.add_argument("--charts", type=Path, help="write the charts to this folder, as SVG")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(known):
        parser.error(f"unknown scenarios: {', '.join(sorted(unknown))}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode

    print("| Work | Median ratio (range) | Medians | Target / aim | |\n|---|---|---|---|---|")
    for name in options.scenarios or SCENARIOS:
        # Not the system's temporary folder, which may be in memory and never flush.
        with tempfile.TemporaryDirectory(prefix=".bench-", dir=Path.cwd()) as folder:
            plan = Plan(Path(folder), options.rounds, options.seconds, options.largest)
            for figure in asyncio.run(known[name](plan)):
                print(row(figure), flush=True)
    for name, panels in chart.NOTED.items():
        for title, rates in panels.items():
            listed = ", ".join(f"{contestant} {rate:,.0f}" for contestant, rate in rates.items())
            print(f"\n{title}: {listed}", file=sys.stderr)
        if options.charts:
            (options.charts / f"{name}.svg").write_text(chart.draw(panels), encoding="utf-8")


if __name__ == "__main__":
    main()
