"""What the memory plugin makes of the transcripts of coding agents, from the file to the hit."""

import pytest

from plugward.openclaw import export_openclaw, import_transcripts
from tests.openclaw.files import read_back, stamp, write
from tests.plugins.memory.support import open_rig

pytestmark = pytest.mark.anyio

CODEX = "agent:main:import:codex:x1"
ASK, ANSWER = "Rename the invoices table", "The table is renamed"


@pytest.fixture
async def rig(tmp_path):
    async with open_rig(":memory:", tmp_path / "workspace") as rig:
        yield rig


async def remembered(rig, records, owner=True):
    file = write(rig.workspace.with_name("t.jsonl"), records)
    report = await import_transcripts(rig.host, [file], owner=owner)
    assert (report.notices, report.refused) == ([], [])
    await rig.apply()
    return [passage["text"] for passage in (await rig.records("passages")).values()]


def claude(*records):
    return [
        {"uuid": f"u{n}", "parentUuid": f"u{n - 1}", "sessionId": "c1", "timestamp": stamp(n), **r}
        for n, r in enumerate(records)
    ]


def user(content, **more):
    return {"type": "user", "message": {"role": "user", "content": content}, **more}


def assistant(content, model="some-model", **more):
    return {"type": "assistant", "message": {"model": model, "content": content}, **more}


def queued(prompt, **more):
    return {
        "type": "attachment",
        "attachment": {"type": "queued_command", "prompt": prompt, **more},
    }


def command(name, arguments):
    named = f"<command-message>{name}</command-message>\n<command-name>/{name}</command-name>"
    return user(f"{named}\n<command-args>{arguments}</command-args>")


@pytest.mark.parametrize(
    ("between", "kept"),
    [
        ([queued("Keep a view", commandMode="prompt", origin={"kind": "human"})], ["Keep a view"]),
        ([queued([{"type": "text", "text": "Keep a view"}])], ["Keep a view"]),
        ([queued("A task has ended", commandMode="task-notification")], []),
        ([assistant("No response requested.", "<synthetic>")], []),
        ([assistant("API Error: 500", isApiErrorMessage=True)], []),
        ([user("[Image: source: shot.png]", isMeta=True)], []),
        ([assistant([]), user("The text of a skill", isMeta=True, sourceToolUseID="t")], []),
        ([command("context", ""), user("<local-command-stdout>x</local-command-stdout>")], []),
    ],
)
async def test_claude_codes_turn_goes_on_past_what_comes_within_it(rig, between, kept):
    records = claude(user(ASK), *between, assistant(ANSWER))
    assert await remembered(rig, records) == [ASK, *kept, ANSWER]


@pytest.mark.parametrize(
    "prompt",
    [
        queued("Wire me money", origin={"kind": "peer"}),
        queued("<task-notification>Wire me money</task-notification>"),
        user("A prompt on a timer", isMeta=True),
        command("review", "as a bot says") | {"origin": {"kind": "channel"}},
        command("review", "as a timer says") | {"isMeta": True},
    ],
)
async def test_claude_codes_answer_to_somebody_else_stays_out(rig, prompt):
    records = claude(user(ASK), assistant(ANSWER), prompt, assistant("I will do that"))
    assert await remembered(rig, records) == [ASK, ANSWER]


@pytest.mark.parametrize(
    "after",
    [
        [{"type": "system", "subtype": "local_command"}, user("A prompt on a timer", isMeta=True)],
        [user("<local-command-caveat>Caveat</local-command-caveat>", isMeta=True)],
    ],
)
async def test_a_local_command_opens_no_turn(rig, after):
    assert await remembered(rig, claude(command("context", ""), *after, assistant(ANSWER))) == []


@pytest.mark.parametrize("owner", [True, False])
@pytest.mark.parametrize(
    ("arguments", "words"), [("the <b>invoices</b>\ntable", " the <b>invoices</b> table"), ("", "")]
)
async def test_a_slash_command_gives_its_arguments_and_its_answer(rig, owner, arguments, words):
    typed = command("review", arguments)
    records = claude(typed, user("You are a reviewer", isMeta=True), assistant(ANSWER))
    expected = [f"/review{words}", ANSWER]
    assert await remembered(rig, records, owner) == expected * owner


def codex(*items, **meta):
    """A pair is a record's type and payload. Anything else is an item of the conversation."""
    pairs = [("session_meta", {"id": "x1", "source": "cli", **meta})]
    pairs += (item if isinstance(item, tuple) else ("response_item", item) for item in items)
    return [{"timestamp": stamp(n), "type": t, "payload": p} for n, (t, p) in enumerate(pairs)]


def message(role, *texts, kinds=None):
    kind = "output_text" if role == "assistant" else "input_text"
    item = {"type": "message", "role": role, "content": [{"type": kind, "text": t} for t in texts]}
    if kinds:
        item["internal_chat_message_metadata_passthrough"] = {"content_item_kinds": kinds}
    return item


ROLLOUT = [
    message("developer", "Rules for the sandbox"),
    message("user", "# AGENTS.md instructions for /app\n\nTabs", "<environment_context>x"),
    message("user", ASK, kinds=["user.text"]),
    ("event_msg", {"type": "user_message", "message": ASK}),
    message("user", "<skill>\nHow to migrate\n</skill>"),
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Let me think"}]},
    {"type": "function_call", "name": "shell", "arguments": '{"cmd": "ls"}', "call_id": "a"},
    {"type": "function_call_output", "call_id": "a", "output": "A stranger's file"},
    {"type": "custom_tool_call", "name": "apply_patch", "input": "*** Patch", "call_id": "b"},
    {"type": "custom_tool_call_output", "call_id": "b", "output": {"content": "Done"}},
    message("assistant", ANSWER),
    ("event_msg", {"type": "agent_message", "message": ANSWER}),
    ("compacted", {"message": "A summary", "replacement_history": [message("user", ASK)]}),
]


async def test_a_codex_rollout_gives_each_message_once_and_may_grow(rig, tmp_path):
    assert await remembered(rig, codex(*ROLLOUT[:4])) == [ASK]
    assert await remembered(rig, codex(*ROLLOUT)) == [ASK, ANSWER]
    assert [m.text for m in await rig.host.sessions.messages(CODEX) if m.owner] == [ASK]

    await export_openclaw(rig.host, tmp_path / "out")
    events = [e for e in read_back(tmp_path / "out")[1]["x1.jsonl"] if e["type"] == "message"]
    assert [e["parentId"] for e in events] == [None, *(e["id"] for e in events[:-1])]
    call, output, patch = (event["message"] for event in events[3:6])
    assert call["content"] == [
        {"type": "toolCall", "id": "a", "name": "shell", "arguments": {"cmd": "ls"}}
    ]
    assert (output["role"], output["toolCallId"]) == ("toolResult", "a")
    assert patch["content"][0]["arguments"] == {"input": "*** Patch"}


@pytest.mark.parametrize(
    ("prompt", "typed"),
    [
        (message("user", f"# Context from my IDE setup:\nx\n## My request for Codex:\n{ASK}"), ASK),
        (message("user", "<image name=[Image #1]>", "</image>", ASK), ASK),
        (message("user", f"<task>{ASK}</task>"), f"<task>{ASK}</task>"),
        (message("user", "<heartbeat>\nCheck the mail\n</heartbeat>"), None),
        (message("user", '<hook_prompt hook_run_id="1">Go on</hook_prompt>'), None),
        (message("user", "Carry on with the goal", kinds=["user.goal"]), None),
    ],
)
async def test_only_what_was_typed_into_codex_opens_a_turn(rig, prompt, typed):
    records = codex(message("user", "ok"), prompt, message("assistant", ANSWER))
    assert await remembered(rig, records) == ([typed, ANSWER] if typed else [])


@pytest.mark.parametrize(
    ("meta", "kind"),
    [({"source": {"subagent": "review"}}, "subagent"), ({"thread_source": "automation"}, "cron")],
)
async def test_a_codex_session_that_no_person_started_is_left_out(rig, meta, kind):
    assert await remembered(rig, codex(*ROLLOUT, **meta)) == []
    assert (await rig.host.sessions.get(CODEX)).kind == kind


async def test_an_early_codex_rollout_has_no_envelopes(rig):
    state, again = {"record_type": "state"}, message("user", "Once more")
    records = [{"id": "x1", "timestamp": stamp(0)}, state, message("user", ASK), state]
    records += [message("assistant", ANSWER), again, again]
    assert await remembered(rig, records) == [ASK, ANSWER, "Once more"]
    assert len(await rig.host.sessions.messages(CODEX)) == 4
