"""One event, in a process of its own: read the config, open a host, and answer."""

import json
import math
import os
import signal
import sys
import time
from dataclasses import replace
from typing import Any

import anyio
import msgspec

from plugward.adapters._hooks import DEFAULT_WAIT, Event, answer, read_event
from plugward.cli._attrs import attrs_of
from plugward.cli._hook import link, project
from plugward.host import Config, Host
from plugward.sdk import ConfigError, PlugwardError
from plugward.sdk.text import visible


def work(request: dict[str, Any], client: int) -> None:
    """Tell the client twice: first what to say if we fail, and then the reply."""
    options, event = request["options"], None
    if sys.platform != "win32":  # should the client be killed outright, this ends a plugin's spin
        signal.alarm(math.ceil(options["deadline"]) + 1)
    try:
        try:
            event = read_event(request["agent"], request["event"])
        finally:
            link.send(
                client, (os.getpid(), _withholding(event, link.WHY), event and event.patience)
            )
        _become(*request["process"])
        status, text = 0, json.dumps(anyio.run(_answer, request["agent"], event, options))
    except BaseException as error:
        why = str(error) if isinstance(error, PlugwardError) else f"{type(error).__name__}: {error}"
        status, text = _failure(event, why)
    link.send(client, (status, text))
    time.sleep(1)  # the client kills us, and must not find our number given to another


def _failure(event: Event | None, why: str) -> tuple[int, str]:
    if reply := _withholding(event, why):
        return 0, reply
    lines = f"Plugward could not judge this call: {why}".split("\n")
    return link.BLOCK, "\n".join(f"error: {visible(line)}" for line in lines)


def _withholding(event: Event | None, why: str) -> str | None:
    if event is None or event.hook_event_name != "PostToolUse":
        return None
    return json.dumps(event.blocked(f"The tool ran, but its result is withheld: {why}"))


def _become(cwd: str, environment: dict[str, str], path: list[str], umask: int) -> None:
    """As if the client had started us."""
    os.chdir(cwd)
    os.umask(umask)
    sys.path[:] = path
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update({k: v for k, v in environment.items() if os.environ.get(k) != v})
    if sys.platform != "win32":
        time.tzset()


async def _answer(hook: str, event: Event, options: dict[str, Any]) -> dict[str, Any]:
    top, config, store = project.locate(hook, options.get("config"), options.get("store"))
    _require_fit(config, store)
    where = {"agent": event.agent, "project": str(top), "cwd": event.cwd or str(top)}
    attrs = where | attrs_of(options["attr"])
    caller = event.caller(options.get("session"), options.get("principal"), attrs)
    ask_in_agent = config.hook.ask == "agent"
    # One developer has no inbox open, and would only see the agent stand still.
    if (wait := options.get("wait")) is None:
        wait = 0 if ask_in_agent else DEFAULT_WAIT
    wait = min(wait, 0.75 * min(options["deadline"], event.patience or math.inf))
    config = replace(config, records=msgspec.structs.replace(config.records, durable=True))
    async with Host.from_config(config, store=store, background=False) as host:
        return await answer(
            host, event, lambda _: caller, store=store, wait=wait, ask_in_agent=ask_in_agent
        )


def _require_fit(config: Config, store: str) -> None:
    if config._empty:  # each event reads the file again, so a save can be caught halfway
        why = f"{config.path} is empty, so every call would be allowed"
        raise ConfigError(f"{why}; to only record calls, set `store` in it", code="empty_config")
    if store == ":memory:":
        raise ConfigError("each event has its own process, so a store in memory would keep nothing")


if __name__ == "__main__":  # where there is no `fork`
    requests, answers = os.dup(0), os.dup(1)
    link.silence()
    work(link.receive(requests), answers)
