"""How each agent is run: with a scratch home, and with no telemetry, updates or prompts."""

import json
import os
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.agents.model import Model


@dataclass
class Ran:
    heard: str
    """What the model was told."""
    printed: str


def run(agent, project, calls, *words, prompt="go", env=None):
    """Let the agent make `calls` in `project`. A string is short for a shell command."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError("run this through `make agents`, which leaves no network but loopback")
    start, shell = _AGENTS[agent]
    home = Path(os.environ["HOME"])
    with Model(shell(call) if isinstance(call, str) else call for call in calls) as model:
        command, own = start(model.url, home, project, prompt)
        kept = {name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR") if name in os.environ}
        done = subprocess.run(
            [*command, *words],
            cwd=project,
            env=kept | own | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=150,
        )
    return Ran(model.heard if model.requests else "", done.stdout + done.stderr)


def _claude_code(url, home, project, prompt):
    command = ["claude", "-p", prompt, "--allowedTools", "Bash,Read,Write,Edit,Skill,Agent"]
    return command, {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "none",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }


def _codex(url, home, project, prompt):
    (home / ".codex").mkdir(exist_ok=True)
    (home / ".codex" / "config.toml").write_text(f"""
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
model_providers.scripted = {{ name = "scripted", base_url = "{url}/v1", wire_api = "responses" }}
projects."{project}".trust_level = "trusted"
""")
    trust = ["--dangerously-bypass-hook-trust", "--sandbox", "danger-full-access"]
    return ["codex", "exec", "--skip-git-repo-check", *trust, prompt], {}


def _gemini(url, home, project, prompt):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    }
    (home / ".gemini").mkdir(exist_ok=True)
    (home / ".gemini" / "settings.json").write_text(json.dumps(settings))
    return ["gemini", "--yolo", "-m", "gemini-2.5-pro", "-p", prompt], {
        "GOOGLE_GEMINI_BASE_URL": url,
        "GEMINI_API_KEY": "none",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    }


def _copilot(url, home, project, prompt):
    return ["copilot", "--no-auto-update", "--allow-all", "-p", prompt], {
        "COPILOT_OFFLINE": "true",
        "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
        "COPILOT_MODEL": "gpt-4.1",
        "COPILOT_ALLOW_ALL": "true",
    }


_AGENTS = {
    "claude-code": (_claude_code, lambda line: ("Bash", {"command": line})),
    "codex": (_codex, lambda line: ("exec_command", {"cmd": line})),
    "gemini": (_gemini, lambda line: ("run_shell_command", {"command": line})),
    "copilot": (_copilot, lambda line: ("bash", {"command": line, "description": "a step"})),
}
