"""Exclusion under each loss and each estimator that verl registers, against the same rows without the excluded."""

import math
from functools import cache, partial
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from verl import DataProto
from verl.trainer.distillation.losses import DISTILLATION_LOSS_REGISTRY, distillation_ppo_loss
from verl.trainer.ppo import core_algos, ray_trainer
from verl.utils import tensordict_utils
from verl.utils.metric import Metric
from verl.workers.config import ActorConfig, DistillationLossConfig, PolicyLossConfig
from verl.workers.engine import BaseEngine
from verl.workers.engine.utils import postprocess_batch_func
from verl.workers.utils.losses import ppo_loss, value_loss
from verl.workers.utils.padding import left_right_2_no_padding, no_padding_2_padding

from reward_managers.config import Options
from reward_managers.integrations.verl.trainers.exclusion import Exclusion, plan_update
from reward_managers.integrations.verl.trainers.losses import wrap_engines
from reward_managers.integrations.verl.trainers.padded_batches import PaddedStages

pytestmark = pytest.mark.slow

AGGREGATIONS = ["token-mean", "token-sum", "seq-mean-token-sum", "seq-mean-token-sum-norm", "seq-mean-token-mean"]
PROMPT, WIDTH, VOCABULARY = 2, 9, 6
LENGTHS = [3, 1, 4, 9, 5, 2, 6, 3]
OUT = [True, True, False, True, False, False, True, True]
MICRO_BATCHES = [[0, 1], [2, 3], [4, 5], [6, 7]]
"""Of excluded rows only, mixed with the longest row excluded, of survivors only, and of excluded rows again."""


@pytest.fixture(autouse=True)
def joined_engines(monkeypatch):
    monkeypatch.setattr(BaseEngine, "train_batch", BaseEngine.train_batch)
    wrap_engines()


def nested(rows):
    return torch.nested.as_nested_tensor(list(rows), layout=torch.jagged)


@cache
def micro_batch(*rows, padded):
    """These rows as verl's v1 trainers send them to a worker, or with `padded` as the legacy trainer does."""
    noise = torch.randn(6, len(LENGTHS), WIDTH, generator=torch.Generator().manual_seed(0))
    attended = torch.arange(WIDTH) < torch.tensor(LENGTHS)[:, None]
    mask = attended & ~torch.tensor(OUT)[:, None] & (torch.arange(WIDTH) != 2)  # one token is a tool's
    ids = torch.arange(len(LENGTHS) * (PROMPT + WIDTH)).view(len(LENGTHS), -1)
    responses = {
        "responses": ids[:, PROMPT:],
        "response_mask": mask.long(),
        "old_log_probs": noise[0] / 10 - 1.8,
        "ref_log_prob": noise[1] / 10 - 1.8,
        "advantages": noise[2] * mask,
        "returns": noise[3] * mask,
        "values": noise[4],
    }
    if padded:
        attention = torch.cat([torch.ones(len(LENGTHS), PROMPT), attended], 1).long()
        whole = {"prompts": ids[:, :PROMPT], "input_ids": ids, "position_ids": ids, "attention_mask": attention}
        tensors = {name: tensor[list(rows)] for name, tensor in (responses | whole).items()}
        return left_right_2_no_padding(tensordict_utils.get_tensordict(tensors))
    tensors = {name: nested(tensor[row, : LENGTHS[row]] for row in rows) for name, tensor in responses.items()}
    tensors["prompts"] = nested(ids[row, :PROMPT] for row in rows)
    tensors["input_ids"] = nested(ids[row, : PROMPT + LENGTHS[row]] for row in rows)
    return tensordict_utils.get_tensordict(tensors | {"loss_mask": tensors["response_mask"]})


class Engine(BaseEngine):
    """verl's training step, around a model that is a table of logits with a line for each token."""

    def __init__(self, micro_batches, padded=False, top_k=0):
        seeded = torch.Generator().manual_seed(1)
        self.logits, self.teacher = torch.randn(2, len(LENGTHS) * (PROMPT + WIDTH), VOCABULARY, generator=seeded) / 4
        self.logits = self.logits.clone().requires_grad_()
        self.micro_batches, self.padded, self.top_k = micro_batches, padded, top_k

    def optimizer_zero_grad(self):
        pass

    def optimizer_step(self):
        return 0.0

    def is_mp_src_rank_with_outputs(self):
        return False

    def forward_backward_batch(self, data, loss_function, forward_only):
        outputs = []
        for rows in self.micro_batches:
            batch = micro_batch(*rows, padded=self.padded).copy()
            sizes = {"dp_size": 1, "batch_num_tokens": 9, "global_batch_size": data["global_batch_size"]}
            tensordict_utils.assign_non_tensor(batch, **sizes)
            loss, metrics = loss_function(model_output=self.forward(batch, loss_function), data=batch, dp_group=None)
            loss.backward()
            outputs.append({"loss": loss.item(), "metrics": metrics})
        return postprocess_batch_func(outputs, None, data)

    def forward(self, batch, loss_function):
        ids = batch["input_ids"]
        by_row = partial(torch.nested.nested_tensor_from_jagged, offsets=ids.offsets())
        logits = self.logits[ids.values()]
        teacher = self.teacher[ids.values()].log_softmax(-1).topk(self.top_k or 1)
        batch["teacher_logprobs"], batch["teacher_ids"] = by_row(teacher.values), by_row(teacher.indices)
        log_probs = logits.log_softmax(-1)
        output = {"log_probs": log_probs[:, 0], "entropy": -(log_probs.exp() * log_probs).sum(-1)}
        if self.top_k:
            output |= {name: row[0] for name, row in loss_function(student_logits=logits[None], data=batch).items()}
        return {name: by_row(values) for name, values in (output | {"values": logits[:, 1]}).items()}

    def train(self, loss, **settings):
        """Returns the metrics of the micro-batches."""
        data = tensordict_utils.get_tensordict({"rows": torch.zeros(1)}, settings)
        return self.train_batch(data, loss_function=loss)["metrics"]


def assert_trains_as_on_the_survivors(loss, **kind):
    survivors = [kept for rows in MICRO_BATCHES if (kept := [row for row in rows if not OUT[row]])]
    ours, alone = Engine(MICRO_BATCHES, **kind), Engine(survivors, **kind)
    metrics = ours.train(loss, **plan_update(OUT, len(OUT), 1, False).settings)
    expected = alone.train(loss, global_batch_size=OUT.count(False))
    assert alone.logits.grad.abs().max() > 1e-4
    assert torch.allclose(ours.logits.grad, alone.logits.grad, atol=1e-7)
    assert metrics.keys() == expected.keys()
    for name, metric in metrics.items():
        if not isinstance(metric, Metric):
            assert metric == pytest.approx(expected[name])
        else:
            assert len(metric.values) == len(MICRO_BATCHES)  # or verl could not join the ranks' figures
            assert math.isfinite(metric.aggregate())
            assert metric.aggregation.value == "mean" or metric.aggregate() == pytest.approx(expected[name].aggregate())


def actor(loss="vanilla", aggregation="token-mean", **correction):
    settings = PolicyLossConfig(loss_mode=loss, dro_beta=0.1, rollout_correction=correction)
    terms = {"entropy_coeff": 0.1, "use_kl_loss": True, "kl_loss_coef": 0.1, "loss_agg_mode": aggregation}
    return ActorConfig(strategy="fsdp", rollout_n=2, use_dynamic_bsz=True, policy_loss=settings, **terms)


def test_these_are_all_of_verls_aggregations():
    constants = core_algos.agg_loss.__code__.co_consts
    names = {name for constant in constants for name in (constant if isinstance(constant, tuple) else [constant])}
    assert {name for name in names if str(name).startswith(("token-", "seq-"))} == set(AGGREGATIONS)


@pytest.mark.parametrize("loss", core_algos.POLICY_LOSS_REGISTRY)
def test_each_policy_loss(loss):
    for aggregation, padded in [*product(AGGREGATIONS, [False]), ("token-mean", True)]:
        assert_trains_as_on_the_survivors(partial(ppo_loss, config=actor(loss, aggregation)), padded=padded)


@pytest.mark.parametrize("level", ["token", "sequence"])
def test_bypass_mode_with_importance_weights_and_rejection(level):
    correction = {"loss_type": "reinforce", "rollout_is": level, "rollout_is_batch_normalize": True}
    config = actor("bypass_mode", **correction, rollout_rs="token_k1", rollout_rs_threshold="0.8_1.2")
    assert_trains_as_on_the_survivors(partial(ppo_loss, config=config))


@pytest.mark.parametrize("name", DISTILLATION_LOSS_REGISTRY)
def test_each_distillation_loss(name):
    for as_reward, with_task in product([True] if name == "k1" else [True, False], [True, False]):
        settings = DistillationLossConfig(name, topk=3, use_policy_gradient=as_reward, use_task_rewards=with_task)
        loss = partial(distillation_ppo_loss, actor(), SimpleNamespace(distillation_loss=settings))
        assert_trains_as_on_the_survivors(loss, top_k=3 * settings.loss_settings.use_topk, padded=with_task)


@pytest.mark.parametrize(("aggregation", "padded"), list(product(AGGREGATIONS, [False, True])))
def test_the_value_loss(aggregation, padded):
    config = SimpleNamespace(cliprange_value=5.0, loss_agg_mode=aggregation, loss_scale_factor=None)
    assert_trains_as_on_the_survivors(partial(value_loss, config=config), padded=padded)


def ignores_the_mask(model_output, data, dp_group):
    return no_padding_2_padding(model_output["log_probs"], data).square().mean(), {}


def test_a_users_loss_that_ignores_the_mask():
    assert_trains_as_on_the_survivors(ignores_the_mask)


def test_a_rank_without_a_survivor_still_calls_the_loss_and_has_a_gradient_of_zero():
    calls = []

    def not_finite(model_output, data, dp_group):
        calls.append(int(data["response_mask"].values().sum()))
        return model_output["log_probs"].values().sum() / 0, {}

    engine = Engine([[0, 1], [6, 7]])
    engine.train(not_finite, **plan_update(OUT, len(OUT), 1, False).settings)
    assert calls == [2, 2]
    assert not engine.logits.grad.any()


def test_an_update_without_an_excluded_row_is_verls_own():
    with pytest.raises(ValueError, match="at least one valid token"):
        Engine([[0, 1]]).train(partial(ppo_loss, config=actor("bypass_mode")), global_batch_size=2)


def rollouts(rows, estimator):
    """Group a has three survivors, b one, c none and d two."""
    noise = torch.rand(5, 12, 4, generator=torch.Generator().manual_seed(2))
    mask = (torch.arange(4) < torch.tensor([4, 2, 3] * 4)[:, None]).long()
    tensors = {
        "response_mask": mask,
        "prompts": torch.ones(12, 1),
        "attention_mask": torch.cat([torch.ones(12, 1).long(), mask], 1),
        "token_level_scores": noise[0] * mask,
        "token_level_rewards": noise[0] * mask,
        "values": noise[1],
        "old_log_probs": -noise[2] - 1,
        "sum_pi_squared": noise[3],
        **({"reward_baselines": noise[4, :, 0]} if estimator == "remax" else {}),
    }
    columns = {"uid": np.array(list("aaaabbbccddd"), dtype=object), "part": noise[4, :, 1].numpy()}
    columns["excluded"] = np.array([0, 1, 0, 0, 1, 0, 1, 1, 1, 0, 0, 1], dtype=bool)
    return DataProto.from_dict(tensors, columns).select_idxs(rows)


def with_exclusion(estimator, **settings):
    algorithm = {"adv_estimator": estimator, "gamma": 1.0, "gdpo_reward_keys": ["part"]}
    models = {"rollout": {"n": 4}, "actor": {"ppo_mini_batch_size": 3, "shuffle": False}}
    config = OmegaConf.create({"algorithm": algorithm, "actor_rollout_ref": models, **settings})
    trainer = object.__new__(ray_trainer.RayPPOTrainer)
    trainer.use_critic = False
    trainer.actor_rollout_wg = SimpleNamespace(update_actor=None, _query_dispatch_info=lambda role: [0])
    with PaddedStages(trainer, None, Exclusion(config, Options(exclude_failed=True))).joined():
        batch = rollouts(list(range(12)), estimator)
        return ray_trainer.compute_advantage(batch, estimator, config=config.algorithm), config


@pytest.mark.parametrize("estimator", core_algos.ADV_ESTIMATOR_REGISTRY)
def test_each_advantage_estimator(estimator):
    ours, config = with_exclusion(estimator)
    kept = [0, 2, 3, 5, 9, 10] if estimator in ("gae", "reinforce_plus_plus", "remax") else [0, 2, 3, 9, 10]
    alone = ray_trainer.compute_advantage(rollouts(kept, estimator), estimator, config=config.algorithm).batch
    assert alone["advantages"].abs().max() > 0.01
    for name in ("advantages", "returns", "response_mask"):
        assert torch.allclose(ours.batch[name][kept], alone[name].to(ours.batch[name].dtype))
        assert not ours.batch[name][[row for row in range(12) if row not in kept]].any()


def test_distillation_without_rewards_keeps_a_lone_survivor():
    ours, _ = with_exclusion("grpo", distillation={"enabled": True, "distillation_loss": {"use_task_rewards": False}})
    assert ours.batch["response_mask"].any(-1).nonzero().flatten().tolist() == [0, 2, 3, 5, 9, 10]
