import random
from statistics import mean

import pytest

from tests.support.ledger import add, announced, scored


def trace(tokens, truncated=False):
    return {"prompt_tokens": 9, "response_tokens": tokens, "truncated": truncated}


def test_a_worked_example(store):
    add(
        store,
        scored("both", 1.0, data_source="a/b", traces=[trace(10), trace(30, True)], components={"format": 1}),
        scored("no trace", 0.5, data_source="a/b", traces=[], components={"format": 0, "acc": 1}),
        scored("no reward", None, data_source="c", traces=[trace(100)]),
        scored("fill-in", -1.0, data_source="c", status="timeout", traces=[trace(60)], score=-1),
        announced("neither", data_source="d"),
    )
    metrics = {name.removeprefix("training/"): value for name, value in store.metrics("run", 1).items()}
    expected = {
        "n_rollouts": 5, "n_rollouts_w_trace": 3, "n_rollouts_w_reward": 2, "reward": 0.1,
        "n_triplets": 4, "n_truncated_triplets": 1,
        "turn_count": 4 / 3, "mean_response_length": 60, "sum_response_length": 200 / 3,
        "status/ok": 2, "status/missing": 2, "status/timeout": 1, "status/error": 0,
        "reward_component/format": 0.5, "reward_component/acc": 1, "reward_component/score": -1,
        "a/b/n_rollouts": 2, "a/b/n_rollouts_w_trace": 1, "a/b/n_rollouts_w_reward": 2, "a/b/reward": 0.75,
        "c/n_rollouts_w_trace": 2, "c/n_rollouts_w_reward": 0, "d/n_rollouts": 1, "d/reward": 0,
    }  # fmt: skip
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert not {"d/turn_count", "zero_variance_group_share"} & metrics.keys()


def test_variance_is_judged_among_real_rewards_of_groups_of_two_or_more(store):
    groups = {"flat": [1, 1], "varied": [0, 1], "alone": [1], "flat but for a failure": [0, 0], "": [1, 1]}
    add(store, *(scored(f"{g}{i}", r, group_id=g) for g, rewards in groups.items() for i, r in enumerate(rewards)))
    add(store, scored("failure", -1, status="error", group_id="flat but for a failure"))
    assert store.metrics("run", 1)["training/zero_variance_group_share"] == pytest.approx(2 / 3)


def test_step_and_split_choose_what_is_counted(store):
    add(store, scored("a", step=0, split="val"), scored("a", step=0), scored("a", 0.25, step=7))
    assert {name.split("/")[0] for name in store.metrics("run", 0)} == {"training", "val"}
    assert {name.split("/")[0] for name in store.metrics("run", split="val")} == {"val"}
    assert store.metrics("run")["training/reward"] == 0.25
    assert store.metrics("run", 3) == {}


def test_summaries_follow_later_records(store):
    add(store, announced("a"))
    assert store.steps("run")[0]["causes"][0]["status"] == "missing"
    add(store, *(scored(name, status="error", cause=f"KeyError: {name}") for name in "ab"))
    (summary,) = store.steps("run")
    assert summary["causes"] == [{"data_source": None, "status": "error", "cause": "KeyError", "n_rollouts": 2}]


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_and_repeated_records_give_the_plain_definitions(store, seed):
    rng = random.Random(seed)
    rollouts = [
        announced(
            i,
            split="val",
            data_source=rng.choice("xyz"),
            reward=rng.choice([None, 0.0, rng.uniform(-1, 1)]),
            traces=[trace(rng.randrange(99)) for _ in range(rng.randrange(4))],
        )
        for i in range(200)
    ]
    messages = [*rollouts, *rng.choices(rollouts, k=50), *(announced(i, split="val") for i in range(200))]
    rng.shuffle(messages)
    add(store, *messages)
    metrics = store.metrics("run", 1)
    for prefix, sources in {"val": "xyz", "val/x": "x", "val/z": "z"}.items():
        chosen = [rollout for rollout in rollouts if rollout["data_source"] in sources]
        lengths = [[t["response_tokens"] for t in rollout["traces"]] for rollout in chosen if rollout["traces"]]
        expected = {
            "n_rollouts": len(chosen),
            "n_rollouts_w_trace": len(lengths),
            "n_rollouts_w_reward": sum(rollout["reward"] is not None for rollout in chosen),
            "reward": mean(rollout["reward"] or 0 for rollout in chosen),
            "turn_count": mean(map(len, lengths)),
            "mean_response_length": mean(map(mean, lengths)),
            "sum_response_length": mean(map(sum, lengths)),
        }
        assert {name: metrics[f"{prefix}/{name}"] for name in expected} == pytest.approx(expected)
