"""Runs the examples in docs/integrations.md."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs/integrations.md").read_text()
CONFIGURED, INJECTED, ANY_ENGINE, VLLM = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.trl
@pytest.mark.parametrize("example", [CONFIGURED, INJECTED], ids=["configured", "injected"])
def test_trl(example, tmp_path):
    from recipes import toy_task, trl_rollout_rewards, trl_toy

    names = {
        "GRPOTrainer": trl_toy.GRPOTrainer,
        "model": toy_task.build_model(),
        "tokenizer": toy_task.build_tokenizer(),
        "dataset": trl_toy.dataset(),
        "args": trl_toy.config(str(tmp_path), max_steps=1, logging_steps=1),
        "my_rollout_func": trl_rollout_rewards.play,
    }
    exec(example, names)
    assert 0 < names["trainer"].state.log_history[0]["reward"] < 1


def test_any_engine(tokenizer):
    exec(ANY_ENGINE, {"tokenizer": tokenizer})  # it asserts its rewards


@pytest.mark.vllm
def test_vllm(cluster, tokenizer, tmp_path):
    import ray

    from reward_managers.integrations.vllm import Request

    def engine():
        from tests.support.generation_vllm import ScriptedLLM

        return ScriptedLLM(tokenizer, [(tokenizer.encode(rf"\boxed{{{n}}}"), "stop") for n in range(8)])

    file = tmp_path / "reward.yaml"
    file.write_text("reward: {reward_kwargs: {verifiers: math}}")
    example = VLLM.replace("num_gpus=1", "num_gpus=0").replace("AsyncEngineArgs(model=model_name)", "engine")
    names = {"ray": ray, "engine": engine, "requests": [Request([5], "sums", "2")]}
    exec(example.replace("reward.yaml", str(file)), names)
    assert names["group"].reward_scores == [0, 0, 1, 0, 0, 0, 0, 0]
