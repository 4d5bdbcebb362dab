"""TRL's real `GRPOTrainer` on the CPU. These run against both the oldest supported TRL and the newest."""

import json
import math
import os
import statistics
import subprocess
import sys
from collections import Counter
from importlib import import_module
from importlib.metadata import version
from itertools import cycle

import pytest

from reward_managers import ConfigError, InputError, read_ledger
from reward_managers.integrations.trl import ConfiguredReward, RolloutRewards
from tests.support.same_verdicts import TURN_OPTIONS, thinking_tokenizer

pytestmark = [pytest.mark.slow, pytest.mark.extended, pytest.mark.trl]

THREAD = "reward.reward_kwargs.isolation=thread"


@pytest.fixture
def runs(monkeypatch):
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    import torch

    from tests.support import trl_runs

    # More threads only contend, on a model this small.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield trl_runs
    torch.set_num_threads(threads)


def injecting(runs, folder, settings=None, **options):
    rollout = runs.Counting()
    rewards = RolloutRewards(rollout, **options)
    trainer = runs.build(folder, settings, rollout_func=rewards.rollout_func, reward_funcs=rewards.reward_func)
    return rollout, rewards, trainer


@pytest.mark.parametrize(
    ("settings", "n_rollouts"),
    [({}, 2), ({"num_iterations": 2, "max_steps": 4}, 2), ({"gradient_accumulation_steps": 2}, 2)],
)
def test_exactly_the_injected_values_train_and_evaluate(runs, tmp_path, settings, n_rollouts):
    rollout, _, trainer = injecting(runs, tmp_path, settings)
    assert runs.train(trainer)
    assert len(rollout.given) == n_rollouts
    assert runs.logged(trainer, "rewards/injected/mean") == [statistics.fmean(given) for given in rollout.given]
    assert runs.logged(trainer, "rewards/injected/std") == pytest.approx([*map(statistics.stdev, rollout.given)])
    trainer.evaluate()
    assert runs.logged(trainer, "eval_reward") == [statistics.fmean(rollout.given[-1])]
    assert trainer.rewarded == rollout.given


def test_a_runtime_that_strips_the_extra_keys(runs, tmp_path, ledger):
    settings = {"eval_strategy": "steps", "eval_steps": 1, "num_generations_eval": 2}
    rollout, rewards, trainer = injecting(runs, tmp_path, settings, ledger=ledger)
    trainer.rollout_func = lambda *arguments: {
        key: value for key, value in rewards.rollout_func(*arguments).items() if key != "reward"
    }
    trainer.reward_funcs = [lambda prompts, completions, **_: rewards.reward_func(prompts, completions)]
    assert runs.train(trainer)
    assert trainer.rewarded == rollout.given
    assert len(runs.logged(trainer, "rewards/injected/mean")) == 2
    rewards.close()
    rows = list(read_ledger(ledger).rollouts())
    counts = {(1, "train"): 8, (1, "val"): 6, (2, "train"): 8, (2, "val"): 6}
    assert Counter((row["step"], row["split"]) for row in rows) == counts
    assert [row["reward"] for row in rows] == [value for given in rollout.given for value in given]
    assert set(Counter(row["group_id"] for row in rows if row["split"] == "val").values()) == {2}


def test_a_runtime_that_never_calls_the_rollout(runs, tmp_path):
    _, _, trainer = injecting(runs, tmp_path)
    trainer.rollout_func = None
    with pytest.raises(InputError, match="never called"):
        trainer.train()

    rollout, _, trainer = injecting(runs, tmp_path, fallback=lambda completions, **_: [*range(len(completions))])
    trainer.rollout_func = None
    assert runs.train(trainer)
    assert (trainer.rewarded, rollout.given) == ([[*range(8)]] * 2, [])


@pytest.mark.parametrize("chat", [False, True])
def test_a_configured_reward_trains_logs_and_records(runs, tmp_path, ledger, chat):
    seen = []

    def boxed(data_source, solution_str, ground_truth, extra_info):
        seen.append(solution_str)
        return {"score": solution_str.count("boxed") / 2, "chars": len(solution_str)}

    overrides = [THREAD, f"reward.reward_kwargs.ledger={ledger}", "reward.reward_kwargs.ledger_text_chars=200"]
    with ConfiguredReward(overrides, compute_score=boxed, name="boxes") as reward:
        settings = {"max_completion_length": 4, "num_iterations": 2}
        trainer = runs.build(tmp_path, settings, reward_funcs=[reward], train_dataset=runs.trl_toy.dataset(chat))
        assert runs.train(trainer)
        trainer.evaluate()

    assert sorted(trainer.rewarded[0]) == sorted(text.count("boxed") / 2 for text in seen[:8])
    assert runs.logged(trainer, "rewards/boxes/chars/mean") == [statistics.fmean(map(len, seen[:8]))]
    assert runs.logged(trainer, "eval_rewards/boxes/chars/mean") == pytest.approx(
        [statistics.fmean(map(len, seen[8:]))]
    )
    rows = list(read_ledger(ledger).rollouts())
    assert Counter((row["step"], row["split"]) for row in rows) == {(1, "train"): 8, (2, "val"): 12}
    assert {(row["traces"][0]["prompt_tokens"], row["prompt"][-1]) for row in rows} == {(4, "=")}
    assert any(row["truncated"] for row in rows)


@pytest.mark.parametrize("alone", [True, False])
def test_failed_rows_leave_the_baseline_where_trl_can_do_that(runs, tmp_path, caplog, alone):
    results = iter([1, 0, -1, math.nan] * 2)
    overrides = [THREAD, "reward.reward_kwargs.concurrency=1", "reward.reward_kwargs.failure_score=-2"]
    with ConfiguredReward(overrides, compute_score=lambda *_: next(results), exclude_failed=True) as reward:
        functions = [reward] if alone else [reward, lambda completions, **_: [0] * len(completions)]
        trainer = runs.build(tmp_path, {"max_steps": 1, "scale_rewards": "none"}, reward_funcs=functions)
        assert runs.train(trainer)
    able = alone and version("trl") != "1.2.0"
    assert list(trainer._logs["advantages"]) == ([1, 0, -1, 0] if able else [1.5, 0.5, -0.5, -1.5]) * 2
    assert ("No row is left out" in caplog.text) != able


def rewarding(*worths, **options):
    given = cycle(worths)

    async def number_or_outage(sample):
        if (worth := next(given)) == "down":
            raise ConnectionRefusedError
        return float(worth)

    return ConfiguredReward(compute_score=number_or_outage, signature="sample", concurrency=1, **options)


def test_by_default_a_failure_is_a_wrong_answer_and_an_outage_has_no_advantage(runs, tmp_path):
    with rewarding(2, -1, "fail", "down") as reward:
        trainer = runs.build(tmp_path, {"max_steps": 1, "scale_rewards": "none"}, reward_funcs=[reward])
        assert runs.train(trainer)
    assert list(trainer._logs["advantages"]) == [2, -1, -1, 0] * 2


@pytest.mark.parametrize(
    ("name", "settings", "worths", "rewards"),
    [
        ("SDPO", {"num_generations": 4, "max_completion_length": 2}, [-2, -5, "fail", "down"], [-2, -5, -5, -4]),
        # Its first completions for all prompts come before the second ones.
        ("OnlineDPO", {"max_new_tokens": 2}, [-1, -2, -3, -4, "down", "fail", 1, 1], [-1, -2, -3, -4, -1, -2, 1, 1]),
    ],
)
def test_a_trainer_that_sums_none_as_zero_is_given_numbers(runs, tmp_path, name, settings, worths, rewards):
    module = import_module(f"trl.experimental.{'sdpo' if name == 'SDPO' else 'online_dpo'}")
    plain = {
        "use_cpu": True,
        "bf16": False,
        "gradient_checkpointing": False,
        "report_to": "none",
        "save_strategy": "no",
    }
    args = getattr(module, f"{name}Config")(
        str(tmp_path), max_steps=1, per_device_train_batch_size=4, **plain | settings
    )
    tokenizer, given = runs.trl_toy.toy_task.build_tokenizer(), []
    with rewarding(*worths, tokenizer=tokenizer) as reward:

        def watched(**arguments):
            given.extend(reward(**arguments))
            return given

        runs.trl_toy.toy_task.build_model().save_pretrained(tmp_path / "model")
        models = {"model": str(tmp_path / "model")}
        models |= {"ref_model": runs.trl_toy.toy_task.build_model()} if name == "OnlineDPO" else {}
        data = {"train_dataset": runs.trl_toy.dataset(), "processing_class": tokenizer}
        getattr(module, f"{name}Trainer")(**models, reward_funcs=[watched], args=args, **data).train()
    assert given == rewards


def test_rows_that_are_cut_off_leave_the_baseline_and_a_lone_survivor_has_no_advantage(runs, tmp_path):
    def rollout(prompts, trainer):
        eos = trainer.processing_class.eos_token_id
        ids = [[5, 5 if cut_off else eos] for cut_off in (0, 0, 0, 1, 0, 1, 1, 1)]
        return runs.play(prompts, trainer) | {"completion_ids": ids, "logprobs": None, "worth": [1, 0, -1, 9] * 2}

    function = {"compute_score": lambda sample: sample.extra_info["worth"], "signature": "sample"}
    with ConfiguredReward([THREAD], exclude_truncated=True, **function) as reward:
        settings = {"max_steps": 1, "max_completion_length": 2}
        trainer = runs.build(tmp_path, settings, reward_funcs=reward, rollout_func=rollout)
        if version("trl") == "1.2.0":
            with pytest.raises(ConfigError, match=r"exclude_truncated cannot work here.*mask_truncated_completions"):
                trainer.train()
            return
        assert runs.train(trainer)
        assert list(trainer._logs["advantages"]) == pytest.approx([1, 0, -1, 0, 0, 0, 0, 0], abs=1e-3)
        assert trainer.evaluate(trainer.eval_dataset.select(range(2)))["eval_reward"] == 9 / 4


def test_a_rollout_that_reasons_and_uses_trls_tools_passes_a_format_gate(runs, tmp_path):
    from datasets import Dataset
    from trl.chat_template_utils import qwen3_chat_template

    def add(a: int, b: int) -> str:
        """Add two numbers.

        Args:
            a: The first.
            b: The second.
        """
        return rf"\boxed{{{a + b}}}"

    tokenizer = thinking_tokenizer(tmp_path)
    tokenizer.chat_template = qwen3_chat_template
    asks = '<think>\nAdd.\n</think>\n\n<tool_call>\n{"name": "add", "arguments": {"a": 3, "b": 4}}\n</tool_call>'
    endings = [r"\boxed{7}", "I give up.", r"\boxed{8}"]
    turns = iter([[asks] * 3, [f"<think>\nSo.\n</think>\n\n{ending}" for ending in endings]])
    row = {"prompt": [{"role": "user", "content": "3 + 4?"}], "data_source": "gated", "ground_truth": "7"}
    settings = {"per_device_train_batch_size": 3, "num_generations": 3, "max_completion_length": 200}
    with ConfiguredReward(verifiers=TURN_OPTIONS["verifiers"]) as reward:
        args, data = runs.trl_toy.config(str(tmp_path), **settings), Dataset.from_list([row])
        trainer = runs.trl_toy.GRPOTrainer(runs.tiny_model(tokenizer), reward, args, data, None, tokenizer, tools=[add])
        n_more = 1 if version("trl") == "1.2.0" else 2
        trainer._generate_single_turn = lambda *_, **__: (
            [tokenizer.encode(text + tokenizer.eos_token) for text in next(turns)],
            *[None] * n_more,
        )
        trainer._generate_and_score_completions([row] * 3)
    assert trainer._metrics["train"]["tools/call_frequency"] == [1]
    assert list(trainer._logs["rewards"]["reward"]) == [1, 0, 0]


def test_two_processes(tmp_path, pytestconfig):
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.support.trl_runs", tmp_path],
            env={**os.environ, **shared, "RANK": rank, "LOCAL_RANK": rank},
            cwd=pytestconfig.rootpath,
        )
        for rank in "01"
    ]
    try:
        assert [rank.wait(400) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in "01")

    assert first["configured moved"] and first["injected moved"] and first["weights"] == second["weights"]
    assert first["component"] == second["component"] == [0.5, 0.5]
    assert first["grouped"] == second["grouped"] == [[1, 0, 3, 2, 5, 4]]
    assert first["floored"] == second["floored"] == [[-1, -1, -3, -3, -5, -5]]
    assert (sorted(first["groups rewarded"]), second["groups rewarded"]) == ([[0, 1], [2, 3]], [[4, 5]])
    grouped = {(row["score"], row["reward"]) for row in read_ledger(tmp_path / "ledger.db").rollouts("grouped")}
    assert grouped == set(enumerate([1, 0, 3, 2, 5, 4]))
    expected = [mine + theirs for mine, theirs in zip(first["given"], second["given"], strict=True)]
    expected[1][2] = 7
    assert first["rewarded"] == second["rewarded"] == expected
    assert first["mean"][0] == statistics.fmean(expected[0])

    for run, n_groups in (("configured", 2), ("injected", 5)):
        rows = list(read_ledger(tmp_path / "ledger.db").rollouts(run))
        assert list(Counter(row["group_id"] for row in rows).values()) == [4] * n_groups
        assert {row["attempt"] for row in rows} == {0}
    assert Counter(row["status"] for row in rows) == {"ok": 19, "invalid": 1}


@pytest.mark.parametrize("recipe", ["trl_grpo", "trl_rollout_rewards"])
def test_the_recipes_learn(runs, recipe):
    from recipes import trl_grpo, trl_rollout_rewards

    trainer = trl_grpo.main([]) if recipe == "trl_grpo" else trl_rollout_rewards.main()
    rewards = runs.logged(trainer, "reward")
    assert rewards[-1] > max(0.6, rewards[0] + 0.2)
