"""A coding agent's hook, with edits, shared sessions, failing guards and earlier installations."""

import json

import pytest

from plugward.adapters._hooks import answer, read_event
from plugward.host import Host
from plugward.sdk import Ask, Deny, Replace
from tests.crossings.support import ASK, only_asyncio, rules
from tests.support import after, cli, policy

AFTER = {"hook_event_name": "PostToolUse"}


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


async def reply(host, params, agent="claude-code", *, asks=False, **fields):
    call = {"session_id": "s", "tool_name": "pay", "tool_use_id": "1", "tool_input": params}
    call |= {"hook_event_name": "PreToolUse"} | fields
    data = json.dumps({key: value for key, value in call.items() if value is not None}).encode()
    event = read_event(agent, data)
    caller = event.caller(None, None)
    whole = await answer(host, event, lambda _: caller, store="s", wait=0, ask_in_agent=asks)
    return whole.get("hookSpecificOutput", whole)


@pytest.mark.anyio
@only_asyncio
class TestEvents:
    @pytest.mark.parametrize("edited", [True, 1.0])
    async def test_an_edit_is_applied_though_python_calls_it_equal(self, edited):
        async with Host(":memory:", plugins=[rules(ASK)]) as host:
            await reply(host, {"n": 1})
            [held] = await host.approvals.pending()
            await host.approvals.resolve(held.id, allow=True, by="ada", params={"n": edited})
            allowed = await reply(host, {"n": 1})
        assert json.dumps(allowed["updatedInput"]) == json.dumps({"n": edited})

    async def test_a_question_in_the_agents_prompt_hides_nothing(self):
        asker = policy(lambda call, _: Ask(call.params["to"], description=call.params["to"]))
        async with Host(":memory:", plugins=[asker]) as host:
            asked = await reply(host, {"to": "eve\r\x1b[2K\u202ebob"}, asks=True)
        shown = r"eve\r\x1b[2K\u202ebob"
        assert asked["permissionDecisionReason"] == f"Plugward: {shown} ({shown})"

    @pytest.mark.parametrize(("agent", "outcome"), [("claude-code", "ask"), ("codex", "deny")])
    async def test_an_approval_for_a_prompt_that_was_never_shown_runs_nothing(self, agent, outcome):
        verdicts = [Ask("Sure?"), Deny("not now")]
        fickle = policy(lambda *_: verdicts.pop(0) if verdicts else Ask("Sure?"))
        async with Host(":memory:", plugins=[fickle]) as host:
            assert (await reply(host, {}, asks=True))["permissionDecision"] == "deny"
            assert [each.status async for each in host.approvals.stream()] == ["granted"]
            assert (await reply(host, {}, agent, asks=True))["permissionDecision"] == outcome

    async def test_nothing_is_left_of_an_mcp_tools_withheld_result(self):
        tool = {"tool_name": "mcp__bank__account"}
        output = {"status": "overdrawn", "balance": -12345, "ann@example.com": "owner"}
        async with Host(":memory:", plugins=[after(lambda *_: 1 / 0)]) as host:
            await reply(host, {}, **tool)
            hidden = await reply(host, {}, **tool, **AFTER, tool_response=output)
        assert hidden["updatedToolOutput"].startswith("The tool ran, but its result is withheld")

    @pytest.mark.parametrize(
        ("agent", "before", "then", "key"),
        [
            ("gemini", "BeforeTool", "AfterTool", "reason"),
            ("claude-code", "PreToolUse", "PostToolUse", "modifiedResult"),
        ],
        ids=["gemini", "copilot"],
    )
    async def test_other_agents_withhold_a_result_too(self, agent, before, then, key):
        more = {"tool_use_id": None, "timestamp": "now"}
        async with Host(":memory:", plugins=[after(lambda *_: 1 / 0)]) as host:
            await reply(host, {}, agent, hook_event_name=before, **more)
            hidden = await reply(host, {}, agent, hook_event_name=then, **more)
        assert "withheld" in str(hidden[key])

    async def test_a_replacement_leads_to_no_saved_copy_of_the_output(self):
        masker = after(lambda call, outcome, ctx: Replace(outcome.result | {"stdout": "***"}))
        output = {"stdout": "secret", "persistedOutputPath": "/out.txt"}
        async with Host(":memory:", plugins=[masker]) as host:
            await reply(host, {})
            masked = await reply(host, {}, **AFTER, tool_response=output)
        assert masked["updatedToolOutput"] == {"stdout": "***"}

    async def test_gemini_hears_of_an_edit_with_the_result(self):
        async with Host(":memory:", plugins=[rules(ASK)]) as host:
            await reply(host, {"n": 5}, "gemini", hook_event_name="BeforeTool")
            [held] = await host.approvals.pending()
            await host.approvals.resolve(held.id, allow=True, by="ada", params={"n": 2})
            await reply(host, {"n": 5}, "gemini", hook_event_name="BeforeTool")
            ran = {"hook_event_name": "AfterTool", "tool_response": {"llmContent": "paid"}}
            told = (await reply(host, {"n": 2}, "gemini", **ran))["reason"]
        assert told.startswith("ada edited") and told.endswith("paid")

    async def test_an_outcome_goes_to_the_newest_equal_call_of_its_own_session(self):
        stopped = {"hook_event_name": "PostToolUseFailure", "is_interrupt": True}
        async with Host(":memory:") as host:
            for session in ("s", "s", "s", "s", "another"):
                await reply(host, {}, session_id=session)
            await reply(host, {}, **AFTER)
            await reply(host, {}, **stopped)
            ends = [each.report and each.report.status async for each in host.decisions.stream()]
        assert ends == [None, None, "cancelled", "ok", None]


def install(project, *commands):
    """Gemini CLI's entries before a tool, once these were added to it and `install` has run."""
    (project / "plugward.toml").write_text('store = "plugward.db"')
    (path := project / ".gemini" / "settings.json").parent.mkdir(exist_ok=True)
    settings = json.loads(path.read_text()) if path.exists() else {"hooks": {"BeforeTool": []}}
    settings["hooks"]["BeforeTool"] += [{"hooks": [{"command": line}]} for line in commands]
    path.write_text(json.dumps(settings))
    done = cli("install", "gemini", cwd=project)
    groups = json.loads(path.read_text())["hooks"]["BeforeTool"]
    return done, [entry for group in groups for entry in group["hooks"]]


def test_the_agents_timeout_outlasts_the_deadline_and_a_second_entry_is_taken_out(tmp_path):
    _, [entry] = install(tmp_path, 'plugward hook gemini --deadline 20 --deadline="1.2e2"')
    assert entry["timeout"] == 130_000
    _, entries = install(tmp_path, "PATH=/a/colleagues:$PATH plugward hook gemini")
    assert entries == [entry]


def test_no_timeout_is_guessed_for_a_deadline_that_the_shell_fills_in(tmp_path):
    done, _ = install(tmp_path, "plugward hook gemini --deadline $LONG")
    assert (done.returncode, "must be a number" in done.stderr) == (1, True)
