"""The page while a run goes on, and while its daemon fails."""

import shlex
import threading

import pytest
from playwright.sync_api import expect

from reward_managers import Sample
from tests.support.browser import chart, column, new_page, refresh, rows
from tests.support.ledger import PATIENCE, add, announced, scored, serving, wait_until

pytestmark = pytest.mark.slow


def test_a_step_whose_rollouts_are_announced_is_under_way(store, url, page):
    add(store, *(scored(i, i % 2) for i in range(4)), *(announced(i, step=2) for i in range(4)))
    page.goto(url)
    expect(page.locator("#progress")).to_have_text("Step 2 (train) is under way: 0 of 4 results are in.")
    expect(page.locator("#totals dd")).to_have_text(["4", "100%", "100%", "0.5", "–"])
    expect(chart(page, "With a reward").locator(".readings")).to_have_text("100%")
    expect(page.locator("#causes")).to_have_text("None.")
    expect(column(page, 4)).to_have_text(["under way"] * 4 + ["ok"] * 4)

    add(store, *(scored(i, step=2) for i in range(3)), {"step": 2, "split": "train", "complete": True})
    expect(column(page, 2, "causes")).to_have_text(["no result arrived"])  # by the page's own timer
    expect(page.locator("#rollouts .status.missing")).to_have_count(1)


def test_steps_generated_ahead_and_an_announced_validation_are_not_drawn(store, url, page):
    add(store, *(scored(i, step=step) for step in range(1, 21) for i in range(20)), scored("v", step=10, split="val"))
    for step, n_results in zip(range(21, 25), (17, 14, 11, 2), strict=True):
        add(store, *((scored if i < n_results else announced)(i, step=step) for i in range(20)))
    add(store, announced("v", step=20, split="val"))
    page.goto(url)
    expect(page.locator("#progress")).to_contain_text("Step 21 (train) is under way: 17 of 20 results are in.")
    expect(chart(page, "Reward").locator(".readings span")).to_have_text(["1", "1 at 10"])
    expect(chart(page, "Reward").get_by_role("slider")).to_have_attribute("aria-valuemax", "20")
    expect(page.locator("#causes")).to_have_text("None.")
    expect(page.locator("#alarms")).to_be_hidden()


def test_a_step_with_all_its_results_waits_for_the_trainers_mark(store, url, page):
    mark = {"step": 2, "split": "train", "complete": False}
    add(store, scored("a"), scored("a", 0.5, step=2), mark)
    page.goto(url)
    expect(chart(page, "Reward").locator(".readings")).to_have_text("1")
    add(store, mark | {"complete": True})
    refresh(page)
    expect(chart(page, "Reward").locator(".readings")).to_have_text("0.5")


def test_new_steps_come_at_once_after_a_long_hang(store, url, page):
    add(store, scored("a"))
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    page.goto(url)
    expect(rows(page)).to_have_count(1)
    held = []
    page.route("**/overview?*", lambda route: held.append(route), times=1)
    add(store, scored("b", step=2))
    # The page's clock stands still from here on, except where it is moved.
    wait_until(lambda: held or page.clock.run_for(1000))
    page.clock.run_for(30_000)
    expect(page.locator("#problem")).to_contain_text("does not answer")
    add(store, scored("c", step=3))
    held[0].continue_()
    expect(page.locator("#problem")).to_be_hidden()
    page.clock.run_for(5000)
    expect(page.locator("nav small")).to_contain_text("step 3")


def test_an_update_refreshes_every_row_and_leaves_the_reader_in_place(store, url, page, browser):
    ids = [f"r{i:03}" for i in range(250)]
    add(store, *map(announced, ids))
    page.goto(url)
    page.click("#more")
    expect(rows(page)).to_have_count(200)
    row = rows(page).filter(has_text="r150")
    row.click()
    expect(page.locator("#rollout-name")).to_have_text("Rollout r150")
    place = row.bounding_box()

    # A failure and a component add to the tables and charts above the list.
    add(store, *(scored(i, components={"format": 1}) for i in ids), *(scored(i, step=2) for i in ids))
    refresh(page)
    expect(page.locator("#rollouts .status.ok")).to_have_count(200)
    expect(page.locator("#rollout .status")).to_have_text("ok")
    expect(row).to_be_focused()
    assert row.bounding_box() == pytest.approx(place, abs=1)

    with new_page(browser) as copy:
        copy.goto(page.url)
        expect(column(copy, 1)).to_have_text(ids[:200])
        expect(column(copy, 2).first).to_have_text("1")
        expect(copy.locator("#rollout-name")).to_have_text("Rollout r150")
    page.get_by_role("button", name="Show newer steps, up to 2").click()
    expect(column(page, 2).first).to_have_text("2")


def test_an_update_keeps_what_is_typed_and_folded(store, url, page):
    add(store, scored("a", prompt="Why?", response="So."))
    page.goto(url)
    rows(page).click()
    page.click("details.prompt summary")
    page.locator("#min_reward").press_sequentially("0.")
    add(store, scored("b"))
    refresh(page)
    expect(rows(page)).to_have_count(2)
    page.keyboard.type("5\n")
    expect(page.locator("#min_reward")).to_have_value("0.5")
    expect(page.locator("[data-field=prompt]")).to_be_hidden()


def test_the_view_stays_when_training_follows_validation(store, url, page):
    add(store, scored("v", step=0, split="val"))
    page.goto(url)
    rows(page).click()
    expect(page.locator("#rollout-name")).to_have_text("Rollout v")
    add(store, scored("t"))
    add(store, scored("other"), run="newer")
    refresh(page)
    expect(page.locator("#legend span")).to_have_text(["train", "val"])
    expect(page.locator("h1")).to_have_text("run")
    expect(page.locator("#split")).to_have_value("val")
    expect(page.locator(".facts")).to_be_visible()


def test_the_live_attempt_leads_after_a_resume(store, url, page):
    add(store, *(scored(f"old{step}", 0.0, step=step) for step in range(1, 6)), scored("new3", step=3, attempt=1))
    page.goto(url)
    expect(column(page, 1)).to_have_text(["new3", "old2", "old1"])
    expect(page.locator("nav small")).to_contain_text("step 3")
    expect(page.locator("#totals dd").nth(3)).to_have_text("1")
    expect(page.locator("#progress")).to_contain_text("An earlier attempt reached step 5")


def test_a_daemon_that_hangs_or_stops_gets_a_warning_in_view_and_no_old_rows(store, page, monkeypatch):
    add(store, *(scored(i) for i in range(50)))
    answering, runs = threading.Event(), store.runs
    monkeypatch.setattr(store, "runs", lambda: answering.wait(PATIENCE) and runs())
    answering.set()
    with serving(store) as url:
        page.goto(url)
        rows(page).last.scroll_into_view_if_needed()
        assert page.evaluate("scrollY") > 200
        answering.clear()
        page.select_option("#show", "timeout")
        expect(page.locator("#problem")).to_be_in_viewport(ratio=1)
        expect(page.locator("#rollouts")).to_have_text("Not loaded.")
        answering.set()
        expect(page.locator("#rollouts")).to_have_text("No train rollout matches.")
        expect(page.locator("#problem")).to_be_hidden()
        page.select_option("#show", "")
        expect(rows(page)).to_have_count(50)
    refresh(page)
    expect(page.locator("#problem")).to_contain_text("does not answer")
    expect(page.locator("#problem")).to_be_in_viewport(ratio=1)
    expect(rows(page)).to_have_count(50)
    page.select_option("#show", "timeout")
    expect(rows(page)).to_have_count(0)


def test_the_page_asks_for_the_token_and_keeps_it_out_of_the_address(store, page):
    add(store, scored("a"))
    with serving(store, token="secret") as url:
        assert page.goto(url).status == 401
        page.fill("#token", "wrong")
        page.click("#login button")
        expect(page.locator("#problem")).to_have_text("The daemon refused that token.")
        page.fill("#token", "secret")
        page.press("#token", "Enter")
        expect(rows(page)).to_have_count(1)
        page.reload()
        expect(rows(page)).to_have_count(1)
        assert "secret" not in page.url


@pytest.mark.parametrize("command", ["+reward_manager=dapo", "+reward_manager=naive +reward.reward_kwargs.ledger=a.db"])
def test_the_empty_pages_hint_records_a_run(url, page, command):
    from hydra import compose, initialize_config_module
    from verl.trainer.ppo.reward import load_reward_manager

    from recipes.toy_task import build_tokenizer

    page.goto(url)
    expect(page.locator("#no-runs")).to_be_visible()
    with initialize_config_module("verl.trainer.config", version_base=None):
        config = compose("ppo_trainer", shlex.split(f"{command} {page.inner_text('#hint')}"))
    with load_reward_manager(config, build_tokenizer()) as manager:
        manager.scorer.score([Sample("openai/gsm8k", "#### 7", "7", step=1)])
    refresh(page)
    expect(column(page, 3)).to_have_text(["openai/gsm8k"])
