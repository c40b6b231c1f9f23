"""Each agent's protocol, and questions in its own prompt. `make agents` runs the real programs."""

import json
import subprocess

import pytest

from plugward.adapters._hooks import answer, read_event
from plugward.host import Host
from plugward.sdk import Ask, Deny, Replace, Rewrite
from tests.support import cli, gather, trusted
from tests.support.hooks import hook

pytestmark = pytest.mark.anyio

HOOKS = {"copilot": "claude-code", "cursor": "claude-code"}


@trusted("g")
def guard(api):
    rewrites = {"rewrite": {"command": "new"}, "strip": {}}

    @api.before_tool_call("h")
    def rewrite(call, ctx):
        params = rewrites.get(call.params.get("command"))
        return None if params is None else Rewrite(params)

    @api.trusted_tool_policy("p", description="p")
    def judge(call, ctx):
        verdicts = {"deny": Deny("no"), "ask": Ask("sure?"), "terms": Ask("?", approvers=["cfo"])}
        return verdicts.get(call.params.get("command"))

    @api.after_tool_call("a")
    def vet(call, outcome, ctx):
        return Replace("[gone]") if "secret" in f"{outcome.result}{outcome.error}" else None


@pytest.fixture
async def host():
    settings = {"taint": {"sources": "WebFetch", "sinks": "send", "action": "deny"}}
    async with Host(":memory:", plugins=[guard, "taint"], settings=settings) as host:
        yield host


def event(agent, command, *output, **more):
    """Before the tool; or after it, if it has an `output`. As each agent really writes it."""
    fields = {"session_id": "s", "tool_name": "Bash", "tool_input": {"command": command}}
    name = "PostToolUse" if output else "PreToolUse"
    result = {"tool_response": output[0]} if output else {}
    if agent == "gemini":
        name, result = ("AfterTool" if output else "BeforeTool"), result
    elif agent == "copilot":
        result = {"tool_result": {"text_result_for_llm": output[0]}} if output else {}
        fields["timestamp"] = "2026-01-01T00:00:00Z"
    elif agent == "cursor":
        name, result = f"p{name[1:]}", {"tool_output": output[0]} if output else {}
        fields |= {"conversation_id": fields.pop("session_id"), "tool_use_id": "1"}
    else:
        fields["tool_use_id"] = "1"
    return fields | result | {"hook_event_name": name} | more


async def reply(host, agent, *what, **more):
    parsed = read_event(HOOKS.get(agent, agent), json.dumps(event(agent, *what, **more)).encode())
    caller = parsed.caller(None, None)
    return await answer(host, parsed, lambda _: caller, store="s", wait=0, ask_in_agent=True)


def nested(name="PreToolUse", **fields):
    return {"hookSpecificOutput": {"hookEventName": name, **fields}}


async def reports(host):
    return [record.report and record.report.status async for record in host.decisions.stream()]


NO = "The call was denied: no"
DENIAL = nested(permissionDecision="deny", permissionDecisionReason=NO)
NEW = {"command": "new"}


@pytest.mark.parametrize(
    ("agent", "denial", "rewrite", "replacement"),
    [
        (
            "codex",
            DENIAL,
            nested(updatedInput=NEW, permissionDecision="allow"),
            {"decision": "block", "reason": "[gone]"},
        ),
        (
            "gemini",
            {"decision": "deny", "reason": NO},
            nested("BeforeTool", tool_input=NEW),
            {"decision": "deny", "reason": "[gone]"},
        ),
        (
            "copilot",
            DENIAL | {"permissionDecision": "deny", "permissionDecisionReason": NO},
            nested(updatedInput=NEW),
            {"modifiedResult": {"resultType": "success", "textResultForLlm": "[gone]"}},
        ),
        (
            "cursor",
            DENIAL | {"permission": "deny", "agent_message": NO, "user_message": NO},
            nested(updatedInput=NEW) | {"updated_input": NEW},
            {"updated_mcp_tool_output": "[gone]"},
        ),
    ],
)
async def test_each_agent_is_answered_in_its_own_words(host, agent, denial, rewrite, replacement):
    def output(text):
        return {"llmContent": text} if agent == "gemini" else text

    assert await reply(host, agent, "ls") == await reply(host, agent, "ls", output("a")) == {}
    assert await reply(host, agent, "deny") == denial
    assert await reply(host, agent, "rewrite") == rewrite
    assert await reply(host, agent, "new", output("a secret")) == replacement
    assert await reports(host) == ["ok", None, "ok"]


async def test_geminis_errors_are_vetted_and_a_param_that_it_would_keep_stops_the_call(host):
    await reply(host, "gemini", "ls")
    failed = {"llmContent": "failed", "error": {"message": "a secret", "type": "x"}}
    assert await reply(host, "gemini", "ls", failed) == {"decision": "deny", "reason": "[gone]"}
    assert "cannot apply" in (await reply(host, "gemini", "strip"))["reason"]
    assert await reports(host) == ["error", "not_run"]


@pytest.mark.parametrize(
    ("agent", "output"),
    [
        ("gemini", {"llmContent": "Output: 3 failed\nExit Code: 1\nProcess Group PGID: 9"}),
        ("copilot", "3 failed\n<shellId: 0 completed with exit code 1>"),
    ],
)
async def test_a_command_that_failed_is_no_success(host, agent, output):
    await reply(host, agent, "pytest")
    assert await reply(host, agent, "pytest", output) == {}
    assert await reports(host) == ["error"]


def decision_of(answer):
    return answer.get("decision") or answer.get("hookSpecificOutput", {}).get("permissionDecision")


@pytest.mark.parametrize("agent", ["claude-code", "copilot"])
async def test_a_question_goes_to_the_agents_prompt_and_the_record_says_so(host, agent):
    asked = nested(permissionDecision="ask", permissionDecisionReason="Plugward: sure?")
    assert await reply(host, agent, "ask") == asked
    await reply(host, agent, "ask", "done")
    [approval] = [each async for each in host.approvals.stream()]
    assert (approval.by, approval.outcome) == (f"{agent} prompt", "ok")
    assert "own prompt" in approval.reason


async def test_no_twin_runs_on_the_answer_that_was_given_for_the_prompt(host):
    replies = await gather(*[lambda: reply(host, "claude-code", "ask")] * 8)
    assert list(map(decision_of, replies)) == ["ask"] * 8


@pytest.mark.parametrize(
    ("agent", "command", "more"),
    [
        ("codex", "ask", {}),
        ("cursor", "ask", {}),
        ("gemini", "ask", {"transcript_path": "/nowhere/chats/s.jsonl"}),
        ("claude-code", "ask", {"hook_event_name": "PreSkillShellCommand"}),
        ("claude-code", "terms", {}),
    ],
)
async def test_any_other_question_waits_for_an_approver(host, agent, command, more):
    assert decision_of(await reply(host, agent, command, **more)) == "deny"
    [approval] = await host.approvals.pending()
    await host.approvals.resolve(approval.id, allow=True, by="cfo")
    assert await reply(host, agent, command, **more) == {}


async def test_gemini_is_asked_if_somebody_has_typed_into_it(host, tmp_path):
    (tmp_path / "logs.json").write_text('[{"sessionId": "s", "type": "user"}]')
    asked = await reply(host, "gemini", "ask", transcript_path=str(tmp_path / "chats" / "s.jsonl"))
    assert (asked["decision"], asked["systemMessage"]) == ("ask", "Plugward: sure?")


async def test_a_skills_command_is_judged_and_cannot_be_rewritten(host, tmp_path):
    skill = {"hook_event_name": "PreSkillShellCommand"}
    replies = [await reply(host, "claude-code", c, **skill) for c in ("ls", "deny", "rewrite")]
    assert list(map(decision_of, replies)) == [None, "deny", "deny"]
    assert replies[1]["hookSpecificOutput"]["hookEventName"] == "PreSkillShellCommand"
    assert not list(tmp_path.glob("state/plugward/*/*"))


@pytest.mark.parametrize("agent", ["claude-code", "gemini"])
async def test_running_calls_with_one_id_each_get_their_own_result(host, agent):
    for command in ("a", "b", "a"):
        await reply(host, agent, command)
    failure = {"isError": True} if agent == "claude-code" else {"error": "failed"}
    for command, output in (("b", failure), ("a", {}), ("a", {})):
        assert await reply(host, agent, command, output) == {}
    assert await reports(host) == ["ok", "error", "ok"]


TEXT_FILE = {"filePath": "", "content": "[gone]", "numLines": 1, "startLine": 1, "totalLines": 1}


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        (
            {"type": "image", "file": {"base64": "secret", "type": "image/png"}},
            {"type": "text", "file": TEXT_FILE},
        ),
        ({"stdout": "secret", "isImage": True}, {"stdout": "[gone]", "isImage": False}),
        ([{"type": "image", "data": "secret"}], [{"type": "text", "text": "[gone]"}]),
    ],
)
async def test_an_image_is_replaced_by_text_and_not_by_a_broken_image(host, output, shown):
    await reply(host, "claude-code", "ls")
    answer = await reply(host, "claude-code", "ls", output)
    assert answer == nested("PostToolUse", updatedToolOutput=shown)


@pytest.mark.parametrize("agent_id", [None, "helper"])
async def test_a_fork_keeps_its_parents_taint(host, tmp_path, agent_id):
    async def send(session, copied_from):
        row = {"uuid": "u", "sessionId": session, "requestSessionId": copied_from}
        (path := tmp_path / f"{session}.jsonl").write_text(json.dumps(row))
        more = {"session_id": session, "transcript_path": str(path), "agent_id": agent_id}
        return decision_of(await reply(host, "claude-code", "x", tool_name="send", **more))

    await reply(host, "claude-code", "x", tool_name="WebFetch")
    assert await send("fork", "s") == await send("its-fork", "fork") == "deny"
    assert await send("fresh", "fresh") is None


@pytest.mark.parametrize("is_committed", [True, False])
def test_a_worktree_and_a_subfolder_share_the_projects_store(tmp_path, is_committed):
    (main := tmp_path / "main" / "sub").mkdir(parents=True)
    (main.parent / "plugward.toml").write_text("plugins.budget.settings.limits = [{ calls = 2 }]")
    git = "git -c user.name=a -c user.email=a@example.com"
    steps = (
        "init",
        f"add {'-n' * (not is_committed)} .",
        "commit --allow-empty -ma",
        "worktree add ../w",
    )
    line = " && ".join(f"{git} {step}" for step in steps)
    subprocess.run(line, shell=True, cwd=main.parent, check=True, capture_output=True)
    folders = [main, tmp_path / "w", tmp_path / "w"]
    replies = [hook("codex", folder, event("codex", "ls")) for folder in folders]
    assert list(map(decision_of, replies)) == [None, None, "deny"]
    assert list(tmp_path.rglob("plugward.db")) == [main.parent / "plugward.db"]


@pytest.mark.parametrize("words", [[], ["--"]], ids=["plain", "through the full parser"])
def test_nothing_waits_by_default_if_questions_go_to_the_agent(tmp_path, words):
    rules = 'plugins.rules.settings.rules = [{ tools = "*", action = "ask", expires_in = 20 }]'
    (tmp_path / "plugward.toml").write_text(f'hook.ask = "agent"\n{rules}')
    assert decision_of(hook("codex", tmp_path, event("codex", "ls"), *words)) == "deny"
    checks = json.loads(cli("decisions", "list", "--json", cwd=tmp_path).stdout)
    assert len(checks) == 1  # a call that waited would see its approval expire, and ask again
