"""The console, used in headless Chromium as someone on call would use it."""

import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from conftest import missing
from harness.gateway import Gateway, Upstream

# Read now, because tests run with a cleared environment.
CHROMIUM = shutil.which("chromium")
TOKEN = "a-dummy-token-for-the-admin-port"
MARKUP = "<img/src=x/onerror=alert(1)>"
SETTINGS = """
[breaker]
failures = {failures}
cooldown = "{cooldown}"
[retry]
retries = 0
wait = "{wait}"
[prices."*"]
input = 1000
output = 1000
"""

expect.set_options(timeout=30_000)


@dataclass
class Agent:
    gateway: Gateway
    envelope: str

    def call(self, words=1, **body):
        """The reason for which it was refused, or "ok"."""
        body = {"model": "m", "messages": [{"role": "user", "content": "word " * words}]} | body
        return self._post("/v1/chat/completions", body).headers.get("x-fuseline-reason", "ok")

    def child(self, name):
        reply = self._post("/fuseline/v1/envelopes", {"sub": name})
        return Agent(self.gateway, reply.json()["envelope"])

    def _post(self, path, body):
        headers = {"x-fuseline-envelope": self.envelope}
        url = self.gateway.url + path
        return httpx.post(url, json=body, headers=headers, timeout=None, verify=False)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        missing("Chromium")
    with sync_playwright() as playwright:
        # No name resolves, so not even the browser's own services reach out.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        env = {"PATH": "/usr/bin:/bin"}
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[offline], env=env)


@pytest.fixture
def gateway(request, start_gateway, simulator, tmp_path):
    """A test may give it other settings for its breakers, or let calls wait."""
    chosen = {"failures": 1, "cooldown": "1h", "wait": "0s"} | getattr(request, "param", {})
    settings = SETTINGS.format(**chosen)
    (tmp_path / "token").write_text(TOKEN)
    admin = f'[admin]\ntoken_file = "{tmp_path / "token"}"\n'
    return start_gateway(Upstream(simulator.url), settings=settings + admin)


@pytest.fixture
def agent(gateway, keys):
    return lambda name, **claims: Agent(gateway, keys.mint_with_pyjwt(sub=name, **claims))


@pytest.fixture
def page(browser, gateway):
    """Fails the test if the page throws, breaks its policy or asks anything of another origin."""
    page, faults, requests = browser.new_page(base_url=gateway.admin_url), [], []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("request", lambda request: requests.append(request.url))
    page.expose_function("violated", faults.append)
    page.add_init_script("addEventListener('securitypolicyviolation', (e) => violated(e.sample))")
    yield page
    page.close()
    assert faults == []
    assert [url for url in requests if not url.startswith(f"{gateway.admin_url}/")] == []


@pytest.fixture
def pool():
    pool = ThreadPoolExecutor()
    yield pool
    # After a failure a call may still be held, and ends only with the gateway.
    pool.shutdown(wait=False)


def sign_in(page, view=""):
    page.goto(f"/#/{view}")
    page.get_by_label("Admin token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("banner").get_by_text("Live", exact=True)).to_be_visible()


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def row(page, name):
    return page.get_by_role("row").filter(has=page.get_by_role("link", name=name, exact=True))


def names(page):
    return page.get_by_role("table", name="workflows").get_by_role("link")


def tab_to(page, target):
    for _ in range(30):
        page.keyboard.press("Tab")
        if target.and_(page.locator(":focus-visible")).count():
            return
    pytest.fail(f"Tab never reaches {target}")


def test_only_the_token_signs_in_and_only_for_this_tab(page):
    page.goto("/#/tickets")
    for wrong in ["wrong", "невірний"]:
        page.get_by_label("Admin token").fill(wrong)
        button(page, "Sign in").click()
        expect(page.get_by_role("alert")).to_contain_text("not this gateway")

    sign_in(page, "tickets")
    page.reload()

    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    assert page.context.storage_state() == {"cookies": [], "origins": []}
    button(page, "Sign out").click()
    expect(page.get_by_label("Admin token")).to_be_focused()
    assert page.evaluate("sessionStorage.length") == 0


def test_a_breaker_is_seen_to_open(page, agent, simulator):
    run = agent("run")
    assert run.call() == "ok"
    sign_in(page, "upstreams")
    card = page.get_by_role("region", name="upstream-1")
    breaker = card.get_by_role("listitem").first
    expect(breaker).to_have_text("mClosed")

    simulator.script(faults=["503"])
    assert run.call() == "upstreams_unavailable"

    expect(breaker).to_have_text("mOpen")
    expect(card).to_contain_text(re.compile(r"Down.*2attempts.*50%1 failed"))
    expect(page.get_by_role("link", name="Upstreams 1 in trouble")).to_be_visible()


@pytest.mark.parametrize("gateway", [{"failures": 100}], indirect=True)
def test_an_upstream_in_trouble_is_not_called_up_while_its_breaker_is_closed(
    page, agent, simulator
):
    run = agent("run")
    assert run.call() == "ok"
    sign_in(page, "upstreams")
    card = page.get_by_role("region", name="upstream-1")
    expect(card.get_by_text("Up", exact=True)).to_be_visible()

    simulator.script(faults=["503"])
    assert run.call() == "upstreams_unavailable"
    expect(card.get_by_text("Failing")).to_be_visible()

    simulator.script(faults=["429"], retry_after=3600)
    assert run.call() == "upstreams_unavailable"
    expect(card.get_by_role("listitem").first).to_have_text("mPaused")
    expect(card.locator("header")).to_contain_text("Paused")


@pytest.mark.parametrize("gateway", [{"cooldown": "1s"}], indirect=True)
def test_a_half_open_breaker_is_untried_until_a_probe_is_under_way(page, agent, simulator, pool):
    run = agent("run")
    assert run.call() == "ok"
    simulator.script(faults=["503"])
    assert run.call() == "upstreams_unavailable"
    sign_in(page, "upstreams")
    header = page.get_by_role("region", name="upstream-1").locator("header")
    expect(header).to_contain_text("Untried")

    simulator.script(delay_ms=60_000)
    pool.submit(run.call)

    expect(header).to_contain_text("Probing")


@pytest.mark.parametrize("gateway", [{"wait": "2m"}], indirect=True)
def test_a_call_shows_for_as_long_as_it_waits_out_an_outage(page, agent, simulator, pool):
    sign_in(page, "upstreams")
    card = page.get_by_role("region", name="upstream-1")
    simulator.script(faults=["503"])
    call = pool.submit(agent("run").call)
    expect(card).to_contain_text("1 call waiting")

    simulator.script()

    assert call.result() == "ok"
    expect(card).not_to_contain_text("waiting")


def test_the_overview_leaves_out_workflows_that_have_ended(page, agent):
    assert agent("running").call() == "ok"
    assert agent("ended", exp=int(time.time()) - 60).call() == "deadline_passed"
    sign_in(page)
    expect(names(page)).to_have_text(["running"])

    page.get_by_role("link", name="All workflows").click()
    expect(names(page)).to_have_text(["running", "ended"])
    page.get_by_role("link", name="Live", exact=True).click()
    expect(names(page)).to_have_text(["running"])


def test_the_dearest_workflow_is_found_and_killed_from_the_keyboard(page, agent):
    cheap, dear = agent("a-cheap"), agent("z-dear", max_usd=100)
    helper = dear.child("helper")
    assert [cheap.call(), helper.call(500), helper.child("deep").call()] == ["ok"] * 3
    sign_in(page)
    expect(names(page)).to_have_text(["z-dear", "a-cheap"])

    tab_to(page, button(page, "Sub-agents of z-dear"))
    page.keyboard.press("Enter")
    expect(names(page)).to_have_text(["z-dear", "helper", "deep", "a-cheap"])
    tab_to(page, button(page, "Kill z-dear"))
    # The row moves, and keeps the focus.
    assert cheap.call(2000) == "ok"
    expect(names(page)).to_have_text(["a-cheap", "z-dear", "helper", "deep"])
    page.keyboard.press("Enter")
    expect(button(page, "Cancel")).to_be_focused()
    page.keyboard.press("Escape")
    assert dear.call() == "ok"

    for key in ["Enter", "Tab", "Enter"]:
        page.keyboard.press(key)

    expect(row(page, "deep")).to_contain_text("Killed")
    assert [dear.call(), helper.call(), cheap.call()] == ["workflow_killed"] * 2 + ["ok"]
    page.keyboard.type("/DEEP")
    expect(names(page)).to_have_text(["z-dear~helper~deep"])
    with page.expect_response(re.compile("/upstreams")):
        expect(page).to_have_url(re.compile(r"#/workflows\?search=DEEP$"))
    expect(page.get_by_role("searchbox")).to_be_focused()
    expect(page.get_by_role("searchbox")).to_have_value("DEEP")


def test_a_long_list_comes_in_pages(page, agent):
    ids = [f"run-{number:02}" for number in range(52)]
    assert [agent(name).call(1 + 10 * at) for at, name in enumerate(ids)] == ["ok"] * 52
    sign_in(page, "workflows")
    expect(names(page)).to_have_text(ids[:1:-1])

    for link, expected in {"Next page": ids[1::-1], "By id": ids[:50]}.items():
        page.get_by_role("link", name=link).click()
        expect(names(page)).to_have_text(expected)


def test_a_grant_lets_a_stopped_workflow_go_on(page, agent):
    # A browser takes this name for a step up the path.
    run = agent("..", max_iterations=1)
    assert [run.call() for _ in range(4)] == ["ok"] + ["iterations_spent"] * 3
    sign_in(page, "workflows/default/..")
    timeline = page.get_by_role("list", name="Decisions").get_by_role("listitem")
    expect(timeline).to_contain_text([re.compile("Refused iterations_spent.*3 times"), "Served"])

    button(page, "Grant ..").click()
    page.get_by_label("More calls").fill("1e30")
    button(page, "Grant").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("`iterations`")
    page.get_by_label("More calls").fill("2")
    button(page, "Grant").click()

    expect(timeline.first).to_contain_text("Granted 2 calls")
    expect(page.get_by_role("meter", name="Calls used")).to_have_attribute("aria-valuenow", "33")
    assert [run.call() for _ in range(3)] == ["ok", "ok", "iterations_spent"]


def test_tickets_are_approved_and_denied(page, agent, gateway, pool):
    held = {}
    for name, terms in {"routine": {}, "refund": {"impact": "payment"}}.items():
        run = agent(name, max_iterations=1, on_exhausted="ask", **terms)
        assert run.call() == "ok"
        held[name] = pool.submit(run.call)
        while gateway.status(run.envelope)["state"] != "waiting":
            time.sleep(0.005)
    sign_in(page, "tickets")
    rows = page.get_by_role("row").filter(has_text="A call is waiting")
    expect(rows).to_contain_text([re.compile("refund.*Critical.*in [45]m"), "routine"])

    button(page, "Approve refund").click()
    expect(page.get_by_label("More calls")).to_have_value("1")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(1)
    assert held["refund"].result() == "ok"
    assert not held["routine"].done()

    button(page, "Deny routine").click()
    button(page, "Deny").click()
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    assert held["routine"].result() == "iterations_spent"
    page.get_by_role("link", name="Approved").click()
    expect(row(page, "refund")).to_contain_text("+1 call")


def test_what_a_caller_or_a_link_says_stays_text(page, agent):
    tools = [{"type": "function", "function": {"name": f"<b>{MARKUP}"}}]
    assert agent("run", read_only_from=1).call(model=MARKUP, tools=tools) == "ok"
    sign_in(page)

    for view, text in {
        "upstreams": MARKUP,
        "workflows/default/run": f"tools <b>{MARKUP}",
        f"workflows?search={MARKUP}": f"holds {MARKUP}",
        "workflows/default/<img src=x>": "<img src=x>No such workflow",
    }.items():
        page.goto(f"/#/{view}")
        expect(page.get_by_role("main")).to_contain_text(text)
        expect(page.locator("main img")).to_have_count(0)


def test_the_policy_lets_no_text_become_markup(browser, gateway):
    with browser.new_page() as page:
        policy = page.goto(gateway.admin_url).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
        with pytest.raises(Exception, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<b>bold</b>'")


def test_a_silent_gateway_is_told_apart_from_a_quiet_one(page, agent):
    assert agent("run").call() == "ok"
    sign_in(page, "workflows")
    expect(names(page)).to_have_text(["run"])

    page.route("**/admin/v1/**", lambda route: route.abort())

    expect(page.get_by_role("alert")).to_have_text("The gateway did not answer.")
    names(page).click()
    expect(page.get_by_text("Could not load the workflow")).to_be_visible()
    page.unroute("**/admin/v1/**")
    expect(page.get_by_role("list", name="Decisions")).to_contain_text("Served")
    expect(page.get_by_role("alert")).to_have_count(0)
