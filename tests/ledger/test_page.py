"""The page in real Chromium."""

import shutil

import pytest

from tests.support.ledger import PATIENCE, add, announced, scored, serving

pytestmark = pytest.mark.slow

MARKUP = '</pre></script><img src=x onerror="window.ran=1"><script>window.ran=1</script>&amp;'
RUN = "team/exp ü #1"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    found = [path for name in ("chromium", "chromium-browser", "google-chrome") if (path := shutil.which(name))]
    if not found:
        pytest.fail("These tests need Chromium on the PATH, for example: apt-get install chromium")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        # The browser itself has no business with any other host.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=found[0], args=[offline, "--no-proxy-server"])


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    return expect


@pytest.fixture
def page(browser):
    opened = browser.new_page(viewport={"width": 1440, "height": 900})
    opened.set_default_timeout(PATIENCE * 1000)
    errors = []
    opened.on("pageerror", lambda error: errors.append(error))
    opened.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
    yield opened
    opened.close()
    assert not errors


def test_from_the_curves_to_a_failure_beside_its_group(store, page, expect):
    add(store, scored("other"), run="older")
    where = {"data_source": "math", "step": 2, "group_id": "g"}
    add(
        store,
        *(scored(f"r{i:03}", i % 2, data_source="code") for i in range(146)),
        scored("g-0", 1.0, answer="42", **where),
        scored("g-1", -1.0, status="timeout", cause="deadline passed: after 3 s", response="let me think", **where),
        scored("g-2", 0.5, **where),
        announced("g-3", **where),
        scored("v", split="val"),
        run=RUN,
    )
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    with serving(store) as url:
        page.goto(url)
        expect(page.locator("h1")).to_have_text(RUN)
        expect(page.locator("#totals dd")).to_have_text(["150", "98.7%", "99.3%", "0.125", "0%"])
        expect(page.locator("#coverage-chart .legend span")).to_have_text(["step 2", "reward 50%", "trace 75%"])
        expect(page.locator("#reward-chart circle")).to_have_count(2)
        rows = page.locator("#rows tr")
        expect(rows).to_have_count(100)
        page.click("#more")
        expect(rows).to_have_count(150)

        page.locator("#causes tr", has_text="deadline passed").click()
        expect(rows).to_have_count(1)
        rows.press("Enter")
        expect(page.locator("[data-field=response]")).to_have_text("let me think")
        expect(page.locator("#rollout")).to_contain_text("-1, a fill-in")
        expect(page.locator("#group .status")).to_have_text(["ok", "timeout", "ok", "missing"])
        page.locator("#group tr").first.click()
        page.reload()
        expect(page.locator("#rollout h2")).to_have_text("Rollout g-0")

        page.select_option("#show", "unrewarded")
        expect(rows).to_have_count(2)
        page.select_option("#source", "code")
        expect(page.locator("#no-rows")).to_be_visible()
        expect(page.locator("#causes")).to_have_text("None.")
        page.select_option("#show", "")
        page.select_option("#source", "")
        expect(page.locator("#reward-chart circle")).to_have_count(2)
        page.locator("#reward-chart svg").click(position={"x": 300, "y": 50})
        expect(rows).to_have_count(4)
        page.select_option("#split", "val")
        expect(rows.locator("td:first-child")).to_have_text(["v"])
        page.click("nav >> text=older")
        expect(rows.locator("td:first-child")).to_have_text(["other"])
    assert all(request.startswith((url, "data:")) for request in requests)


def test_model_text_stays_text(store, page, expect):
    fields = ("data_source", "group_id", "answer", "cause", "prompt", "response", "ground_truth", "extra_info")
    add(store, scored(MARKUP, status="error", components={MARKUP: 1}, **dict.fromkeys(fields, MARKUP)), run=MARKUP)
    with serving(store) as url:
        page.goto(url)
        page.click("#rows tr")
        expect(page.locator("#rollout pre")).to_have_text([MARKUP] * 4)
        expect(page.locator("h1")).to_have_text(MARKUP)
        assert page.locator("img, main script, aside script").count() == 0
        assert page.evaluate("window.ran") is None


def test_the_page_asks_for_the_token_follows_new_records_and_reports_an_outage(store, page, expect):
    page.clock.install()
    with serving(store, token="secret") as url:
        assert page.goto(url).status == 401
        page.fill("#token", "wrong")
        page.click("#login button")
        expect(page.locator("#problem")).to_have_text("The daemon refused that token.")
        page.fill("#token", "secret")
        page.click("#login button")
        expect(page.locator("#no-runs")).to_be_visible()
        add(store, scored("a"))
        page.clock.fast_forward(6000)
        expect(page.locator("#rows tr")).to_have_count(1)
        page.reload()
        expect(page.locator("#rows tr")).to_have_count(1)
        assert "secret" not in page.url
    page.clock.fast_forward(6000)
    expect(page.locator("#problem")).to_contain_text("does not answer")
