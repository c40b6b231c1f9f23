"""The shell of a sandbox agent, which says only in its text that a command has failed."""

from agents import FunctionTool
from agents.sandbox.capabilities.tools import ExecCommandTool, WriteStdinTool, shell_tool


def failure_in_sandbox(tool: FunctionTool, result: object) -> str | None:
    is_shell = isinstance(tool, ExecCommandTool | WriteStdinTool)
    return str(result) if is_shell and not _went_well(str(result)) else None


def text_is_understood() -> bool:
    def reply(**end: int | None) -> str:
        return shell_tool._format_response(output="", wall_time_seconds=0, **end)

    replies = reply(exit_code=0), reply(exit_code=None, process_id=1), reply(exit_code=1)
    return list(map(_went_well, replies)) == [True, True, False]


def _went_well(text: str) -> bool:
    """Only the third line counts. A command could print the same words, further down."""
    status = "".join(text.split("\n", 3)[2:3])
    return status == "Process exited with code 0" or status.startswith("Process running with ")
