"""The tools of Claude Code, Codex, Gemini CLI, Copilot and Cursor, and what each call would do."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from plugward.plugins.coding._acts import Act, Verb
from plugward.plugins.coding._command import Trail
from plugward.plugins.coding._hosts import carries_data, host_of
from plugward.plugins.coding._paths import absolute
from plugward.plugins.coding._programs.files import patched
from plugward.plugins.coding._shell import Shell

_KINDS = {
    "shell": "bash shell local_shell run_shell_command exec_command write_bash monitor",
    "read": "read view read_file read_text_file read_many_files read_multiple_files view_image",
    "search": "grep rg grep_search search_file_content",
    "write": "write edit multiedit notebookedit create write_file edit_file replace apply_patch"
    " str_replace_editor strreplace move_file create_directory",
    "delete": "delete delete_file",
    "fetch": "webfetch web_fetch fetch",
    "foreign": "powershell",
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}
_PATHS = ("file_path", "path", "paths", "notebook_path", "absolute_path", "source", "destination")
_FOLDERS = ("dir_path", "directory", "workdir", "working_directory", "cwd")


def kind_of(tool: str) -> str | None:
    """An MCP server's tool counts by the end of its name, if that speaks of files or commands."""
    name = tool.lower()
    if name.startswith("mcp"):
        name = next((each for each in _KIND_OF if "_" in each and name.endswith(f"_{each}")), "")
    return _KIND_OF.get(name)


def follow(
    tool: str, params: Mapping[str, Any], cwd: str, environment: Mapping[str, str], trail: Trail
) -> None:
    """Leave in `trail` what the call would do."""
    for folder in _texts(params, *_FOLDERS)[:1]:
        cwd = absolute(folder, cwd)
    paths = _texts(params, *_PATHS)

    def note(verb: Verb, words: list[str], *, deep: bool = False) -> None:
        trail.acts.extend(Act(verb, tool, absolute(word, cwd), deep) for word in words)

    match kind_of(tool):
        case "shell":
            given = (params[key] for key in ("command", "cmd", "input") if key in params)
            line = next(given, "")
            if isinstance(line, list) and all(isinstance(word, str) for word in line):
                line = shlex.join(line)
            if isinstance(line, str):
                Shell(trail).follow(line, cwd, environment)
            else:
                trail.acts.append(Act("unclear", tool, "has a command that is not text"))
        case "read":
            note("read", paths + _texts(params, "include"))
        case "search":
            note("read", paths or ["."], deep=True)
            names = _texts(params, "glob", "include", "include_pattern")
            note("mention", [name.replace("*", "").lstrip("/") for name in names if name[0] != "!"])
        case "write" if params.get("command") == "view":
            note("read", paths)
        case "write":
            patch = "\n".join(_texts(params, "command", "input", "patch"))
            note("write", paths := paths + [path for _, path in patched(patch)], deep=True)
            note("read", _texts(params, "source"))
            if not paths:
                trail.acts.append(Act("unclear", tool, "names no file"))
        case "delete":
            note("delete", paths, deep=True)
        case "fetch":
            prompt = " ".join(_texts(params, "prompt"))
            for url in _texts(params, "url") or re.findall(r"https?://\S+", prompt):
                trail.acts.append(Act("send" if carries_data(url) else "fetch", tool, host_of(url)))
        case "foreign":
            trail.acts.append(Act("unclear", tool, "runs a language that Plugward does not read"))


def _texts(params: Mapping[str, Any], *keys: str) -> list[str]:
    values = (params.get(key) for key in keys)
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return [item.replace("\0", "") for item in items if isinstance(item, str) and item]
