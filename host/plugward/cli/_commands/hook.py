"""`plugward hook`: commands for agents that guard their tools by running a program."""

import json
import os
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import anyio
import msgspec
import typer

from plugward.cli import _output
from plugward.cli._common import DEFAULT_CONFIG, StoreOption, new_app
from plugward.host import Config, Host

if TYPE_CHECKING:
    from plugward.adapters._claude_code import Event

_BLOCK = 2  # the one failing status on which Claude Code does not run the tool


def register(app: typer.Typer) -> None:
    hooks = new_app("Guard an agent that runs a command around each tool call.")
    hooks.command("claude-code")(claude_code)
    app.add_typer(hooks, name="hook")


def claude_code(
    session: Annotated[
        str | None, typer.Option(metavar="KEY", help="Use this session instead of Claude Code's.")
    ] = None,
    principal: Annotated[str | None, typer.Option(metavar="NAME", help="Who calls.")] = None,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="How long a call waits for approval.")
    ] = 30,
    deadline: Annotated[
        float,
        typer.Option(metavar="SECONDS", min=0, max=86_400, help="Block after this long."),
    ] = 50,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Default: plugward.toml in Claude Code's project."),
    ] = None,
    store: StoreOption = None,
) -> None:
    """Answer one PreToolUse, PostToolUse or PostToolUseFailure event from standard input.

    Any failure blocks the call, or withholds its output. Keep --deadline below the hook's timeout.
    """
    give_up = time.monotonic() + deadline
    event = None
    try:
        from plugward.adapters._claude_code import MAX_EVENT_BYTES, Event
        from plugward.cli._supervised import in_child, read_input

        event = Event.parse(read_input(MAX_EVENT_BYTES + 1, give_up))
        # The working directory follows the agent's `cd`, to folders whose config is not the user's.
        config = config or os.environ.get("CLAUDE_PROJECT_DIR", ".") / DEFAULT_CONFIG
        wait = min(wait, 0.75 * deadline)
        work = partial(anyio.run, _answer, event, config, store, session, principal, wait)
        typer.echo(json.dumps(in_child(work, give_up)))
    except BaseException as error:
        _fail(event, error)


async def _answer(
    event: "Event",
    path: Path,
    store: str | None,
    session: str | None,
    principal: str | None,
    wait: float,
) -> dict[str, Any]:
    from plugward.adapters._claude_code import Event, Permits, answer
    from plugward.adapters._guard import Guard

    config = Config.read(path)
    config = replace(config, records=msgspec.structs.replace(config.records, durable=True))
    async with Host.from_config(config, store=store, background=False) as host:
        caller = partial(Event.caller, session_key=session, principal=principal)
        guard = Guard[Event](host, caller, "the event's session_id is blank", wait=wait)
        return await answer(guard, event, Permits(store or config.store))


def _fail(event: "Event | None", error: BaseException) -> None:
    status = _BLOCK
    try:
        why = str(error) or type(error).__name__
        if event is None or event.hook_event_name != "PostToolUse":
            _output.error(f"Plugward could not judge this call: {why}")
        else:  # a failing status would leave the output with the model
            from plugward.adapters._claude_code import blocked

            reason = f"The tool ran, but its result is withheld: {why}"
            typer.echo(json.dumps(blocked(event, reason)))
            status = 0
    finally:
        sys.exit(status)
