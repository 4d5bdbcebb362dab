"""GDPO from a run's config, through the manager and the group stage, to verl's call for the advantage."""

import asyncio
import json
from functools import partial
from importlib.util import find_spec

import pytest
import torch
from omegaconf import OmegaConf
from verl import DataProto
from verl.trainer.ppo import ray_trainer
from verl.trainer.ppo.reward import load_reward_manager

from recipes.train import compose
from reward_managers import ConfigError, DAPORewardManager, Score, Scorer, Unavailable
from reward_managers.config.gdpo import gdpo_keys
from reward_managers.integrations.verl.managers.handoff import HANDOFF_KEY, MASK_COLUMN
from reward_managers.integrations.verl.trainers.agent_workers import INFO_KEY
from reward_managers.integrations.verl.trainers.ended_groups import TrainerGroupStage
from reward_managers.integrations.verl.trainers.gdpo import estimating_gdpo
from reward_managers.integrations.verl.trainers.padded_batches import PaddedStages
from tests.support.batches import make_batch, objects, run_rows
from tests.support.plain_gdpo import group_totals, whitened

LIMIT = 40
RLLA = find_spec("verl.utils.reward_score.rlla").origin


def numbers(sample):
    """A response is the numbers that it earns, then any filler."""
    if sample.response.startswith("down"):
        raise Unavailable("the grader is down")
    return [float(word) for word in sample.response.split() if word != "x"]


def part(position, **options):
    return {"type": lambda sample: numbers(sample)[position], "signature": "sample", **options}


def two_keys(sample):
    right, form = numbers(sample)[:2]
    return {"score": right + form, "accuracy_reward": right, "format_reward": form}


SUM = {"parts": {"right": part(0), "form": part(1, weight=0.5)}, "acc": "right"}
FUNCTION = {"type": two_keys, "signature": "sample"}
KEYS = ["accuracy_reward", "format_reward"]


def cut_off(text):
    return text + " x" * LIMIT


@pytest.fixture
def advantages(tokenizer):
    """Returns a function that gives the advantage of each response in these groups."""

    def run(verifier, *groups, keys=None, weights=None, manager_class=DAPORewardManager, algorithm=(), **options):
        options = {"verifiers": {"*": verifier}, "isolation": "thread", "max_failure_rate": 1, **options}
        gdpo = {"adv_estimator": "gdpo", "gdpo_reward_keys": keys, "gdpo_reward_weights": weights, **dict(algorithm)}
        settings = {"algorithm": gdpo, "actor_rollout_ref": {"rollout": {"response_length": LIMIT}}}
        config = OmegaConf.create(settings)
        rows = [[*tokenizer.encode(text), tokenizer.eos_token_id][:LIMIT] for group in groups for text in group]
        uids = [str(number) for number, group in enumerate(groups) for _ in group]
        sources = [f"source{uid}" for uid in uids]
        batch = make_batch(tokenizer, rows, uid=uids, sources=sources, **{MASK_COLUMN: ["[]"] * len(rows)})
        with manager_class(tokenizer, config=config, **options) as manager:
            data = finished(manager, batch, gdpo_keys(config))
        with estimating_gdpo(config, uses_queue=False):
            found = ray_trainer.compute_advantage(data, "gdpo", config=config.algorithm).batch["advantages"]
        run.lengths = list(map(len, rows))
        assert not (found * (1 - data.batch["response_mask"])).any()
        return found[:, 0].tolist()

    def equal_to(*groups):
        return pytest.approx(whitened([total for one in groups for total in group_totals(*one)], run.lengths), abs=1e-4)

    run.equal_to = equal_to
    return run


def finished(manager, batch, keys=None):
    """The batch as `RayPPOTrainer` has it before the advantage."""
    results = asyncio.run(run_rows(manager, batch))
    infos = [result["reward_extra_info"] for result in results]
    columns = {HANDOFF_KEY: objects([info.pop(HANDOFF_KEY, None) for info in infos]), INFO_KEY: objects(infos)}
    rewards = manager.assemble_rm_scores(batch, [result["reward_score"] for result in results])
    mask = batch.batch["attention_mask"][:, -rewards.shape[1] :]
    data = DataProto.from_dict({**batch.batch, "rm_scores": rewards, "response_mask": mask}, columns)
    PaddedStages(None, TrainerGroupStage(manager.scorer, None, {}, keys), None).finish(batch, data)
    data.batch["token_level_rewards"] = data.batch["rm_scores"]
    data.non_tensor_batch["uid"] = batch.non_tensor_batch["uid"]
    return data


MIXED = ["1 0", "0 1", "0 0", "1 1", "0 1"]
RIGHT, FORM = [1, 0, 0, 1, 0], [0, 1, 0, 1, 1]


@pytest.mark.parametrize(
    ("verifier", "settings", "weights"),
    [
        (SUM, {}, (1, 0.5)),
        (SUM | {"range": [-1, 1]}, {}, (1, 0.5)),
        (SUM, {"keys": ["right", "form"]}, (1, 0.5)),
        (SUM, {"keys": ["acc", "form"]}, (1, 0.5)),
        (SUM, {"keys": ["form"], "weights": [3]}, (1, 3)),
        (SUM, {"keys": ["right", "form"], "weights": [2, 0]}, (2, 0)),
        (FUNCTION, {}, (1, 1)),
        (FUNCTION, {"keys": KEYS, "weights": [1, -0.2]}, (1, -0.2)),
        (FUNCTION, {"keys": KEYS[:1]}, (1, 0)),
        ({"parts": {"mine": FUNCTION}}, {"keys": [f"mine/{key}" for key in KEYS]}, (1, 1)),
    ],
)
def test_each_part_is_normalised_by_itself_and_has_its_weight(advantages, verifier, settings, weights):
    found = advantages(verifier, MIXED, ["1 1", "0 1"], **settings)
    expected = zip(weights, (RIGHT, FORM), strict=True), zip(weights, ([1, 0], [1, 1]), strict=True)
    assert found == advantages.equal_to(*expected)


@pytest.mark.parametrize("settings", [{}, {"keys": ["spam"]}, *({"keys": ["spam"], "weights": [w]} for w in (2, -2))])
def test_a_penalty_stays_a_penalty(advantages, settings):
    found = advantages({"parts": {"right": part(0), "spam": part(1, weight=-2)}, "acc": "right"}, MIXED, **settings)
    assert found == advantages.equal_to([(1, RIGHT), (-2, FORM)])


def test_a_score_that_is_not_the_sum_of_its_keys_is_one_component(advantages):
    def product(sample):
        return two_keys(sample) | {"score": numbers(sample)[0] * numbers(sample)[1]}

    assert advantages(FUNCTION | {"type": product}, MIXED) == advantages.equal_to([(1, [0, 0, 0, 1, 0])])


def test_a_source_without_the_keys_trains_on_its_score(advantages):
    routes = {"source0": FUNCTION, "source1": part(0)}
    found = advantages(None, MIXED, ["0", "1"], keys=KEYS, verifiers=routes)
    assert found == advantages.equal_to([(1, RIGHT), (1, FORM)], [(1, [0, 1])])


def test_the_same_on_a_reward_worker_that_has_never_seen_the_keys(advantages):
    class WorkerForEachRollout(DAPORewardManager):
        def __init__(self, tokenizer, **options):
            super().__init__(tokenizer, **options)
            self.new_worker = partial(DAPORewardManager, tokenizer, **options)

        async def run_single(self, data):
            with self.new_worker() as worker:
                return await worker.run_single(data)

    def bare_if_short(sample):
        return two_keys(sample) if len(numbers(sample)) > 1 else numbers(sample)[0]

    verifier, groups = FUNCTION | {"type": bare_if_short}, (["-3 1", "-1 0", "-3"], ["0", "1"])
    found = advantages(verifier, *groups, keys=KEYS, manager_class=WorkerForEachRollout)
    assert found == advantages.equal_to([(1, [-3, -1, -3]), (1, [1, 0, 0])], [(1, [0, 1])])


def test_a_key_that_one_rollout_lacks_is_its_groups_lowest(advantages):
    found = advantages(
        FUNCTION | {"type": lambda sample: two_keys(sample) | {"score": 0}}, ["-3 0", "3 0", "nan 0"], keys=KEYS
    )
    assert found == advantages.equal_to([(1, [-3, 3, -3])])


@pytest.mark.parametrize("keys", [None, ["right"], ["right", "form"], ["acc"]])
def test_nothing_pays_behind_a_shut_gate(advantages, keys):
    gated = {"parts": {"right": part(0), "style": part(2), "form": part(1, gate=True)}, "acc": "right"}
    shut, wrong, styled, right, *all_right = advantages(
        gated, ["1 0 1", "0 1 0", "0 1 1", "1 1 1"], ["1 0 1", "1 1 1"], keys=keys
    )
    assert shut <= wrong + 1e-6 < styled < right
    assert all_right[0] < all_right[1]


@pytest.mark.parametrize(("verifier", "keys"), [(SUM, None), (SUM, ["right", "form"]), (FUNCTION, KEYS)])
def test_cutoff_score_takes_the_place_of_the_parts(advantages, verifier, keys):
    group = [cut_off("1 1"), cut_off("0 0"), "0 0", "1 1"]
    for score, order in [(-1, "cut < wrong"), (0.6, "wrong < cut < right"), (5, "right < cut")]:
        cut, other, wrong, right = advantages(verifier | {"cutoff_score": score}, group, keys=keys)
        assert cut == other and eval(order, {"cut": cut, "wrong": wrong, "right": right})


@pytest.mark.parametrize("keys", [None, KEYS, [*KEYS, "cutoff_reward"]])
def test_cutoff_penalty_is_a_component(advantages, keys):
    found = advantages(FUNCTION | {"cutoff_penalty": 0.25}, [cut_off("1 0"), *MIXED[1:]], keys=keys)
    assert found == advantages.equal_to([(1, RIGHT), (1, FORM), (0.25, [-1, 0, 0, 0, 0])])


def test_cosine_length_is_trained_on(advantages):
    short, long = advantages(SUM | {"cosine_length": {"max_len": LIMIT}}, ["1 1", "1 1 x x x"], keys=["right"])
    assert short > long


@pytest.mark.parametrize(
    ("keys", "weights", "weight"), [(None, None, 0.5), (KEYS, None, 0.5), (["overlong_reward"], [2], 2)]
)
def test_the_overlong_penalty_is_a_component(advantages, keys, weights, weight):
    penalty = {
        "max_resp_len": LIMIT,
        "overlong_buffer_cfg": {"enable": True, "len": 30, "penalty_factor": 0.5, "log": True},
    }
    group = [text + " x" * 5 * row for row, text in enumerate(MIXED)]
    found = advantages(FUNCTION, group, keys=keys, weights=weights, **penalty)
    over = [min(0, 10 - length) for length in advantages.lengths]
    assert found == advantages.equal_to([(1, RIGHT), (1, FORM), (weight, over)])


def test_turn_rewards_are_a_component(advantages):
    def with_turns(sample):
        return Score(numbers(sample)[0], turn_rewards=[numbers(sample)[1] / 100])

    assert advantages(FUNCTION | {"type": with_turns}, MIXED) == advantages.equal_to(
        [(1, RIGHT), (1, [f / 100 for f in FORM])]
    )


def test_the_group_reward_length_is_a_component(advantages):
    group = ["1 0.1", "1 0.7 x x", "1 0.1 x x x x"]
    found = advantages(SUM, group, ["1 0.1", "1 0.7"], group_reward={"type": "length", "weight": 0.3})
    assert found == advantages.equal_to([(0.5, [0.1, 0.7, 0.1]), (0.3, [0.5, 0, -0.5])], [(0.5, [0.1, 0.7])])


def test_a_group_reward_that_replaces_the_score_leaves_only_the_named_keys(advantages):
    def by_position(samples, verdicts):
        return [len(sample.response) for sample in samples]

    group = [text + " x" * row for row, text in enumerate(MIXED)]
    assert advantages(SUM, group, group_reward=by_position) == advantages.equal_to([(1, range(5))])
    found = advantages(SUM, group, keys=["form"], group_reward=by_position)
    assert found == advantages.equal_to([(1, range(5)), (0.5, FORM)])


def test_a_subclass_may_add_a_key_or_change_the_reward(advantages):
    class AddsKey(DAPORewardManager):
        async def run_single(self, data):
            result = await super().run_single(data)
            result["reward_extra_info"]["mine"] = -result["reward_score"]
            return result

    class Negates(DAPORewardManager):
        async def run_single(self, data):
            result = await super().run_single(data)
            return result | {"reward_score": -result["reward_score"]}

    assert advantages(part(0), MIXED, keys=["mine"], manager_class=AddsKey) == advantages.equal_to([(-1, RIGHT)])
    assert advantages(part(0), MIXED, manager_class=Negates) == advantages.equal_to([(-1, RIGHT)])


@pytest.mark.parametrize("settings", [{}, {"keys": KEYS}, {"keys": KEYS, "weights": [1, 0.1]}])
def test_a_failure_is_the_lowest_in_every_component(advantages, settings):
    found = advantages(FUNCTION, ["-3 1", "3 0", "fail", "3 1"], **settings)
    right, form = settings.get("weights", (1, 1))
    assert found == advantages.equal_to([(right, [-3, 3, -3, 3]), (form, [1, 0, 0, 1])])


def test_a_failure_is_the_highest_in_a_penalty_and_behind_rollouts_that_are_all_right(advantages):
    spam = {"parts": {"right": part(0), "spam": part(1, weight=-0.1)}, "acc": "right"}
    failed, spammed, clean = advantages(spam, ["fail", "1 1", "1 0"])
    assert failed < spammed < clean
    assert advantages(SUM, ["fail", "fail"], ["1 1", "1 1"]) == [0] * 4


def test_an_outage_that_cannot_be_left_out_moves_no_baseline(advantages):
    found = advantages(SUM, [*MIXED, "down"])
    assert found == pytest.approx(whitened([*group_totals((1, RIGHT), (0.5, FORM)), 0], advantages.lengths), abs=1e-4)


def test_without_the_division_the_components_add_up_to_the_reward(advantages):
    found = advantages(SUM, MIXED, algorithm={"norm_adv_by_std_in_grpo": False})
    assert found == advantages.equal_to([(1, [right + form / 2 for right, form in zip(RIGHT, FORM, strict=True)])])


def test_an_agent_loops_own_reward_and_keys_are_trained_on():
    config = OmegaConf.create({"algorithm": {"adv_estimator": "gdpo", "gdpo_reward_keys": ["right", "form"]}})
    tensors = {"token_level_rewards": torch.zeros(5, 1), "response_mask": torch.ones(5, 1)}
    data = DataProto.from_dict(tensors, {"uid": ["a"] * 5, "right": RIGHT, "form": FORM})
    with estimating_gdpo(config, uses_queue=False):
        found = ray_trainer.compute_advantage(data, "gdpo", config=config.algorithm).batch["advantages"]
    assert found.flatten().tolist() == pytest.approx(whitened(group_totals((1, RIGHT), (1, FORM)), [1] * 5), abs=1e-4)


def test_a_batch_call_gives_a_failure_the_worst_of_each_key_for_verls_own_estimator(tokenizer):
    gdpo = {"adv_estimator": "gdpo", "gdpo_reward_keys": KEYS, "gdpo_reward_weights": [1, -1]}
    options = {"verifiers": {"*": FUNCTION}, "isolation": "thread", "config": OmegaConf.create({"algorithm": gdpo})}
    with DAPORewardManager(tokenizer, **options) as manager:
        batch = make_batch(tokenizer, ["-3 1", "3 0", "fail", "-9 9"], uid=list("aaab"))
        info = manager(batch, return_dict=True)["reward_extra_info"]
    assert (info["accuracy_reward"], info["format_reward"]) == ([-3, 3, -3, -9], [1, 0, 1, 9])


def test_a_key_that_nothing_reports_stops_the_run(advantages):
    with pytest.raises(ConfigError, match=r"names 'acuracy_reward'.*Did you mean 'accuracy_reward'"):
        advantages(FUNCTION, MIXED, keys=["acuracy_reward"])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("algorithm.use_kl_in_reward=true", "use_kl_loss=true"),
        ("+algorithm.gdpo_reward_keys=acc", "must be a list"),
        ("+algorithm.gdpo_reward_keys=[acc,acc]", "different names"),
        ("+algorithm.gdpo_reward_weights=[1,2]", "one number for each"),
    ],
)
def test_settings_that_cannot_work_end_the_program_before_any_model_loads(override, message):
    from reward_managers.config.start_checks import CheckAtStart

    with pytest.raises(SystemExit, match=message):
        CheckAtStart().on_job_start(compose("grpo", ["algorithm.adv_estimator=gdpo", override]))


def tool_call(city):
    return f"<tool_call>\n{json.dumps({'name': 'weather', 'parameters': {'city': city}})}\n</tool_call>"


@pytest.mark.parametrize("group", ["naive", "dapo", "prime", "gdpo"])
def test_verls_example_gets_verls_own_advantages(tokenizer, group):
    script = [
        "algorithm.adv_estimator=gdpo",
        f"+algorithm.gdpo_reward_keys={json.dumps(KEYS)}",
        f"reward.custom_reward_function.path={RLLA}",
        "reward.reward_manager.name=gdpo",
        "trainer.experiment_name=qwen3_8b",
        "reward.reward_kwargs.isolation=thread",
    ]
    config = compose("grpo", [*script, f"reward_manager={group}"])
    think = "<think>Hm</think>\n"
    texts = [think + tool_call("Oslo"), think + tool_call("Rome"), tool_call("Oslo"), think + "No.", "No."]
    columns = {"uid": ["a"] * 5, "extra_info": [{} for _ in texts], MASK_COLUMN: ["[]"] * 5}
    batch = make_batch(tokenizer, texts, truths=[think + tool_call("Oslo")] * 5, **columns)
    with load_reward_manager(config, tokenizer) as manager:
        assert type(manager).__name__.lower().startswith(group.replace("gdpo", "naive"))
        data = finished(manager, batch)
    assert data.non_tensor_batch["accuracy_reward"].tolist() == [3, 1, 3, -3, -3]
    assert data.non_tensor_batch["format_reward"].tolist() == [1, 1, 0, 0, 0]
    stock = ray_trainer.compute_advantage(data, "gdpo", config=config.algorithm).batch["advantages"].clone()
    with estimating_gdpo(config, uses_queue=False):
        ours = ray_trainer.compute_advantage(data, "gdpo", config=config.algorithm).batch["advantages"]
    torch.testing.assert_close(ours, stock)


def test_rlla_works_with_another_estimator(tokenizer):
    config = compose("grpo", [f"reward.custom_reward_function.path={RLLA}", "trainer.experiment_name=qwen"])
    with load_reward_manager(config, tokenizer) as manager:
        assert manager(make_batch(tokenizer, [tool_call("Oslo")], truths=[tool_call("Oslo")])).sum() == 3


@pytest.mark.parametrize("overrides", [["reward_manager=gdpo"], ["reward.reward_manager.name=gdpo"]])
def test_the_commands_take_the_examples_manager(overrides):
    with Scorer.from_config(*overrides) as scorer:
        assert scorer.penalty is None


def test_the_last_sequence_of_a_rollout_counts_once_and_for_all(monkeypatch):
    import transfer_queue
    from verl.trainer.ppo.v1 import trainer_base

    keys, rewards = ["a_0_10", "a_1_0", "a_0_9", "a_2_0"], [[1.0], [0], [5], [0]]
    monkeypatch.setattr(transfer_queue, "kv_batch_get", lambda *_: {"extra_fields": [{}] * 4})
    tensors = {"token_level_rewards": torch.tensor(rewards), "response_mask": torch.ones(4, 1)}
    with estimating_gdpo(OmegaConf.create({"algorithm": {"adv_estimator": "gdpo"}}), uses_queue=True):
        data = DataProto.from_dict(tensors, {"uid": ["a"] * 4})
        found = trainer_base.compute_advantage_for_multi_trajectories(data, batch_keys=keys).batch["advantages"]
    first, second, third = group_totals((1, [1, 0, 0]))
    assert found.flatten().tolist() == pytest.approx(whitened([first, second, first, third], [1] * 4), abs=1e-4)
