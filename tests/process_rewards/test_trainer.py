"""PRIME in verl's real trainer: three steps of the recipe, then the third again on stock `main_ppo`.

Both run on two sharded workers, with a bf16 policy and rejection sampling. The expected numbers come from one unsharded
float32 model in this process.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from omegaconf import OmegaConf
from torch.nn.utils import parameters_to_vector
from verl.utils.checkpoint.checkpoint_manager import BaseCheckpointManager

from recipes.running_sum_task import WORDS, problems, prompt_ids
from reward_managers.integrations.verl.prime.stage import ProcessRewards
from tests.support import prime_script
from tests.support.plain_prime import plain_advantages, plain_kept
from tests.support.prime_script import GROUP_SIZE, GROUPS_A_STEP
from tests.support.shards import load_whole
from tests.support.verl_runs import ROOT, STOCK_MAIN_PPO, Run, read_lines

pytestmark = [pytest.mark.slow, pytest.mark.extended]

OPTIONS = "reward.reward_kwargs.process_reward"
BETA = 0.05
SCRIPTED = [
    "actor_rollout_ref.rollout.agent.agent_loop_config_path=agents.yaml",
    "actor_rollout_ref.rollout.agent.default_agent_loop=scripted",
    "trainer.n_gpus_per_node=2",
    "actor_rollout_ref.actor.fsdp_config.model_dtype=bf16",
    "algorithm.rollout_correction.rollout_rs=token_k2",
    "algorithm.rollout_correction.rollout_rs_threshold=190",
    f"actor_rollout_ref.actor.ppo_mini_batch_size={GROUPS_A_STEP}",
    f"data.train_batch_size={GROUPS_A_STEP}",
    "data.shuffle=false",
    "data.custom_cls.path=pkg://tests.support.prime_spy",
    "data.custom_cls.name=Dataset",
    f"reward.custom_reward_function.path={prime_script.__file__}",
    "reward.custom_reward_function.name=plus_or_minus_one",
    "trainer.logger=[console,file]",
    "trainer.total_training_steps=3",
    "trainer.save_freq=1",
    "trainer.val_before_train=false",
    "trainer.test_freq=-1",
]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prime")
    (folder / "agents.yaml").write_text("- {name: scripted, _target_: tests.support.prime_spy.Scripted}")
    recipe = ["-m", "recipes.train", "prime", "profile=cpu"]
    # The log-ratio does not depend on the temperature.
    own = ["actor_rollout_ref.rollout.temperature=0.7", "reward.reward_kwargs.exclude_failed=true"]
    run = Run(folder, [*recipe, *SCRIPTED, *own])
    assert run.status == 0, run.output
    return run


@pytest.fixture(scope="module")
def resumed(first):
    overrides = [
        "+profile=cpu",
        "+reward_manager=prime",
        f"+{OPTIONS}.enable=true",
        "+reward.reward_kwargs.exclude_failed=true",
        "algorithm.adv_estimator=rloo",
        "actor_rollout_ref.model.path=outputs/running_sum/model",
        f"actor_rollout_ref.rollout.n={GROUP_SIZE}",
        # This gives verl a reference of its own.
        "actor_rollout_ref.actor.use_kl_loss=true",
        "data.train_files=outputs/running_sum/train.parquet",
        "data.val_files=outputs/running_sum/val.parquet",
        "data.max_response_length=8",
        "trainer.experiment_name=resumed",
        # Not the recipe's settings, but too close to them to change step 3.
        f"+{OPTIONS}.optim={{lr:6.0001e-4,weight_decay:1e-9}}",
        "trainer.default_local_dir=outputs/checkpoints/resumed",
        "trainer.resume_mode=resume_path",
        "trainer.resume_from_path=outputs/checkpoints/prime-cpu/global_step_2",
    ]
    run = Run(first.folder, ["-c", STOCK_MAIN_PPO, *overrides, *SCRIPTED])
    assert run.status == 0, run.output
    return run


def saved(run, step, part, name="prime-cpu"):
    folder = run.folder / f"outputs/checkpoints/{name}/global_step_{step}/process_reward"
    return load_whole(folder, part)


def model_after(run, step):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(run.folder / "outputs/running_sum/model")
    if step:
        model.load_state_dict(saved(run, step, "model"))
    return model


def rollouts_of(run, step, trained_steps):
    """A step's rollouts that did not fail, with log-ratios from the model as it was after `trained_steps`."""
    model, reference, training = model_after(run, trained_steps), model_after(run, 0), problems()[0]
    rollouts = []
    for index in range((step - 1) * GROUPS_A_STEP, step * GROUPS_A_STEP):
        for session in range(GROUP_SIZE):
            script, prompt = prime_script.rollout(training[index], index, session), prompt_ids(training[index])
            ids = torch.tensor([prompt + script["ids"]])
            ratios = model(ids).logits[0].log_softmax(-1) - reference(ids).logits[0].log_softmax(-1).detach()
            own = [ratios[len(prompt) + at - 1, token] for at, token in enumerate(script["ids"]) if script["mask"][at]]
            script.update(key=(index, session), group=index, outcome=script["label"], score=BETA * sum(own))
            if script["status"] == "ok":
                rollouts.append({**script, "log_ratios": [ratio.item() for ratio in own]})
    return model, rollouts


def loss_of(rollouts):
    chances = [torch.sigmoid(each["score"] if each["label"] else -each["score"]) for each in rollouts]
    return -sum(map(torch.log, chances)) / len(rollouts)


def trained_on(run, step, name="prime-cpu"):
    """The advantages of the tokens that were in the policy's loss, by rollout."""
    found = defaultdict(list)
    for (index, session, _), advantages, mask in json.loads((run.folder / f"{name}-{step}.json").read_text()):
        found[index, session] += [value for value, on in zip(advantages, mask, strict=True) if on]
    return {key: values for key, values in found.items() if values}


@pytest.mark.parametrize("step", [1, 2, 3])
def test_a_steps_advantages_equal_the_plain_formulas(first, step):
    kept = plain_kept(rollouts_of(first, step, trained_steps=step)[1])
    # A rejected token counts in every formula, and leaves only the policy's loss.
    expected = {
        each["key"]: accepted
        for each, values in zip(kept, plain_advantages(kept), strict=True)
        if (accepted := [value for at, value in enumerate(values) if at not in each["rejected"]])
    }
    assert (len(kept), len(expected)) == (11, 10)
    assert trained_on(first, step) == {key: pytest.approx(values, abs=1e-3) for key, values in expected.items()}
    # The process term is large enough for this test to see.
    assert plain_advantages(kept, process_coef=0)[0] != pytest.approx(plain_advantages(kept)[0], abs=0.05)


@pytest.mark.parametrize("step", [1, 2])
def test_the_reward_model_descends_the_plain_loss_and_the_metrics_say_so(first, step):
    model, rollouts = rollouts_of(first, step, trained_steps=step - 1)
    loss_of(plain_kept(rollouts)).backward()
    norm = torch.cat([weights.grad.flatten() for weights in model.parameters()]).norm()
    metrics = first.steps[step]
    assert metrics["prime/grad_norm"] == pytest.approx(norm.item(), rel=1e-3)
    assert metrics["prime/loss"] == pytest.approx(loss_of(rollouts).item(), abs=1e-5)
    assert metrics["prime/kept_share"] == pytest.approx(11 / 15)
    assert min(metrics[f"prime/{name}"] for name in ("process_term", "outcome_term", "seconds")) > 0
    assert loss_of(plain_kept(rollouts_of(first, step, trained_steps=step)[1])) < loss_of(plain_kept(rollouts))


@pytest.mark.parametrize("step", [1, 2, 3])
def test_the_reward_models_shards_are_float32_and_move_as_one_model_does(first, step):
    model, rollouts = rollouts_of(first, step, trained_steps=step - 1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=6e-4, weight_decay=0)
    if step > 1:
        optimizer.load_state_dict(saved(first, step - 1, "optim"))
    before = parameters_to_vector(model.parameters())
    loss_of(plain_kept(rollouts)).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 10)
    optimizer.step()
    after, expected = (parameters_to_vector(each.parameters()) for each in (model_after(first, step), model))
    assert {weights.dtype for weights in saved(first, step, "model").values()} == {torch.float32}
    assert (after - expected).norm() < 1e-2 * (after - before).norm()
    # Adam's first moment holds the gradient itself.
    torch.testing.assert_close(saved(first, step, "optim")["state"], optimizer.state_dict()["state"])


def test_the_ranking_accuracy_is_measured_before_the_model_has_seen_the_labels(first):
    rollouts = rollouts_of(first, 3, trained_steps=2)[1]
    pairs = [(a, b) for a in rollouts for b in rollouts if a["group"] == b["group"] and a["label"] > b["label"]]
    expected = mean(bool(right["score"] > wrong["score"]) for right, wrong in pairs)
    assert first.steps[3]["prime/ranking_accuracy"] == pytest.approx(expected)
    assert first.steps[1]["prime/ranking_accuracy"] == 0.5


def test_a_resumed_run_repeats_the_step_that_followed_its_checkpoint(first, resumed):
    assert list(resumed.steps) == [3]
    expected = trained_on(first, 3)
    assert trained_on(first, 3, "resumed") == {key: pytest.approx(values, abs=1e-3) for key, values in expected.items()}
    for name in ("prime/loss", "prime/ranking_accuracy", "prime/grad_norm"):
        assert resumed.steps[3][name] == pytest.approx(first.steps[3][name], rel=1e-4)
    torch.testing.assert_close(saved(first, 3, "model", "resumed"), saved(first, 3, "model"))
    torch.testing.assert_close(saved(first, 3, "optim", "resumed")["state"], saved(first, 3, "optim")["state"])


def test_a_resumed_run_takes_the_optimisers_settings_from_its_own_config(first, resumed):
    (before,), (after,) = (saved(first, 3, "optim", name)["param_groups"] for name in ("prime-cpu", "resumed"))
    assert (before["lr"], before["weight_decay"]) == (6e-4, 0)
    assert (after["lr"], after["weight_decay"]) == (6.0001e-4, 1e-9)


def test_with_one_checkpoint_to_keep_a_save_leaves_the_latest_complete_one(tmp_path):
    folders = BaseCheckpointManager.__new__(BaseCheckpointManager)
    folders.previous_saved_paths = []

    def save_checkpoint(folder, hdfs_folder, step, max_ckpt_to_keep):
        folders.ensure_checkpoint_capacity(max_ckpt_to_keep)
        Path(folder).mkdir(parents=True)
        folders.register_checkpoint(folder, max_ckpt_to_keep)

    stage = ProcessRewards.__new__(ProcessRewards)
    stage._model = SimpleNamespace(workers=SimpleNamespace(save_checkpoint=save_checkpoint, workers=[]))
    settings = {"default_local_dir": str(tmp_path), "default_hdfs_dir": None, "max_actor_ckpt_to_keep": 1}
    for step in (1, 2, 3):
        stage._trainer = SimpleNamespace(config=OmegaConf.create({"trainer": settings}), global_steps=step)
        with patch("ray.get"):
            stage.save()
    assert sorted(folder.parent.name for folder in tmp_path.glob("*/*")) == ["global_step_2", "global_step_3"]


def test_verls_reference_serves_where_there_is_one(first, resumed):
    assert "reference: a frozen copy of outputs/running_sum/model" in first.output
    assert "reference: verl's own" in resumed.output
    assert first.survivors == resumed.survivors == []


def test_the_manual_shows_a_rollouts_tokens_beside_their_rewards(first):
    dumped = read_lines(first.folder / "outputs/token_rewards/3.jsonl")
    by_tokens = {tuple(WORDS[token] for token in each["ids"]): each for each in rollouts_of(first, 3, 3)[1]}
    assert len({record["uid"] for record in dumped}) == 1
    for record in dumped:
        rewards = [reward for reward, on in zip(record["token_rewards"], record["mask"], strict=True) if on]
        assert record["label"] == by_tokens[tuple(record["tokens"])]["label"]
        assert rewards[-1] == 0
        assert len(rewards) == 1 or any(rewards)

    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/guides/prime.md").read_text(), re.DOTALL)[1]
    command = [sys.executable, "-c", code.replace("20.jsonl", "3.jsonl")]
    lines = subprocess.run(command, cwd=first.folder, capture_output=True, text=True, check=True).stdout.splitlines()
    wrong = min(dumped, key=lambda record: record["label"])
    shown = [
        [f"{reward:+.2f}", repr(token)] for token, reward in zip(wrong["tokens"], wrong["token_rewards"], strict=True)
    ]
    assert [line.split() for line in lines[1:]] == shown
