"""Peak memory of listing, filtering and replaying, at 100,000 and at a million records.

    python benchmarks/records_memory.py [--sizes 100000 1000000] [--folder DIR] [--only NAME]

The records come from real checks, with a new session for every ten calls, so that state grows
with the log. Each command is the real command line in a process of its own. The exit status is 1
if a peak grows by more than a fifth. `--folder` keeps the stores for another run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

MOST_GROWTH = 1.2
CALLS_A_SESSION = 10
WORKERS = 50

CONFIG = """
[plugins.budget.settings]
limits = [{{ tools = ["pay"], calls = {calls} }}]

[plugins.rules.settings]
rules = [{{ tools = ["exec"], action = "deny" }}]
"""
COMMANDS = {
    "list": ["decisions", "list", "--all"],
    "json": ["decisions", "list", "--all", "--json"],
    "filter": ["decisions", "list", "--all", "--outcome", "deny", "--tool", "exec"],
    "search": ["decisions", "list", "--session", "session-0"],
    "replay": ["replay", "--against", "stricter.toml"],
}


def fill(folder: Path, size: int) -> None:
    """Runs in a child: a process's peak counts its parent's, so the parent must stay small."""
    import anyio

    from plugward.host import Host

    sessions = iter(range(size // CALLS_A_SESSION))
    tools = ["pay", "read", "read", "exec", "pay", "read", "read", "read", "pay", "read"]

    async def work(host: Host) -> None:
        for number in sessions:
            for turn, tool in enumerate(tools):
                params = {"path": f"/srv/reports/{number}/{turn}.csv", "amount": turn}
                decision = await host.check(f"session-{number}", tool, params)
                assert decision.code in (None, "denied"), decision

    async def main() -> None:
        config = folder / "plugward.toml"
        async with Host.from_config(config) as host, anyio.create_task_group() as group:
            for _ in range(WORKERS):
                group.start_soon(work, host)

    anyio.run(main)


def prepare(folder: Path, size: int) -> None:
    if (done := folder / "filled").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    for leftover in folder.glob("plugward.db*"):
        leftover.unlink()
    (folder / "plugward.toml").write_text(CONFIG.format(calls=2))
    (folder / "stricter.toml").write_text(CONFIG.format(calls=1))
    print(f"making {size:,} records", file=sys.stderr)
    subprocess.run([sys.executable, __file__, "--fill", folder, "--sizes", str(size)], check=True)
    done.touch()


def measure(folder: Path, words: list[str]) -> tuple[float, float, int]:
    """Peak resident MiB, CPU seconds, and lines of output."""
    command = [sys.executable, "-m", "plugward.cli", *words]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        lines = sum(1 for _ in process.stdout)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(words)} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_maxrss * unit / 2**20, usage.ru_utime + usage.ru_stime, lines


def compare(root: Path, sizes: list[int], names: list[str]) -> bool:
    for size in sizes:
        prepare(root / str(size), size)
    print(f"{'command':8}{'records':>11}{'lines':>11}{'CPU s':>8}{'peak MiB':>10}{'growth':>8}")
    flat = True
    for name in names:
        first = None
        for size in sizes:
            peak, seconds, lines = measure(root / str(size), COMMANDS[name])
            first = first or peak
            flat &= peak / first <= MOST_GROWTH
            row = f"{name:8}{size:11,}{lines:11,}{seconds:8.1f}{peak:10.1f}{peak / first:8.2f}"
            print(row, flush=True)
    return flat


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--only", choices=COMMANDS, nargs="*", default=list(COMMANDS))
    parser.add_argument("--fill", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.fill:
        fill(options.fill, options.sizes[0])
        return
    with tempfile.TemporaryDirectory() as scratch:
        flat = compare(options.folder or Path(scratch), options.sizes, options.only)
    sys.exit(0 if flat else 1)


if __name__ == "__main__":
    main()
