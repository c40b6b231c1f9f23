"""`plugward hook`, as an agent runs it twice for each tool call."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.speed.measure import Figure, Plan, Trial, interleave, millis, ratios

_COMMAND = "cd src && python -m pytest -q 2>&1 | tail -5 > /tmp/log; git status --short"
_PAUSE = 0.1  # seconds between events, for the tool or the model


async def hook(plan: Plan) -> list[Figure]:
    plugward, state = str(Path(sys.executable).with_name("plugward")), plan.folder / "state"
    call = {"session_id": "s", "tool_name": "Bash", "tool_input": {"command": _COMMAND}}
    events = [
        json.dumps(call | {"hook_event_name": name, "tool_use_id": "1", "tool_response": "ok"})
        for name in ("PreToolUse", "PostToolUse")
    ]

    def run(command: list[str], idle: int, event: str = "") -> float:
        env = {"XDG_STATE_HOME": str(state), "CLAUDE_PROJECT_DIR": str(plan.folder)}
        env = os.environ | env | {"PLUGWARD_HOOK_IDLE": str(idle)}
        time.sleep(_PAUSE)
        started = time.perf_counter()
        done = subprocess.run(command, input=event, env=env, capture_output=True, text=True)
        took = time.perf_counter() - started
        if done.returncode or done.stdout.strip() not in ("", "{}"):
            raise RuntimeError(done.stdout + done.stderr)
        return took

    def slower_of_both(command: list[str], idle: int) -> float:
        return max([run(command, idle, event) for event in events])

    (plan.folder / ".git").mkdir()  # so that `init` leaves the enclosing repository alone
    init = [plugward, "init", "--preset", "coding"]
    subprocess.run(init, cwd=plan.folder, check=True, capture_output=True)  # noqa: ASYNC221
    ours = [plugward, "hook", "claude-code"]
    while not [path for path in state.glob("plugward/hook/*") if path.is_socket()]:
        slower_of_both(ours, 60)
    commands = {
        "python": ([sys.executable, "-c", "pass"], 0),
        "warm": (ours, 60),
        "direct": (ours, 0),
    }
    trials: dict[str, Trial] = {
        name: partial(asyncio.to_thread, slower_of_both, *how) for name, how in commands.items()
    }
    times = await interleave(trials, 3 * plan.rounds)
    shutil.rmtree(state)  # which ends the server
    return [
        Figure(
            f"A hook with the coding preset, {name}",
            ratios(times[name], times["python"]),
            "`python -c pass`",
            must,
            aim,
            f"{millis(times[name])} to {millis(times['python'])}",
            True,
        )
        for name, must, aim in (("warm", 3.5, 2), ("direct", 15, 15))
    ]
