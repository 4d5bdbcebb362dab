"""Prompts, sorted listings and the Python reader."""

import random
import tracemalloc
from contextlib import closing

import httpx
import pandas
import pytest

from benchmarks.prompts import add_step
from reward_managers import ConfigError, InputError, read_ledger
from reward_managers.ledger.server.prometheus import exposition
from reward_managers.ledger.store import PromptQuery, RolloutQuery, Store
from tests.support.ledger import PATIENCE, add, announced, gauges, scored, serving, stored


@pytest.fixture(params=["path", "url"])
def reader(request, store):
    with serving(store) as url:
        yield read_ledger(store.path if request.param == "path" else url)


def attempts(prompt, step, *accs, **fields):
    """A group whose rewards are all 0.5, so that only `acc` can say what is solved."""
    fields |= {"step": step, "prompt_id": prompt, "group_id": prompt}
    return [scored(f"{prompt}{i}", 0.5, components={"acc": acc}, **fields) for i, acc in enumerate(accs)]


def test_a_prompts_solve_rate_and_trend_count_only_real_rewards(store, reader):
    for step, accs in ((1, (0, 0)), (2, (0, 1)), (3, (1, 1))):
        add(store, *attempts("learned", step, *accs), *attempts("never", step, 0.9, -1, data_source="hard"))
    add(store, *attempts("learned", 3, 0, split="val"), scored("no prompt"))
    add(store, announced("a", prompt_id="lost"), scored("b", 1.0, status="error", prompt_id="never"))
    table = pandas.DataFrame(reader.prompts()).set_index("prompt_id")
    assert table.loc["learned"].dropna().to_dict() == {
        "n_rollouts": 6, "n_scored": 6, "n_solved": 3, "solve_rate": 0.5, "trend": 1, "mean_reward": 0.5,
        "n_steps": 3, "first_step": 1, "last_step": 3,
    }  # fmt: skip
    assert table.loc["never", ["n_rollouts", "n_scored", "solve_rate", "trend"]].tolist() == [7, 6, 0, 0]
    assert [(p["prompt_id"], p["solve_rate"]) for p in reader.prompts(order="hardest")] == [
        ("never", 0), ("learned", 0.5), ("lost", None),
    ]  # fmt: skip
    assert [p["prompt_id"] for p in reader.prompts(data_source="hard")] == ["never"]
    assert [(p["n_rollouts"], p["trend"]) for p in reader.prompts(split="val")] == [(1, None)]
    assert len(list(reader.rollouts(prompt_id="learned", split="train"))) == 6


def test_a_late_result_and_a_resume_change_a_prompts_counts(store):
    add(store, *attempts("p", 1, 1), announced("p1", prompt_id="p"))
    for step in range(2, 9):
        add(store, scored("other", step=step))
    for records, counts in ((attempts("p", 1, 1, 1), (2, 2)), (attempts("p", 1, 0, attempt=1), (1, 0))):
        add(store, *records)
        (prompt,) = store.prompts("run", PromptQuery())["prompts"]
        assert (prompt["n_scored"], prompt["n_solved"]) == counts


def test_prompts_leave_out_the_steps_that_only_a_dead_attempt_reached(store):
    add(store, *(one for step in (1, 2, 3, 4) for one in attempts("p", step, 1)), *attempts("p", 2, 0, attempt=1))
    (prompt,) = store.prompts("run", PromptQuery())["prompts"]
    assert (prompt["n_scored"], prompt["n_solved"], prompt["last_step"]) == (2, 1, 2)


@pytest.mark.parametrize("order", ["prompt_id", "hardest", "easiest", "falling", "rising"])
def test_pages_of_prompts_hold_each_once(store, order):
    rng = random.Random(0)
    for step in (1, 2, 3):
        add(store, *(one for p in rng.sample(range(20), 12) for one in attempts(f"{p}-", step, rng.randrange(2), 0, 1)))
    found, after = [], None
    while (page := store.prompts("run", PromptQuery(order=order, limit=3, after=after))) and (after := page["next"]):
        found += page["prompts"]
    assert found + page["prompts"] == store.prompts("run", PromptQuery(order=order))["prompts"]


@pytest.mark.parametrize(
    ("order", "key"),
    [
        ("newest", lambda r: (-r["step"], r["rollout_id"])),
        ("lowest_reward", lambda r: (9 if r["reward"] is None else r["reward"], -r["step"], r["rollout_id"])),
        ("highest_reward", lambda r: (9 if r["reward"] is None else -r["reward"], -r["step"], r["rollout_id"])),
    ],
)
@pytest.mark.parametrize("bounds", [{}, {"min_reward": 0, "max_reward": 0.5}])
def test_sorted_pages_of_rollouts_hold_each_once(store, order, key, bounds):
    rng = random.Random(1)
    for step in range(1, 7):
        add(store, *(scored(i, rng.choice([None, -1, 0, 0.5, step / 4]), step=step) for i in range(6)))
    found, after = [], None
    while not found or after:
        page = store.rollouts("run", RolloutQuery(order=order, limit=4, after=after, **bounds))
        found, after = found + page["rollouts"], page["next"]
    assert found == sorted((r for r in stored(store) if not bounds or r["reward"] in (0, 0.25, 0.5)), key=key)


def test_groups_without_variance_are_split_into_all_right_and_all_wrong(store, reader):
    add(store, *attempts("a", 1, 1, 1), *attempts("b", 1, 0, 0), *attempts("c", 1, 0, 0))
    add(store, scored("d0", 0.0, group_id="d"), scored("d1", 1.0, group_id="d"))
    (row,) = reader.metrics()
    shares = [row[f"training/{name}_group_share"] for name in ("zero_variance", "all_right", "all_wrong")]
    assert (row["step"], shares) == (1, [0.75, 0.25, 0.5])


def test_the_reader_names_a_wrong_run_or_filter(store, reader):
    add(store, scored("a"), run="first")
    with pytest.raises(InputError, match="Did you mean 'first'"):
        reader.alarms("frist")
    with pytest.raises(ConfigError, match="Did you mean 'max_reward'"):
        reader.rollouts(max_rewrad=0)


def test_a_final_result_replaces_a_reward_in_either_order(store):
    first, final = {"reward": 1.0, "reason": "old"}, {"reward": 0.25, "final": True, "excluded": True}
    add(store, scored("a", **first), scored("a", **final), scored("b", **final), scored("b", **first))
    assert [(r["reward"], r["excluded"], r["reason"]) for r in stored(store)] == [(0.25, True, None)] * 2


def test_prometheus_and_the_metrics_follow_the_live_attempt(store):
    add(store, *(scored("old", 0.0, step=step) for step in (1, 2, 3)), scored("new", step=2, attempt=1))
    with serving(store) as url, httpx.Client(base_url=url, trust_env=False, timeout=PATIENCE) as client:
        found = gauges(client.get("/metrics").text, "run")
        assert client.get("/v1/runs/run/metrics").json()["training/reward"] == 1
    assert (found["step", "train"], found["reward", "", "train"]) == (2, 1)


@pytest.mark.parametrize(
    ("n_results", "has_ended", "step_reward_missing"),
    [
        ((4, 0), False, (1, 1, 0)),
        ((4, 1, 0), False, (1, 1, 0)),
        ((4, 3), False, (1, 1, 0)),
        ((4, 0), True, (2, 0, 4)),
        ((0,), False, (1, None, 4)),
    ],
)
def test_prometheus_passes_over_steps_under_way(store, monkeypatch, n_results, has_ended, step_reward_missing):
    for step, n in enumerate(n_results, 1):
        add(store, *((scored if i < n else announced)(i, step=step) for i in range(4)))
    monkeypatch.setattr("reward_managers.ledger.store.history._ENDED_SECONDS", -1 if has_ended else 3600)
    found = gauges(exposition(store).decode(), "run")
    names = [("step", "train"), ("reward", "", "train"), ("rollouts", "", "train", "missing")]
    assert tuple(map(found.get, names)) == step_reward_missing


def test_a_long_runs_chart_has_few_points_and_a_dip_leads_to_its_step(store):
    add(store, *(scored("a", float(step != 777), step=step) for step in range(1300)))
    with serving(store) as url, httpx.Client(base_url=url, trust_env=False, timeout=PATIENCE) as client:
        curve = client.get("/v1/runs/run/overview").json()["curves"]["train"]["reward"]
    assert len(curve["steps"]) <= 600
    assert curve["values"] == [float(step != 777) for step in curve["steps"]]
    assert {0, 777, 1299} <= set(curve["steps"])
    assert min(curve["mean"]["values"]) == 0.8


def test_a_step_is_no_longer_under_way_once_the_run_has_long_been_silent(store, monkeypatch):
    add(store, scored("a"), announced("b"))
    with serving(store) as url, httpx.Client(base_url=url, trust_env=False, timeout=PATIENCE) as client:
        live = client.get("/v1/runs/run/overview").json()
        monkeypatch.setattr("reward_managers.ledger.store.history._ENDED_SECONDS", -1)
        ended = client.get("/v1/runs/run/overview").json()
    assert [(len(one["under_way"]), len(one["causes"]), one["latest_reward"]) for one in (live, ended)] == [
        (1, 0, None), (0, 1, 0.5),
    ]  # fmt: skip


def test_many_prompts_are_read_like_a_list_without_being_held_in_memory(tmp_path, monkeypatch):
    path = str(tmp_path / "ledger.db")
    with closing(Store(path, create=True)) as store:
        add_step(store, 1)
    whole = read_ledger(path).prompts()
    monkeypatch.setattr("reward_managers.ledger.long_list.MAX_IN_MEMORY", 100)
    tracemalloc.start()
    try:
        many = read_ledger(path).prompts()
        assert all(a == b for a, b in zip(many, whole, strict=True))
        assert tracemalloc.get_traced_memory()[1] < 400 * len(whole)  # a prompt takes over 600 bytes
    finally:
        tracemalloc.stop()
    assert (len(many), many[-1], many[498:503], many[::-900]) == (len(whole), whole[-1], whole[498:503], whole[::-900])
    assert pandas.DataFrame(many).equals(pandas.DataFrame(whole))
    with pytest.raises(IndexError):
        many[len(whole)]
