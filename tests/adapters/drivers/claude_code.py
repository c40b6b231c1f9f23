"""The hook's answers, read as Claude Code reads them. `test_claude_code` adds the processes."""

import json
import uuid
from functools import partial

from plugward.adapters._hooks import Event, answer, read_event
from tests.adapters.drivers import Run
from tests.support import KEY, gather

PAUSES = False


async def run(host, tools, calls, session=KEY, caller=None, wait=30):
    caller = caller or partial(Event.caller, session_key=None, principal="ann")
    functions = {f.__name__: f for f in tools.functions}

    async def call(name, params):
        common = {"session_id": session or "", "tool_name": name, "tool_use_id": str(uuid.uuid4())}

        async def hook(kind, **fields):
            event = read_event(
                "claude-code", json.dumps({"hook_event_name": kind, **common, **fields}).encode()
            )
            return await answer(host, event, caller, store="store", wait=wait)

        before = (await hook("PreToolUse", tool_input=params)).get("hookSpecificOutput", {})
        if before.get("permissionDecision") == "deny":
            return False, before["permissionDecisionReason"]
        params = before.get("updatedInput", params)
        try:
            output = await functions[name](**params)
        except Exception as error:
            await hook("PostToolUseFailure", tool_input=params, error=repr(error))
            return False, repr(error)
        after = await hook("PostToolUse", tool_input=params, tool_response=output)
        output = after.get("hookSpecificOutput", {}).get("updatedToolOutput", output)
        output = f"{context} {output}" if (context := before.get("additionalContext")) else output
        return after.get("decision") != "block", output

    return Run(await gather(*(partial(call, *each) for each in calls)))
