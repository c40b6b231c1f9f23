"""Our entries in an agent's settings."""

import math
import re
import shlex
from itertools import pairwise
from typing import Any, NamedTuple

from plugward.cli._hook.client import DEFAULT_DEADLINE
from plugward.sdk import UsageError

Hooks = dict[str, Any]

# Codex and Gemini CLI let a call through after a failure that printed nothing, whatever its status.
_OR_BLOCK = ' || { echo "Plugward did not allow this call" >&2; exit 2; }'
_WORD = r"""(?:(?:'[^']*'|"[^"]*"|[^\s'"|&;<>()`])+)"""
_MARGIN = 10  # seconds between our deadline and the agent's


class Agent(NamedTuple):
    file: str
    events: tuple[str, ...]
    own_keys: dict[str, str]
    units_a_second: int
    advice: str


AGENTS = {
    "claude-code": Agent(
        ".claude/settings.json",
        ("PreToolUse", "PreSkillShellCommand", "PostToolUse", "PostToolUseFailure"),
        own_keys={"onFailure": "block"},
        units_a_second=1,
        advice="It applies from Claude Code's next start, and to Copilot and Cursor too.",
    ),
    "codex": Agent(
        ".codex/hooks.json",
        ("PreToolUse", "PostToolUse"),
        own_keys={"onFailure": "block"},
        units_a_second=1,
        advice="Codex guards nothing until you trust this folder, and then the hooks under /hooks.",
    ),
    "gemini": Agent(
        ".gemini/settings.json",
        ("BeforeTool", "AfterTool"),
        own_keys={"name": "plugward"},
        units_a_second=1000,
        advice="Gemini CLI guards nothing until you trust this folder.",
    ),
}


def with_ours(hooks: Hooks, name: str, program: str, config: str | None) -> Hooks:
    """The options of an entry that is already there are kept."""
    agent, merged = AGENTS[name], without_ours(hooks, name)
    found = (_ours(each, name) for groups in _events(hooks).values() for each in _entries(groups))
    options = next((match["options"] for match in found if match), "")
    if config is not None:
        options = (
            re.sub(rf" +--config[= ]+{_WORD}", "", options) + f" --config {shlex.quote(config)}"
        )
    entry = {
        "type": "command",
        "command": f"{program} hook {name}{options}{_OR_BLOCK}",
        "timeout": (_deadline(options) + _MARGIN) * agent.units_a_second,
    } | agent.own_keys
    for event in agent.events:
        if not isinstance(groups := hooks.get(event, []), list):
            raise UsageError(f"hooks.{event} is not a list")
        ours = [each for each in _entries(groups) if _ours(each, name)]  # two would charge twice
        is_there = ours == [entry] and {"hooks": [entry]} in groups
        merged[event] = groups if is_there else [*merged.get(event, []), {"hooks": [entry]}]
    return merged


def without_ours(hooks: Hooks, name: str) -> Hooks:
    kept = dict(hooks)
    for event, groups in _events(hooks).items():
        kept[event] = []
        for group in groups:
            others = [entry for entry in _entries([group]) if not _ours(entry, name)]
            if len(others) == len(_entries([group])):
                kept[event].append(group)
            elif others:
                kept[event].append(group | {"hooks": others})
        if groups and not kept[event]:
            del kept[event]
    return kept


def _deadline(options: str) -> int:
    """As the hook will read it. An agent whose own timeout comes first may run the tool."""
    try:
        words = shlex.split(options.replace("--deadline=", "--deadline "))
        given = [value for option, value in pairwise(words) if option == "--deadline"]
        return math.ceil(float(given[-1]) if given else DEFAULT_DEADLINE)
    except (ValueError, OverflowError):
        raise UsageError("the hook's --deadline must be a number of seconds") from None


def _events(hooks: Hooks) -> dict[str, list[Any]]:
    return {event: groups for event, groups in hooks.items() if isinstance(groups, list)}


def _entries(groups: list[Any]) -> list[Any]:
    lists = (group.get("hooks") for group in groups if isinstance(group, dict))
    return [entry for each in lists if isinstance(each, list) for entry in each]


def _ours(entry: object, name: str) -> re.Match[str] | None:
    """Only a command that does nothing else. To rewrite any other could lose a part of it."""
    command = str(entry.get("command")).strip() if isinstance(entry, dict) else ""
    if not re.search(rf"plugward\S* hook {name}", command):
        return None
    program = rf"(PATH={_WORD} |uv run |\S*python\S* -m )?{_WORD}?plugward(\.cli|\.exe)?"
    ending = rf"({re.escape(_OR_BLOCK)}| *\|\| *exit 2)?"
    if found := re.fullmatch(rf"{program} hook {name}(?P<options>( +{_WORD})*){ending}", command):
        return found
    raise UsageError(f"it runs the hook in a command of your own, so edit that yourself: {command}")
