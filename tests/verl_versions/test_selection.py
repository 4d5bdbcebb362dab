"""The word outside the checkout, and what it does for trainers other than `main_ppo`."""

import json
import os
import subprocess
import sys

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from reward_managers import ConfigError, NaiveRewardManager
from reward_managers.config.verl_keys import options_from_verl
from tests.support.batches import make_batch
from tests.verl_versions import runs

# How verl's DAPO recipe builds its manager: by the registry, with arguments of its own and without `reward_kwargs`.
DAPO_RECIPE = """
import sys
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf
from transformers import AutoTokenizer
from verl.workers.reward_manager import get_reward_manager_cls

def build(config):
    return get_reward_manager_cls(config.reward_model.reward_manager)(
        tokenizer=AutoTokenizer.from_pretrained(sys.argv[1]), num_examine=0, compute_score=None,
        reward_fn_key="data_source", max_resp_len=64, overlong_buffer_cfg=config.reward_model.overlong_buffer,
    )

def configure(*overrides):
    buffer = "+reward_model.overlong_buffer={enable:true,len:16,penalty_factor:0.5,log:false}"
    with initialize_config_module("verl.trainer.config", version_base=None):
        return compose("ppo_trainer", ["+reward_manager=dapo", buffer, *overrides])

options = "+reward_model.reward_kwargs={failure_score:-3,team:search}"
manager = build(configure("reward_model.reward_manager=dapo", options))
print(type(manager).__name__, manager.scorer.penalty(64), manager.scorer.options.failure_score)
OmegaConf.save(configure(), "word.yaml")
OmegaConf.save(configure("reward_model.reward_manager=dapo"), "word_and_name.yaml")
build(configure("reward_model.enable=true"))
"""
FROM_YAML = """
from omegaconf import OmegaConf
from verl.trainer.ppo.reward import load_reward_manager
for file in ("word.yaml", "word_and_name.yaml"):
    config = OmegaConf.load(file)
    try:
        load_reward_manager(config, None, 0, **config.reward_model.reward_kwargs)
    except (TypeError, ValueError) as error:
        print(error)
"""


def run(version, *words, cwd):
    command = [sys.executable, *map(str, words)]
    environment = runs.environment(version)
    # Without the checkout on the path, only the installation can show Hydra the plugin.
    environment["PYTHONPATH"] = environment["PYTHONPATH"].partition(os.pathsep)[2]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.slow
def test_main_ppo_from_another_folder(tmp_path):
    done = run(runs.VERSIONS[-1], "-m", "verl.trainer.main_ppo", "+reward_manager=dapo", "--cfg", "job", cwd=tmp_path)
    assert "path: pkg://reward_managers.integrations.verl.dapo" in done.stdout, done.stderr


@pytest.mark.slow
@pytest.mark.extended
def test_main_ppo_sync_stops_before_ray_starts(tmp_path):
    done = run("0.8.0", "-m", "verl.trainer.main_ppo_sync", "+reward_manager=dapo", "--cfg", "job", cwd=tmp_path)
    assert done.returncode == 1
    assert "Run verl.trainer.main_ppo" in done.stderr


@pytest.mark.slow
@pytest.mark.extended
def test_options_that_verl_would_erase_stop_the_run_before_ray_starts(tmp_path):
    mixed = ["+reward.reward_kwargs.ledger=run.db", "+reward_model.reward_kwargs.max_resp_len=32"]
    # Should the check miss, verl stops at this argument and still starts no cluster.
    no_ray = "+ray_kwargs.ray_init.no_such_argument=1"
    done = run("0.8.0", "-m", "verl.trainer.main_ppo", "+reward_manager=dapo", *mixed, no_ray, cwd=tmp_path)
    assert done.returncode == 1
    assert "would lose ledger. Give every option under reward.reward_kwargs" in done.stderr


@pytest.mark.slow
@pytest.mark.extended
def test_the_fully_async_rollouter_of_0_8_gets_steps_and_groups_and_fails_when_generation_does(tmp_path):
    done = run("0.8.0", "-c", (runs.HERE / "rollouter.py").read_text(), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    healthy, broken = json.loads(done.stdout.splitlines()[-1])
    assert [counts and counts[0] for counts in healthy.pop("counts")] == [3, 4, None]
    assert healthy == {"steps": [3, 3, 4, 4], "groups": 4, "succeeded": True}
    assert not broken["succeeded"]


@pytest.mark.slow
@pytest.mark.extended
def test_a_trainer_that_asks_the_registry_itself_and_configs_saved_as_yaml(model, tmp_path):
    done = run("0.5.0", "-c", DAPO_RECIPE, model, cwd=tmp_path)
    assert done.stdout.endswith("DAPORewardManager -0.5 -3.0\n"), done.stderr
    assert "reward_model.reward_kwargs.team is not an option" in done.stderr
    assert "does not work with reward_model.enable=true" in done.stderr

    unknown_name, unknown_argument = run("0.5.0", "-c", FROM_YAML, cwd=tmp_path).stdout.splitlines()
    assert unknown_name == "Unknown reward manager: reward_managers.dapo"
    assert unknown_argument.endswith("unexpected keyword argument 'reward_managers'")


def test_a_fork_under_another_name_is_known_by_its_configs(tmp_path):
    trainer = tmp_path / "my_fork/trainer"
    for name in ("ppo/ray_trainer.py", "config/ppo_trainer.yaml"):
        (trainer / name).parent.mkdir(parents=True)
        (trainer / name).touch()
    with initialize_config_dir(str(trainer / "config"), version_base=None):
        assert compose("ppo_trainer") == {}
        with pytest.raises(ConfigError, match=r"my_fork is verl of an unknown version.*Older versions and forks"):
            compose("ppo_trainer", ["+reward_manager=dapo"])


def test_the_wrapper_for_a_function_that_reads_the_prompt(tokenizer):
    def fork_score(solution_str, ground_truth):
        return {"score": 1, "text": solution_str}

    names = {"fork_score": fork_score, "tokenizer": tokenizer, "NaiveRewardManager": NaiveRewardManager}
    exec(runs.manual_block(1), names)
    batch = make_batch(tokenizer, ["It is 4.<|im_end|>"])
    with names["manager"] as manager:
        info = manager(batch, return_dict=True)["reward_extra_info"]
    assert info["text"] == ["QuestionIt is 4.<|im_end|>"]


def test_old_and_new_keys_that_differ():
    config = {"reward": {"reward_kwargs": {"run": "a"}}, "reward_model": {"reward_kwargs": {"run": "b"}}}
    with pytest.raises(ConfigError, match=r"reward_model.reward_kwargs.run and reward.reward_kwargs.run differ"):
        options_from_verl(OmegaConf.create(config), {})


def test_old_keys_that_this_verl_ignores_warn(caplog):
    config = {
        "reward": {"reward_model": {"enable": False}},
        "reward_model": {"reward_kwargs": {"run": "b"}},
        "custom_reward_function": {"path": "mine.py"},
    }
    assert options_from_verl(OmegaConf.create(config), {}).run is None
    assert "Use reward.reward_kwargs." in caplog.text
    assert "Use reward.custom_reward_function.path." in caplog.text
