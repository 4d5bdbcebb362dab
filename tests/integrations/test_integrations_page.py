"""Runs the examples in docs/guides/other-trainers.md. Those for vLLM and ms-swift run beside their own tests."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs/guides/other-trainers.md").read_text()
CONFIGURED, INJECTED, *_, ANY_ENGINE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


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
