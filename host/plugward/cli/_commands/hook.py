"""`plugward hook`: commands for agents that guard their tools by running a program."""

import json
import math
import os
import signal
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import anyio
import msgspec
import typer

from plugward.cli import _output
from plugward.cli._common import DEFAULT_CONFIG, AttrOption, StoreOption, new_app, parse_attrs
from plugward.host import Config, Host
from plugward.sdk import ConfigError, PlugwardError

if TYPE_CHECKING:
    from plugward.adapters import Caller
    from plugward.adapters.claude_code import Event

_BLOCK = 2  # the one failing status on which Claude Code does not run the tool
_STOPPING = ("SIGTERM", "SIGHUP")


def register(app: typer.Typer) -> None:
    hooks = new_app("Guard an agent that runs a command around each tool call.")
    hooks.command("claude-code")(claude_code)
    app.add_typer(hooks, name="hook")


def claude_code(
    session: Annotated[
        str | None, typer.Option(metavar="KEY", help="Use this session instead of Claude Code's.")
    ] = None,
    principal: Annotated[str | None, typer.Option(metavar="NAME", help="Who calls.")] = None,
    attr: AttrOption = None,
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
        for name in filter(partial(hasattr, signal), _STOPPING):
            signal.signal(getattr(signal, name), _stopped)
        from plugward.adapters.claude_code import MAX_EVENT_BYTES, Event
        from plugward.cli._supervised import in_child, read_input

        event = Event.parse(read_input(MAX_EVENT_BYTES + 1, give_up))
        # We start wherever the agent's last `cd` went, where a relative path would find another
        # config, or a fresh store.
        os.chdir(os.environ.get("CLAUDE_PROJECT_DIR") or ".")
        config, wait = config or DEFAULT_CONFIG, min(wait, 0.75 * deadline)
        caller = event.caller(session, principal, parse_attrs(attr))
        work = partial(_judge, deadline, event, config, store, caller, wait)
        _reply(in_child(work, give_up))
    except BaseException as error:
        _fail(event, error)


def _stopped(number: int, _: object) -> NoReturn:
    raise PlugwardError(f"it was stopped by {signal.Signals(number).name}")


def _judge(deadline: float, *arguments: Any) -> dict[str, Any]:
    """In the child. Should its parent be killed outright, the alarm ends a plugin that spins."""
    if sys.platform != "win32":
        signal.alarm(math.ceil(deadline) + 1)
    return anyio.run(_answer, *arguments)


async def _answer(
    event: "Event",
    path: Path,
    store: str | None,
    caller: "Caller | None",
    wait: float,
) -> dict[str, Any]:
    from plugward.adapters.claude_code import answer

    config = Config.read(path)
    if config.empty:  # each event reads the file again, so a save can be caught halfway
        why = f"{config.path} is empty, so every call would be allowed"
        raise ConfigError(f"{why}; to only record calls, set `store` in it", code="empty_config")
    if (store or config.store) == ":memory:":
        raise ConfigError("each event has its own process, so a store in memory would keep nothing")
    config = replace(config, records=msgspec.structs.replace(config.records, durable=True))
    async with Host.from_config(config, store=store, background=False) as host:
        return await answer(host, event, lambda _: caller, store=store or config.store, wait=wait)


def _reply(answer: dict[str, Any]) -> None:
    """Raises if it cannot be delivered: silence would count as consent."""
    sys.stdout.write(json.dumps(answer) + "\n")
    sys.stdout.flush()


def _fail(event: "Event | None", error: BaseException) -> None:
    status = _BLOCK
    try:
        why = str(error) or type(error).__name__
        if event is None or event.hook_event_name != "PostToolUse":
            _output.error(f"Plugward could not judge this call: {why}")
        else:  # a failing status would leave the output with the model
            from plugward.adapters.claude_code import blocked

            reason = f"The tool ran, but its result is withheld: {why}"
            _reply(blocked(event, reason))
            status = 0
    finally:
        os._exit(status)  # Python's own exit turns the status into 120 if a stream fails to flush
