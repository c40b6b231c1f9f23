"""The console as an operator's daily tool: a real server, and a second worker on its store."""

import json
import os
import re
import signal
from contextlib import contextmanager
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from plugward.host import SyncHost
from tests.server.browser import chromium, watched_page
from tests.support import start_cli

CONFIG = """
plugins.budget.settings.limits = [{ name = "spend", tools = "buy", param = "amount", total = 100 }]
plugins.taint.settings = { sources = "browse", sinks = "send" }
plugins.rules.settings.rules = [{ name = "money", tools = ["pay", "refund"], action = "ask" }]
plugins.desk.source = "desk.py"
"""
PLUGIN = """
import os
from typing import Annotated, Literal
import anyio
from msgspec import Meta, Struct
from plugward.sdk import plugin

class Stamp(Struct):
    ink: Annotated[Literal["red", "blue"], Meta(description="The colour of the stamp")] = "red"

@plugin("desk")
def desk(api):
    stamps = api.session_extension("stamps", int, description="Stamps", default=0)
    crashes = [ValueError("no route, password=hunter2")] * ("DESK_CRASHES" in os.environ)

    @api.session_action("stamp", description="Stamp the session")
    async def stamp(params: Stamp, ctx):
        return await stamps.update(ctx.session_key, lambda count: count + 1)

    @api.job("post")
    async def post(payload: str):
        pass

    @api.service("poll")
    async def poll():
        async def fail():
            raise crashes.pop()

        async with anyio.create_task_group() as group:
            if crashes:
                group.start_soon(fail)
"""


@pytest.fixture(scope="module")
def window():
    with chromium() as window:
        yield window


@contextmanager
def serving(folder):
    with start_cli("serve", "--port", "0", "--json", cwd=folder) as process:
        try:
            yield process, json.loads(process.stdout.readline())
        finally:
            process.kill()


@pytest.fixture
def desk(window, tmp_path, monkeypatch):
    (tmp_path / "desk.py").write_text(PLUGIN)
    (config := tmp_path / "plugward.toml").write_text(CONFIG)
    with serving(tmp_path) as (process, started), watched_page(window) as page:
        monkeypatch.setenv("DESK_CRASHES", "once")
        with SyncHost.from_config(config) as worker:

            def visit(path=""):
                worker.flush()
                if page.url == "about:blank":
                    page.goto(started["console"])
                    expect(page.locator("h1")).to_have_text("Approvals")
                page.goto(f"{started['url']}/#/{path}")
                return page

            yield SimpleNamespace(visit=visit, worker=worker, server=process, config=config)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def hold(desk, count, tool="pay"):
    calls = (desk.worker.check(f"{tool}-{n // 50}", tool, {"n": f"#{n}."}) for n in range(count))
    return [call.approval_id for call in calls]


def test_a_crowded_inbox_is_counted_sifted_and_answered_in_sets(desk):
    hold(desk, 147), hold(desk, 3, "refund")
    page = desk.visit()
    expect(page).to_have_title("(150) Plugward")
    expect(page.locator("article")).to_have_count(50)
    page.get_by_label("Search").fill(" #146. ")
    page.keyboard.press("Enter")
    expect(page.locator(".bar")).to_contain_text("1 of 150 waiting")
    page = desk.visit("approvals?group=tool")
    expect(page.locator(".group")).to_have_text(
        ["pay147, 50 shownChoose these", "refund3, 0 shownChoose these"]
    )
    button(page.locator(".group").last, "Choose these").click()
    button(page, "Allow 3 chosen…").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.locator("pre")).to_contain_text(["#0.", "#1.", "#2."])
    hold(desk, 4, "refund")  # one more, which was not shown
    button(dialog, "Allow 3 calls").click()
    expect(dialog).to_be_hidden()  # the count also passes 148 on its way down
    expect(page).to_have_title("(148) Plugward")
    left = [each.params for each in desk.worker.approvals.pending() if each.tool == "refund"]
    assert left == [{"n": "#3."}]
    page.reload()
    expect(page.locator(".closed .row")).to_contain_text(["agreed"] * 3)


def test_a_call_is_edited_or_remembered_and_its_link_outlives_it(desk):
    edited, remembered = hold(desk, 2)
    page = desk.visit()
    button(page, "Edit…").first.click()
    page.locator("textarea").fill('{"n": 9007199254740993}')
    button(page, "Allow with this edit").click()
    expect(page.locator("article")).to_have_count(1)
    assert desk.worker.check("pay-0", "pay", {"n": "#0."}).params == {"n": 2**53 + 1}
    button(page, "Remember…").click()
    page.get_by_label("Further calls").fill("4")
    page.locator("fieldset input").uncheck()
    expect(page.locator(".grant .notice")).to_contain_text(re.compile("up to 4 .* with any n"))
    button(page, "Allow and remember").click()
    expect(page.locator(".grants")).to_contain_text("4 calls left")
    assert desk.worker.check("pay-0", "pay", {"n": "other"}).grant_id == remembered
    button(page, "Revoke").click()
    expect(page.locator(".grants")).to_be_hidden()
    assert not desk.worker.check("pay-0", "pay", {"n": "again"})
    expect(desk.visit(f"approvals/{edited}").locator(".linked")).to_contain_text("allowed by")


def test_a_colleagues_answers_move_and_disable_no_other_card(desk):
    *theirs, mine = hold(desk, 4)
    page = desk.visit(f"approvals/{mine}")
    expect(page.locator("article").last).to_be_focused()
    allow = button(page.locator("article").last, "Allow")
    expect(allow).to_be_enabled()
    before = allow.bounding_box()
    allow.evaluate("""(button) => new MutationObserver(() => (window.disturbed = true))
        .observe(button, { attributes: true })""")
    for id in theirs:
        desk.worker.approvals.resolve(id, allow=False, by="bo")
    expect(page.locator(".outcome")).to_contain_text(["denied by bo"] * 3)
    assert allow.bounding_box() == before and not page.evaluate("window.disturbed")


def test_decisions_are_found_by_time_and_call_and_an_answered_one_counts_once(desk):
    call = "s", "pay", {}
    held = desk.worker.check(*call, call_id="c1", principal="ann")
    desk.worker.check(*call, call_id="c1", principal="ann")
    desk.worker.check("s", "look", {})
    page = desk.visit("decisions")
    rows = page.locator(".row")
    expect(page.locator("figcaption")).to_contain_text("1 allowed1 pending0 denied")
    expect(rows.first.locator("time")).to_have_text(re.compile(r"\d\d:\d\d:\d\d"))
    desk.worker.approvals.resolve(held.approval_id, allow=True, by="bo")
    expect(rows.last).to_contain_text("and then allowed")
    desk.worker.check(*call, call_id="c1", principal="ann")
    expect(rows).to_have_count(4)
    expect(page.locator("figcaption")).to_contain_text("2 allowed0 pending0 denied")
    expect(page.locator(".rows")).not_to_contain_text(re.compile("waiting|pending"))
    page.get_by_label("Call id").fill(" c1 ")
    page.get_by_label("Principal").fill("ann ")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(3)
    page.get_by_label("Until").fill(
        f"{datetime.now().astimezone() - timedelta(hours=1):%Y-%m-%dT%H:%M}"
    )
    button(page, "Filter").click()
    expect(page.get_by_text("No decision matches")).to_be_visible()


def test_back_keeps_the_filters_and_the_place_and_a_burst_drops_no_page(desk):
    def decide(count):
        for n in range(count):
            desk.worker.check("s", "look", {"n": n})
        desk.worker.flush()

    decide(120)
    page = desk.visit("decisions?tool=look")
    rows = page.locator("a.row")
    button(page, "Show more").click()
    expect(rows).to_have_count(100)
    rows.nth(90).scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    rows.nth(90).click()
    expect(page.locator(".verdict")).to_be_visible()
    page.get_by_role("link", name="← Decisions").click()
    expect(rows).to_have_count(100)
    expect(page.get_by_label("Tool")).to_have_value("look")
    assert page.evaluate("scrollY") == place > 0
    rows.first.click()
    expect(page.locator(".verdict")).to_be_visible()
    decide(70)
    page.go_back()
    expect(rows).to_have_count(150)
    button(page, "Show those in between").click()
    expect(rows).to_have_count(170)


def test_sessions_are_found_by_key_and_slot_and_show_their_family(desk):
    desk.worker.check("shop:Acme:1", "buy", {"amount": 62.5})
    desk.worker.check("shop:other", "look", {})
    desk.worker.check("helper", "browse", {}, parent="shop:Acme:1")
    page = desk.visit("sessions?search=acme")
    expect(page.locator(".row")).to_contain_text(["62.5 of 100 used"])
    page = desk.visit("sessions")
    expect(page.locator(".row")).to_have_count(3)
    page.get_by_label("Has the slot").select_option("taint")
    expect(page.locator(".row > b")).to_have_text(["helper", "shop:Acme:1"])
    page.locator(".row").first.click()
    inherited = page.locator(".panel", has_text="Inherited from")
    expect(inherited).to_contain_text('"tool": "browse"')
    inherited.get_by_role("link", name="shop:Acme:1").click()
    expect(page.locator("section", has_text="Children").locator(".row > b")).to_have_text("helper")


def test_an_action_runs_once_is_not_called_failed_and_spares_a_newer_taint(desk):
    desk.worker.check("s", "browse", {}, call_id="first")
    page = desk.visit("session?key=s")
    stamp, clear = (page.get_by_role("form", name=n) for n in ("desk stamp", "taint clear"))
    expect(stamp).to_contain_text("The colour of the stamp")
    expect(stamp.locator("option")).to_contain_text(["red", "blue"])
    page.route("**/v1/session?*", lambda route: route.abort())  # what is on screen now stays
    button(stamp, "Run stamp").dblclick(delay=150)
    expect(stamp).to_contain_text("Done.1")
    assert desk.worker.sessions.get("s").extensions["desk"] == {"stamps": 1}
    desk.worker.actions.run("s", "taint", "clear")
    desk.worker.check("s", "browse", {}, call_id="second")
    button(clear, "Run clear").click()
    expect(clear).to_contain_text("has changed since it was shown")
    page.unroute("**/v1/session?*")
    expect(page.locator("main")).to_contain_text("second")
    button(clear, "Run clear").click()
    expect(clear).to_contain_text("Done.")


def test_each_worker_shows_its_crash_and_its_recovery_and_all_reload(desk):
    page = desk.visit("plugins")
    other = page.locator(".worker", has_text=f":{os.getpid()}")
    expect(page.locator(".worker")).to_have_count(2)
    for text in ("ValueError: no route, password=[redacted]", "recovered", "desk/post"):
        expect(other).to_contain_text(text)
    desk.config.write_text(CONFIG.replace('["pay", "refund"]', '"wire"'))
    button(page, "Reload all workers").click()
    expect(page.locator(".notice.good")).to_contain_text(["reloaded"] * 2)
    assert desk.worker.check("s", "pay", {})


def test_a_halt_reaches_the_other_worker_and_is_on_record(desk):
    page = desk.visit("halt")
    page.get_by_label("Your name").fill("ada")
    page.get_by_label("Reason").fill("A leak")
    page.get_by_label("Only these tools").fill("look*, buy")
    button(page, "Halt now").click()
    expect(page.locator("#halted")).to_contain_text("look*, buy (A leak)")
    assert desk.worker.check("s", "look", {}).code == "halted"
    (tools := page.get_by_label("Only these tools")).fill("buy")  # a narrower one, to follow
    button(page, "Resume").click()
    expect(page.locator("#halted")).to_be_hidden()
    expect(tools).to_have_value("buy")
    assert desk.worker.check("s", "look", {})
    expect(desk.visit("audit").locator(".row")).to_contain_text(["resume", "by ada"])


def test_a_hung_server_is_noticed_and_every_view_recovers_by_itself(desk):
    page = desk.visit("sessions")
    expect(page.locator("h1")).to_have_text("Sessions")
    desk.server.send_signal(signal.SIGSTOP)
    expect(page.locator("#link")).to_have_text("Stale")
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")
    desk.worker.check("meanwhile", "look", {})
    desk.server.send_signal(signal.SIGCONT)
    expect(page.locator(".row")).to_contain_text("meanwhile")
    expect(page.locator("#link")).to_have_text("Live")


def test_a_token_that_has_stopped_working_says_why(desk):
    page = desk.visit()
    page.goto(f"{page.url.partition('#')[0]}#token={desk.worker.operators.add('mia')}")
    expect(page.get_by_text("Signed in as mia")).to_be_visible()
    desk.worker.operators.remove("mia")
    expect(page.get_by_role("alert")).to_contain_text("The token of mia no longer works")
