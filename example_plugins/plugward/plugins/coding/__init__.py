"""A seat belt for a coding agent: it works out what a call would do to files and hosts.

`_tools` and `_shell` turn a call into acts, with `_programs` to say what each command does.
`_judge` holds those against the settings. `plugward init --preset coding` writes a config.
"""

import os

from plugward.plugins.coding import _tools
from plugward.plugins.coding._acts import DOWNLOADED, is_known
from plugward.plugins.coding._command import Trail
from plugward.plugins.coding._judge import findings
from plugward.plugins.coding._paths import is_in_dev, is_within, real
from plugward.plugins.coding._places import Places, temporary_folder
from plugward.plugins.coding._programs.text import is_download
from plugward.plugins.coding._rules import CommandPattern
from plugward.plugins.coding._settings import Settings
from plugward.sdk import Allow, Ask, Deny, PluginApi, PolicyContext, ToolCall, Verdict, plugin

__all__ = ["coding"]

MAX_DOWNLOADS = 50
_MAX_TOLD = 5
# The rest of the environment may differ in the agent's shell, or hold secrets.
_KNOWN_VARIABLES = ("USER", "LOGNAME", "SHELL", "XDG_CONFIG_HOME", "XDG_STATE_HOME")


@plugin("coding", settings=Settings, version="1")
def coding(api: PluginApi[Settings]) -> None:
    settings = api.settings
    rules = [CommandPattern(rule) for rule in settings.rules]
    own_files = [str(path) for path in api.host_files]
    downloads = api.session_extension(
        "downloads",
        list[str],
        description="The files that the session has downloaded, oldest first",
        default=[],
        inherit=True,
    )

    # In a thread, because it looks at the disk.
    @api.trusted_tool_policy("coding", description="Guard paths, commands and hosts", blocking=True)
    def guard(call: ToolCall, ctx: PolicyContext) -> Verdict:
        if _tools.kind_of(call.tool) is None:
            return None
        given = call.attrs.get("project"), settings.project
        projects = [os.path.abspath(str(folder)) for folder in given if folder] or [os.getcwd()]
        home = real(os.path.expanduser("~"))  # a config that lies there serves many projects
        projects = [each for each in projects if not is_within(home, real(each))] or projects[:1]
        cwd = os.path.join(projects[0], str(call.attrs.get("cwd", "")))
        before = ctx.get(downloads)
        trail = Trail(projects[0], contents=dict.fromkeys(before, DOWNLOADED))
        _tools.follow(call.tool, call.params, os.path.normpath(cwd), _environment(), trail)
        found = findings(trail.acts, settings, rules, Places(settings, projects, own_files))
        if denied := [finding.text for finding in found if finding.action == "deny"]:
            return Deny(_joined(denied))
        after = [
            path
            for path, content in trail.contents.items()
            if is_download(content) and is_known(path) and not is_in_dev(path)
        ]
        effects = [downloads.becomes(after[-MAX_DOWNLOADS:])] if after != before else []
        return Ask(_joined([each.text for each in found]), *effects) if found else Allow(*effects)


def _environment() -> dict[str, str]:
    known = {name: os.environ[name] for name in _KNOWN_VARIABLES if name in os.environ}
    return known | {"HOME": os.path.expanduser("~"), "TMPDIR": temporary_folder()}


def _joined(texts: list[str]) -> str:
    more = f"; and {len(texts) - _MAX_TOLD} more" if len(texts) > _MAX_TOLD else ""
    return "; ".join(texts[:_MAX_TOLD]) + more
