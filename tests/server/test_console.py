"""The console, in a real browser."""

import json
import socket
import sys
import threading
import unicodedata
from contextlib import contextmanager

import pytest
import uvicorn
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import HTMLResponse
from starlette.routing import Mount, Route

from plugward.host import ApprovalPending, Host, Remember, ToolDenied
from plugward.sdk import Ask, PluginError
from plugward.sdk.text import visible
from plugward.server import Identity, create_app
from tests.server.browser import chromium, watched_page
from tests.server.support import TOKENS, served, shop
from tests.support import KEY, policy
from tests.support.processes import spawn

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


@pytest.fixture(scope="module")
def window():
    with chromium() as window:
        yield window


@pytest.fixture
def server(sqlite_location):
    with served(Host(sqlite_location, plugins=[shop])) as server:
        yield server


@pytest.fixture
def page(window, server):
    with watched_page(window) as page:
        yield page


def sign_in(page, server):
    page.goto(f"{server.url}/#token={TOKENS.operator}")
    expect(page.get_by_text("Live", exact=True)).to_be_visible()
    expect(page.locator("h1")).to_have_text("Approvals")  # the view comes after the frame


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def pay_once_approved(store):
    runs = []

    async def run(params):
        runs.append(params)

    async with Host(store, plugins=[shop]) as host:
        while True:
            try:
                await host.call_tool(
                    KEY, "pay", {"amount": 7}, run=run, call_id="c1", principal="p"
                )
            except ApprovalPending as pending:
                await host.approvals.wait(pending.decision.approval_id)
            except ToolDenied as denied:
                return runs, denied.code


def test_a_call_from_another_process_appears_is_allowed_and_runs_once(
    page, server, sqlite_location
):
    requested = []
    page.on("request", lambda request: requested.append(request))
    sign_in(page, server)
    assert TOKENS.operator not in page.url
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    page.get_by_label("Your name").fill("on-call")

    with spawn(pay_once_approved, sqlite_location) as agent:
        card = page.get_by_role("article", name="pay")
        for text in ("A payment", "Check the amount", "shop / till", KEY, '"currency": "EUR"'):
            expect(card).to_contain_text(text)
        expect(page).to_have_title("(1) Plugward")
        button(card, "Allow").click()
        runs, code = json.loads(agent.stdout.readline())

    assert (runs, code) == ([{"amount": 7, "currency": "EUR"}], "approval_used")
    expect(page.locator(".closed")).to_contain_text("by on-call")
    expect(card).to_have_count(0)
    assert sum(request.is_navigation_request() for request in requested) == 1
    assert all(request.url.startswith(server.url) for request in requested)


def test_markup_is_text_in_every_view(page, server):
    params = {MARKUP: [MARKUP], "title": MARKUP}
    decision = server.check(f"pay{MARKUP}", params, key=MARKUP, principal=MARKUP, call_id=MARKUP)
    server.run(server.host.actions.run, MARKUP, "shop", "label", {"text": MARKUP})
    sign_in(page, server)

    def is_text(heading):
        expect(page.locator("h1")).to_have_text(heading)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main :is(img, script)").count() == 0

    is_text("Approvals")
    assert json.loads(page.locator("article pre").text_content()) == params
    page.get_by_role("link", name=decision.id).click()
    is_text(f"pay{MARKUP}")
    for name in ("Decisions", "Sessions"):
        page.locator("nav").get_by_role("link", name=name).click()
        is_text(name)
    page.locator(".row").click()
    is_text(MARKUP)


def test_an_approver_sees_the_params_exactly_and_whole(page, server):
    params = {
        "numbers": [2**53 + 1, -(10**40) - 1, 1.0, 1e300, -0.0],
        "__proto__": {"constructor": None, "": []},
        "long": "word " * 40_000 + "END",
        "many": list(range(12_000)),
        "after": '\\u202e is not \u202e, and " ends nothing',
    }
    server.check("pay_all", params)
    server.check("pay\u200b", {"file": "a\u202etxt.exe\n\u3164"})
    sign_in(page, server)
    whole, disguised = page.locator("article").all()
    shown = whole.locator("pre")
    assert repr(json.loads(shown.text_content())) == repr(params)
    assert shown.evaluate("e => e.scrollHeight <= e.clientHeight && e.scrollWidth <= e.clientWidth")
    assert disguised.locator(".escape").all_inner_texts() == [
        "\\u200b",
        "\\u202e",
        "\\n",
        "\\u3164",
    ]


def test_no_line_of_a_string_can_pass_for_a_param(page, server):
    server.check("pay", {"memo": "long " * 60 + '\n  "amount": 1', "amount": 900})
    sign_in(page, server)
    string, key = page.locator("article .string").first, page.locator("article .key").first
    for width in (375, 1120):
        page.set_viewport_size({"width": width, "height": 800})
        assert string.bounding_box()["x"] > key.bounding_box()["x"] + 10, width


def test_the_console_hides_nothing_that_the_terminal_spells_out(page, server):
    # The browser may know characters that this Python takes for unassigned.
    known = (chr(n) for n in range(sys.maxunicode + 1) if unicodedata.category(chr(n)) != "Cn")
    hidden = [ord(c) for c in known if unicodedata.category(c) != "Co" and visible(c) != c]
    page.goto(server.url)
    unchanged = """async (codes) => {
        const { visible } = await import("./console/text.js");
        const chars = JSON.parse(codes).map((code) => String.fromCodePoint(code));
        return chars.filter((char) => visible(char) === char);
    }"""
    plain = list("a é字😀")
    codes = json.dumps([*hidden, 0xE000, 0x10FFFF, *map(ord, plain)])
    assert page.evaluate(unchanged, codes) == plain


def test_signing_in_and_denying_by_keyboard(page, server):
    first, second = server.check("pay", {"n": 1}), server.check("pay", {"n": 2})
    page.goto(server.url)
    field = page.get_by_label("Operator token")
    for token, answer in [("wrong", "missing or wrong"), (TOKENS.agent, "only check and report")]:
        field.fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(answer)
    field.fill(TOKENS.operator)
    page.keyboard.press("Enter")

    card = page.locator("article").first
    expect(button(card, "Deny")).to_be_enabled()
    for _ in range(4):  # the name, two links, and the note
        page.keyboard.press("Tab")
    page.keyboard.type("too much")
    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(card).to_contain_text(second.id)
    expect(card).to_be_focused()
    refused = server.run(server.host.approvals.get, first.approval_id)
    assert (refused.status, refused.reason, refused.by) == ("refused", "too much", "operator")

    button(page, "Sign out").click()
    page.reload()
    expect(field).to_be_visible()


def test_a_card_that_has_just_moved_takes_no_click(page, server):
    first, second = server.check("pay", {"n": 1}), server.check("pay", {"n": 2})
    sign_in(page, server)
    expect(button(page, "Allow").last).to_be_enabled()
    page.evaluate("""() => new MutationObserver(() => document.querySelector(".allow").click())
        .observe(document.querySelector(".cards"), { childList: true })""")
    server.run(server.host.approvals.resolve, first.approval_id, allow=False, by="another")
    expect(page.locator(".closed")).to_contain_text("by another")
    expect(page.locator("article")).to_have_count(1)
    expect(button(page, "Allow")).to_be_enabled()
    assert server.run(server.host.approvals.get, second.approval_id).status == "pending"


@pytest.mark.parametrize("clicks", [2, 1], ids=["double click", "two clicks"])
def test_a_second_click_on_the_last_card_does_not_land_on_the_one_above(page, server, clicks):
    *above, last = (server.check("pay", {"n": n}) for n in range(6))
    sign_in(page, server)
    allow = button(page, "Allow").last
    expect(allow).to_be_enabled()
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    box = allow.bounding_box()
    page.mouse.move(box["x"] + 10, box["y"] + 10)
    # The second click comes in the very moment in which the card goes.
    page.evaluate(
        """([x, y, detail]) => new MutationObserver(() => {
            window.hit = document.elementFromPoint(x, y);
            hit.dispatchEvent(new MouseEvent("click", { detail }));
        }).observe(document.querySelector(".cards"), { childList: true })""",
        [box["x"] + 10, box["y"] + 10, clicks],
    )
    page.mouse.down()
    page.mouse.up()
    expect(page.locator(".closed")).to_contain_text("agreed")
    expect(button(page, "Allow").last).to_be_enabled()
    assert page.evaluate("hit.textContent") == "Allow"
    pending = server.run(server.host.approvals.pending)
    assert [approval.id for approval in pending] == [call.approval_id for call in above]
    assert server.run(server.host.approvals.get, last.approval_id).status == "granted"


def test_each_tab_answers_under_its_own_name(page, server):
    call, other = server.check("pay"), page.context.new_page()
    for tab, name in ((page, "day shift"), (other, "night shift")):
        sign_in(tab, server)
        tab.get_by_label("Your name").fill(name)
    page.bring_to_front()
    page.reload()
    expect(page.get_by_label("Your name")).to_have_value("day shift")
    button(page, "Allow").click()
    expect(page.locator(".closed")).to_contain_text("by day shift")
    assert server.run(server.host.approvals.get, call.approval_id).by == "day shift"


def test_the_loser_of_a_race_is_told_until_they_dismiss_it(page, server):
    def lose(route):
        server.run(server.host.approvals.resolve, calls[-1].approval_id, allow=True, by="another")
        route.continue_()

    calls = [server.check("pay", {"n": n}) for n in range(6)]
    sign_in(page, server)
    page.route("**/resolve", lose)
    button(page, "Deny").nth(5).click()
    expect(page.locator(".closed")).to_contain_text("by another")
    server.check("pay_later")
    expect(page.get_by_role("article", name="pay_later")).to_be_attached()

    notice = page.get_by_role("alert")
    expect(notice).to_contain_text("Your Deny of pay failed")
    expect(notice).to_contain_text("already granted (answered by another)")
    expect(notice).to_be_in_viewport()
    button(notice, "Dismiss").click()
    expect(notice).to_have_count(0)


def test_the_timeline_filters_grows_and_explains(page, server):
    for tool in ["crash", "steal", *["look"] * 50]:
        server.check(tool)
    sign_in(page, server)
    page.get_by_role("link", name="Decisions").click()
    rows = page.locator(".row")
    expect(rows).to_have_count(50)
    expect(page.locator("figcaption")).to_contain_text("50 allowed0 pending2 denied")
    button(page, "Show more").click()
    expect(rows).to_have_count(52)

    page.get_by_role("combobox", name="Outcome").select_option("deny")
    expect(rows).to_have_count(2)
    server.check("steal", {"again": True})
    expect(rows).to_contain_text(["again", "that is not yours", "raised KeyError"])
    page.get_by_label("Tool").fill("cr*")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(1)
    rows.click()
    expect(page.locator(".verdict")).to_contain_text("Denied, because something failed")
    page.get_by_text("Traceback", exact=True).click()
    expect(page.get_by_text("KeyError: 'no such shelf'")).to_be_visible()


def test_an_action_runs_from_a_form_and_plugins_reload(page, server):
    server.check("look", key="a/b c#d")
    sign_in(page, server)
    page.get_by_role("link", name="Sessions").click()
    page.get_by_role("link", name="a/b c#d").click()
    form = page.get_by_role("form", name="shop label")
    form.get_by_label("text").fill("refuse")
    button(form, "Run label").click()
    expect(form).to_contain_text("that label is taken")
    form.get_by_label("text").fill("vip")
    form.get_by_label("weight").fill(str(2**53 + 1))
    form.get_by_label("colour").select_option(label="green")
    button(form, "Run label").click()
    expect(page.locator("pre").first).to_have_text(f'"vip x{2**53 + 1} green"')

    with pytest.raises(PluginError, match="RuntimeError"):
        server.run(server.host.actions.run, "a/b c#d", "shop", "label", {"text": "crash"})
    page.get_by_role("link", name="Plugins").click()
    expect(page.locator(".plugin")).to_contain_text("its action 'label' raised RuntimeError")
    button(page, "Reload plugins").click()
    expect(page.locator(".plugin .badge")).to_have_text("ok")


def test_every_view_fits_a_phone_in_both_themes(page, server):
    key = "k" * 200
    decision = server.check("pay" + "x" * 200, {"a": "y" * 500 + "\nz"}, key=key, principal=key)
    page.set_viewport_size({"width": 320, "height": 640})
    sign_in(page, server)
    views = {
        "decisions": "Decisions",
        f"decisions/{decision.id}": decision.tool,
        "sessions": "Sessions",
        f"session?key={key}": key,
        "plugins": "Plugins",
        "approvals": "Approvals",
    }
    for path, heading in views.items():
        page.goto(f"{server.url}/#/{path}")
        expect(page.locator("h1")).to_have_text(heading)
        assert page.evaluate("document.documentElement.scrollWidth") <= 320, path

    root, light, dark = page.locator("html"), "rgb(246, 247, 249)", "rgb(14, 16, 21)"
    expect(root).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(root).to_have_css("background-color", dark)
    button(page, "Use the light theme").click()
    expect(root).to_have_css("background-color", light)


def test_an_outage_is_shown_until_it_ends(page, server):
    sign_in(page, server)
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")
    server.check("pay")
    page.context.set_offline(False)
    expect(page.locator("article")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)


@contextmanager
def running(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def test_mounted_behind_a_cookie_it_cannot_be_driven_or_framed_from_elsewhere(
    window, server, sqlite_location
):
    async def by_cookie(request):
        return Identity("operator", request.cookies["user"])

    app = create_app(Host(sqlite_location, plugins=[shop]), authenticate=by_cookie)
    cors = {"allow_origin_regex": ".*", "allow_methods": ["*"], "allow_credentials": True}
    mounted = Starlette(
        routes=[Mount("/admin/guard", app)],
        middleware=[Middleware(CORSMiddleware, **cors)],  # an embedder's careless setting
        lifespan=app.router.lifespan_context,
    )
    other = Starlette(routes=[Route("/", lambda _: HTMLResponse("<iframe></iframe>"))])
    id = server.check("pay").approval_id
    with (
        running(mounted) as url,
        running(other) as elsewhere,
        window.browser.new_context() as context,
    ):
        context.add_cookies([{"name": "user", "value": "night-shift", "url": url}])
        page = context.new_page()
        page.goto(elsewhere)
        approve = """(url) => fetch(url, {
            method: "POST", credentials: "include", body: '{"allow": true}',
            headers: { "Content-Type": "application/json" },
        }).then((response) => response.json())"""
        answer = page.evaluate(approve, f"{url}/admin/guard/v1/approvals/{id}/resolve")
        assert answer["error"]["code"] == "cross_site"
        frame = (
            "(frame, url) => new Promise((onload) => Object.assign(frame, { onload, src: url }))"
        )
        page.locator("iframe").evaluate(frame, f"{url}/admin/guard/")
        assert page.frames[1].locator(".brand").count() == 0

        page.goto(f"{url}/admin/guard")
        expect(page.get_by_text("Signed in as night-shift")).to_be_visible()
        button(page, "Allow").click()
        expect(page.locator(".closed")).to_contain_text("by night-shift")


def test_a_link_leads_to_its_card_which_follows_votes_and_edits(page, sqlite_location):
    two = policy(lambda call, ctx: Ask("Large", quorum=2))
    with served(Host(sqlite_location, plugins=[two]), authenticate=lambda _: bo()) as server:
        server.check("pay", {"amount": 1})
        id = server.check("pay", {"amount": 500}).approval_id
        page.goto(f"{server.url}/#/approvals/{id}")
        card = page.locator("article").last
        expect(card).to_be_focused()
        expect(button(card, "Allow")).to_be_enabled()
        button(card, "Allow").click()
        expect(card).to_contain_text("Agreed")
        server.run(server.host.approvals.resolve, id, allow=True, by="ada", params={"amount": 77})
        expect(card).to_contain_text("an edit by ada")
        expect(card).to_contain_text("77")
        expect(button(card, "Allow")).to_be_enabled()
        button(card, "Allow").click()
        expect(page.locator("article")).to_have_count(1)
        assert server.check("pay", {"amount": 500}).params == {"amount": 77}
        page.goto("about:blank")


async def bo():
    return Identity("approver", "bo")


def click_when_changed(page, watched, target):
    """Click `target` in the very moment of a change. `ignored` then says what came of that."""
    page.evaluate(
        """([watched, target]) => new MutationObserver((_, observer) => {
            observer.disconnect();
            const click = new MouseEvent("click", { cancelable: true });
            window.ignored = !document.querySelector(target).dispatchEvent(click);
        }).observe(document.querySelector(watched), { childList: true })""",
        [watched, target],
    )


def was_ignored(page):
    return page.evaluate("window.ignored")


def test_a_halt_that_has_just_moved_is_not_resumed(page, server):
    first, _ = (server.run(server.host.fleet.halt, "why", by="bo", tools=tool) for tool in "ab")
    sign_in(page, server)
    page.get_by_role("link", name="Review").click()
    expect(button(page, "Resume").last).to_be_enabled()
    click_when_changed(page, ".rows:has(.standing)", ".standing button")
    server.run(server.host.fleet.resume, first.id, by="bo")
    expect(button(page, "Resume")).not_to_have_count(2)
    assert was_ignored(page)


def test_a_grant_that_has_just_moved_is_not_revoked_but_a_busy_one_is(page, server):
    ids = [server.check(tool).approval_id for tool in ("pay_a", "pay_b")]
    for id in ids:
        server.run(
            server.host.approvals.resolve, id, allow=True, by="bo", remember=Remember(calls=9)
        )
    sign_in(page, server)
    expect(button(page, "Revoke").last).to_be_enabled()
    click_when_changed(page, ".grants .rows", ".standing button")
    server.run(server.host.approvals.revoke, ids[0], by="bo")
    expect(button(page, "Revoke")).not_to_have_count(2)
    assert was_ignored(page)
    expect(button(page, "Revoke")).to_be_enabled()
    click_when_changed(page, ".grants .rows", ".standing button")
    assert server.check("pay_b", call_id="another").grant_id == ids[1]
    expect(page.locator(".grants")).to_be_hidden()


def test_a_card_that_a_halts_banner_has_just_moved_takes_no_click(page, server):
    server.check("pay")
    sign_in(page, server)
    expect(button(page, "Allow")).to_be_enabled()
    click_when_changed(page, "#halted", ".allow")
    server.run(server.host.fleet.halt, "why", by="bo")
    expect(page.locator("#halted")).to_be_visible()
    assert was_ignored(page)


def test_an_action_does_not_take_a_state_for_seen_that_has_just_appeared(page, server):
    server.check("look")
    sign_in(page, server)
    page.goto(f"{server.url}/#/session?key={KEY}")
    expect(button(page, "Run label")).to_be_enabled()
    click_when_changed(page, ".columns > div", ".action button")
    server.run(server.host.actions.run, KEY, "shop", "label", {"text": "newer"})
    expect(page.locator("main")).to_contain_text("newer")
    assert was_ignored(page)


def test_the_editor_hides_nothing_and_changes_only_what_was_edited(page, server):
    params = {"to\u200b": "a\u202eb\U000e0041 é", "rest": [2**53 + 1, 1.0, -0.0], "n": 500}
    server.check("pay_all", params)
    server.check("pay_all", {"n": 1})
    sign_in(page, server)
    button(page, "Edit…").first.click()
    editor = page.locator("textarea")
    text = editor.input_value()
    assert r'"to\u200b": "a\u202eb\udb40\udc41 é"' in text
    editor.fill(text.replace("500", '5, "n": 500'))
    button(page, "Allow with this edit").click()
    expect(page.get_by_role("alert")).to_contain_text('the key "n" is given twice')
    editor.fill(text.replace("500", "5"))
    button(page, "Allow with this edit").click()
    expect(page.locator("article")).to_have_count(1)
    assert repr(server.check("pay_all", params).params) == repr(params | {"n": 5})

    button(page, "Edit…").click()
    editor.fill("{}")
    button(page, "Allow with this edit").click()
    expect(page.locator("article")).to_have_count(0)
    assert server.check("pay_all", {"n": 1}).params == {}


@pytest.fixture
def jury(sqlite_location):
    """Every call needs three votes, and the console is bo's."""
    three = policy(lambda call, ctx: Ask("Large", quorum=3))
    with served(Host(sqlite_location, plugins=[three]), authenticate=lambda _: bo()) as server:
        yield server


def test_a_colleagues_vote_spares_an_edit_that_is_being_typed(page, jury):
    id = jury.check("pay", {"amount": 500}).approval_id
    page.goto(jury.url)
    button(page, "Edit…").click()
    page.locator("textarea").fill('{"amount": 5}')
    jury.run(jury.host.approvals.resolve, id, allow=True, by="ada")
    expect(page.locator("article")).to_contain_text("Agreedada")
    expect(page.locator("textarea")).to_be_focused()
    button(page, "Allow with this edit").click()
    expect(page.locator("article")).to_contain_text("an edit by bo")
    assert jury.run(jury.host.approvals.get, id).params == {"amount": 5}
    expect(page.locator(".closed .badge")).to_have_text(["agreed"] * 2)  # as it is not "allowed"


def test_a_call_that_was_allowed_with_an_edit_says_so_beside_its_old_params(page, server):
    held = server.check("pay", {"amount": 5})
    sign_in(page, server)
    page.locator("article").focus()  # so that it is not cleared away
    edit = {"allow": True, "by": "ada", "params": {"amount": 900}}
    server.run(server.host.approvals.resolve, held.approval_id, **edit)
    expect(page.locator(".outcome")).to_have_text("allowed by ada, after an edit by ada")
    page.get_by_role("link", name=held.id).click()
    expect(page.locator(".verdict")).to_contain_text("and then allowed, after an edit by ada")


def test_a_vote_that_an_edit_overtook_is_refused_and_stays_in_sight(page, jury):
    def overtake(route):
        jury.run(jury.host.approvals.resolve, id, allow=True, by="ada", params={"amount": 900})
        route.continue_()

    id = jury.check("pay", {"amount": 5}).approval_id
    page.goto(jury.url)
    page.route("**/resolve", overtake)
    button(page, "Allow").click()
    expect(page.locator("article")).to_contain_text("an edit by ada")
    expect(page.get_by_role("alert")).to_contain_text("Your Allow of pay failed: ada has edited")
    assert [vote.by for vote in jury.run(jury.host.approvals.get, id).votes] == ["ada"]


@pytest.mark.parametrize("in_a_set", [False, True], ids=["singly", "in a set"])
def test_an_answer_whose_reply_is_lost_is_not_called_failed(page, server, in_a_set):
    first, *_ = [server.check("pay", {"n": n}) for n in range(3)]
    sign_in(page, server)
    page.route("**/resolve", lambda route: (route.fetch(), route.abort()))
    if in_a_set:
        page.get_by_label("Choose this call").first.check()
        button(page, "Allow 1 chosen…").click()
    button(page, "Allow 1 call" if in_a_set else "Allow").first.click()
    expect(page.get_by_role("alert")).to_contain_text("may have counted")
    assert server.run(server.host.approvals.get, first.approval_id).status == "granted"


def test_an_answer_that_fails_after_its_view_was_left_is_told_on_return(page, server):
    id, held = server.check("pay").approval_id, []
    sign_in(page, server)
    page.route("**/resolve", lambda route: held.append(route))
    button(page, "Deny").click()
    page.get_by_role("link", name="Sessions").click()
    expect(page.locator("h1")).to_have_text("Sessions")
    server.run(server.host.approvals.resolve, id, allow=True, by="another")
    held[0].continue_()
    page.go_back()
    expect(page.get_by_role("alert")).to_contain_text("Your Deny of pay failed")


def test_a_poll_that_was_overtaken_does_not_bring_back_the_past(page, server):
    page.goto(server.url)
    overtaken = """async () => {
        const { Inbox } = await import("./console/inbox.js");
        const [inbox, { promise, resolve }] = [new Inbox(), Promise.withResolvers()];
        const page = (items) => Response.json({ items });
        window.fetch = () => promise.then(() => page([]));
        const slow = inbox.refresh();
        window.fetch = async () => page([{ id: "new", votes: [] }]);
        await inbox.refresh();
        window.fetch = async () => page([]);
        resolve();
        await slow;
        return [inbox.halts.length, inbox.items.length];
    }"""
    expect(page.get_by_label("Operator token")).to_be_visible()
    assert page.evaluate(overtaken) == [1, 1]


def test_a_set_is_not_confirmed_at_once_and_cancel_spares_the_rest(page, server):
    _, *rest = [server.check("pay", {"n": n}).approval_id for n in range(3)]
    sign_in(page, server)
    button(page, "Choose all").click()
    click_when_changed(page, "main", "dialog .allow")
    button(page, "Allow 3 chosen…").click()
    assert was_ignored(page)
    page.evaluate("""() => {
        const [send, cancel] = [fetch, document.querySelector("dialog [autofocus]")];
        window.votes = 0;
        window.fetch = (url, options) => {
            if (url.endsWith("/resolve") && ++votes === 1) cancel.click();
            return send(url, options);
        };
    }""")
    button(page, "Allow 3 calls").click()
    expect(page.locator(".closed")).to_contain_text("agreed")
    assert page.evaluate("votes") == 1
    assert [approval.id for approval in server.run(server.host.approvals.pending)] == rest


def test_a_grant_waits_for_its_words_and_the_plain_allow_is_gone_meanwhile(page, server):
    server.check("pay")
    sign_in(page, server)
    button(page, "Remember…").click()
    give = button(page, "Allow and remember")
    expect(give).to_be_enabled()
    expect(button(page, "Allow")).to_be_hidden()
    page.evaluate("() => { window.fetch = () => new Promise(() => {}) }")
    page.get_by_label("Further calls").fill("4")
    expect(give).to_be_disabled()
