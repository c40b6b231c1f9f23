"""From what a call would do to what the operator wants done about it."""

import os
from collections.abc import Sequence

from msgspec import Struct

from plugward.plugins.coding._acts import Act, is_anchored, is_known, shown
from plugward.plugins.coding._hosts import is_listed
from plugward.plugins.coding._paths import is_glob, matches_on_disk, real
from plugward.plugins.coding._places import Places
from plugward.plugins.coding._rules import CommandPattern
from plugward.plugins.coding._settings import Action, Rule, Settings
from plugward.sdk.text import Secrets, visible

_LONGEST_PART = 160
_Concern = tuple[str, str]
"""A key of `actions`, and what the part does."""


class Finding(Struct, frozen=True):
    action: Action
    text: str


def findings(
    acts: Sequence[Act], settings: Settings, rules: Sequence[CommandPattern], places: Places
) -> list[Finding]:
    """Those that call for a question or a denial, in the order of the line."""
    found: list[tuple[Action, str, str]] = []
    for act in dict.fromkeys(acts):
        if act.verb != "run":
            if concern := _concern(act, settings, places):
                found.append((getattr(settings.actions, concern[0]), act.part, concern[1]))
        elif rule := _rule_for(act.words, rules, places):
            why = f": {rule.reason}" if rule.reason else ""
            found.append((rule.action, act.part, f"matches the rule `{rule.command}`{why}"))
    return [
        Finding(action, f"`{_quoted(part)}` {visible(shown(what))}")
        for action, part, what in dict.fromkeys(found)
        if action != "allow"
    ]


def _rule_for(words: Sequence[str], rules: Sequence[CommandPattern], places: Places) -> Rule | None:
    spellings = {tuple(words), tuple(map(places.shortened, words))}
    return next((each.rule for each in rules if any(map(each.matches, spellings))), None)


def _concern(act: Act, settings: Settings, places: Places) -> _Concern | None:
    match act.verb:
        case "read" | "mention":
            return _reading(act, places)
        case "write" | "delete" | "clean" | "replace":
            return _changing(act, places)
        case "meddle" if places.is_guarded(path := os.path.normpath(act.target)):
            return "sweep", f"seems to change {path}, which guards this agent"
        case "send" | "fetch" if not is_listed(act.target, settings.hosts):
            does = "sends to" if act.verb == "send" else "fetches from"
            if not is_known(act.target):
                return act.verb, f"{does} a host that cannot be known beforehand"
            return act.verb, f"{does} {act.target}, which is not among the listed hosts"
        case "run_download":
            return "download", "runs what was downloaded"
        case "force_push":
            return "force_push", "overwrites or deletes history on a remote"
        case "operate":
            return "guard", "changes Plugward's own setup, store or approvals"
        case "unclear":
            return "unclear", act.target
    return None


def _reading(act: Act, places: Places) -> _Concern | None:
    if act.verb == "mention" and not _is_a_path(act.target):
        return None
    paths = [act.target, *matches_on_disk(act.target)]
    for path in paths + [act.target.replace("*", "")] * is_glob(act.target):
        resolved = real(path) if is_anchored(path) else path
        if not os.path.isdir(resolved) or os.path.basename(resolved) != ".env":  # a virtualenv
            for spelling in (os.path.normpath(path), resolved):
                if places.is_secret(spelling):
                    return "secret", f"reads {spelling}, which holds secrets"
        if act.deep and places.holds_home(resolved):
            return "secret", f"reads all of {resolved}, with the keys in it"
    return None


def _is_a_path(word: str) -> bool:
    """To a program that we do not know, `user.key` may be anything."""
    is_hidden = any(part.startswith(".") for part in os.path.normpath(word).split(os.sep)[-2:])
    return is_hidden or is_glob(word) or os.path.lexists(word)


def _changing(act: Act, places: Places) -> _Concern | None:
    does = "deletes" if act.verb in ("delete", "clean") else "writes to"
    if places.is_device(act.target) and act.verb == "write":
        return None
    if places.is_guarded(named := os.path.normpath(act.target)):
        return "guard", f"{does} {named}, which guards this agent"
    if not is_anchored(act.target):
        return "unclear", f"{does} a path that cannot be known beforehand"
    written = [act.target, *matches_on_disk(act.target)]
    paths = [real(path, last_link=act.verb == "write") for path in written]
    if places.is_guarded(paths[0]):
        return "guard", f"{does} {paths[0]}, which guards this agent"
    emptied = os.path.dirname(paths[0]) if os.path.basename(paths[0]) == "*" else paths[0]
    if act.verb == "delete" and act.deep and places.holds_home(emptied):
        return "wipe", f"deletes {paths[0]}, and with it the home folder's files"
    for path in paths:
        if not places.is_writable(path) and not places.is_device(path):
            return "outside", f"{does} {path}, outside the project"
    for path in paths:
        swept = (
            [path] if places.is_guarded(path) else places.guarded_below(path) if act.deep else ()
        )
        for each in swept:
            if not (act.verb == "clean" and places.is_spared_by_git(each)):
                return "sweep", f"also {does} {each}, which guards this agent"
    return None


def _quoted(part: str) -> str:
    plain = Secrets().mask(shown(part.strip()[: 20 * _LONGEST_PART]))
    return visible(plain if len(plain) <= _LONGEST_PART else plain[: _LONGEST_PART - 1] + "…")
