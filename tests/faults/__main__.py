"""Run the fault campaign, print its figures, and exit with 1 if a guarantee was broken."""

import argparse
import logging
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import anyio

from tests.faults import audit, ledger, worker
from tests.faults.campaign import Campaign, Stuck
from tests.faults.sites import Disk, site_of
from tests.support import postgres

_UNSHARED = "PLUGWARD_FAULTS_UNSHARED"


def main():
    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__)
    parser.add_argument("--store", choices=["sqlite", "postgres"], help="default: both")
    parser.add_argument("--faults", type=int, default=500, help="for each store (default: 500)")
    parser.add_argument("--seconds", type=float, default=math.inf, help="or stop after this long")
    parser.add_argument("--seed", type=int, default=1, help="fixes the choices, not the timing")
    parser.add_argument("--no-full-disk", action="store_true", help="needs no mount namespace")
    parser.add_argument(
        "--no-revision-check", action="store_true", help="break the store, to see the audit fail"
    )
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # our own reader of the log meets the outages too
    if not options.no_full_disk and _UNSHARED not in os.environ:
        _restart_with_private_mounts()
    kinds = [options.store] if options.store else ["sqlite", "postgres"]
    try:
        if "postgres" in kinds:
            postgres.programs()
    except postgres.Unavailable as reason:
        sys.exit(f"{reason}; use --store sqlite")
    passed = [_run(kind, options) for kind in kinds]
    sys.exit(0 if all(passed) else 1)


def _restart_with_private_mounts():
    as_user = ["--user", "--map-current-user", "--keep-caps"] if os.geteuid() else []
    unshare = ["unshare", *as_user, "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        sys.exit("a disk that is safe to fill needs Linux mount namespaces; use --no-full-disk")
    command = [*unshare, sys.executable, "-m", "tests.faults", *sys.argv[1:]]
    os.execvpe("unshare", command, {**os.environ, _UNSHARED: "1"})


def _run(kind, options):
    started, problems = time.monotonic(), []
    with tempfile.TemporaryDirectory(prefix="plugward-faults-") as scratch:
        folder, ledger_path = Path(scratch, "disk"), Path(scratch, "ledger.jsonl")
        folder.mkdir()
        for path in (folder.parent, folder):
            path.chmod(0o755)  # under root, PostgreSQL runs as another user
        with (
            nullcontext() if options.no_full_disk else Disk(folder) as disk,
            site_of(kind, folder) as site,
        ):
            campaign = Campaign(
                site, disk, ledger_path, options.seed, not options.no_revision_check
            )
            try:
                report = partial(_progress, kind, options.faults)
                campaign.run(options.faults, started + options.seconds, report)
            except Stuck as reason:
                problems.append(str(reason))
            calls = ledger.read(ledger_path)
            site.revive()
            problems += anyio.run(audit.audit, site.direct, calls, campaign.followed)
    buffered = max(slot.gauges.most_buffered for slot in campaign.slots)
    if buffered > worker.BUFFER:
        problems.append(f"unbounded buffer: {buffered} records, with a limit of {worker.BUFFER}")
    print(f"\n{kind}: {campaign.injected.total()} faults in {time.monotonic() - started:.0f} s")
    _print_figures(campaign, calls, buffered)
    for name, count in Counter(problem.partition(":")[0] for problem in problems).most_common(12):
        print(f"  FAILED {count} times: {next(p for p in problems if p.startswith(name))}")
    print(f"  violations: {len(problems)}")
    return not problems


def _progress(kind, total, done):
    if sys.stderr.isatty():
        print(f"\r{kind}: {done}/{total}", end="", file=sys.stderr)


def _listed(counts):
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def _print_figures(campaign, calls, buffered):
    print(f"  faults: {_listed(campaign.injected)}")
    for name, seconds in sorted(campaign.recoveries.items()):
        print(f"  slowest recovery from {name}: {max(seconds):.1f} s")
    done = Counter(call.kind for call in calls if call.done)
    answers = Counter(call.answer or "unanswered" for call in calls)
    spent = {call.target for call in calls if call.answer == "denied"}
    print(f"  calls: {len(calls):,} ({_listed(answers)})")
    print(f"  budgets spent to their limit: {len(spent):,}; approvals used: {done['deploy']:,}")
    print(
        f"  refunds: {done['refund']:,}; quorums met: {done['merge']:,}; jobs run: {done['job']:,}"
    )
    print(f"  calls under a standing grant: {done['mail']:,}")
    print(f"  acknowledged appends: {done['append']:,}; log followed: {len(campaign.followed):,}")
    print(f"  most records buffered: {buffered} of {worker.BUFFER}")
    print(f"  slowest answer: {max((call.seconds for call in calls), default=0):.1f} s")


if __name__ == "__main__":
    main()
