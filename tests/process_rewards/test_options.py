"""PRIME's options and recipe, and the combinations that are refused before a model loads."""

import re

import pytest
from omegaconf import OmegaConf

from recipes import prepare_data, train
from recipes.tensor_demo import make_batch, word_tokenizer
from reward_managers import ConfigError, DAPORewardManager, NaiveRewardManager, PrimeRewardManager
from reward_managers.config import Options
from reward_managers.config.process_reward import ProcessRewardOptions
from reward_managers.config.process_reward_checks import check_process_reward
from reward_managers.config.start_checks import CheckAtStart
from reward_managers.config.verl_keys import options_from_verl

OPTIONS = "reward.reward_kwargs.process_reward"
NO_LEDGER = "reward.reward_kwargs.ledger=null"


@pytest.fixture(scope="module")
def recipe():
    return train.compose("prime", [NO_LEDGER])


def changed(config, *settings):
    config = config.copy()
    OmegaConf.set_struct(config, False)
    config.merge_with_dotlist(list(settings))
    return config


def check(config):
    check_process_reward(config, options_from_verl(config, {}))


def test_the_defaults_are_the_published_ones():
    options = Options().process_reward
    assert (options.enable, options.beta, options.optim.lr, options.optim.clip_grad) == (False, 0.05, 1e-6, 10)
    assert (options.update, options.process_coef, options.outcome_coef) == ("before", 5, 5)
    assert (options.normalize, options.accuracy_range) == (True, (0.2, 0.8))


def test_the_recipe_lists_every_option(recipe):
    listed = OmegaConf.to_container(recipe.reward.reward_kwargs.process_reward)
    assert listed == ProcessRewardOptions(enable=True).model_dump(mode="json")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"beta": 0}, "beta"),
        ({"betta": 1}, "Did you mean 'beta'"),
        ({"update": "never"}, "before"),
        ({"optim": {"lr": float("nan")}}, "lr"),
        ({"accuracy_range": [0.8, 0.2]}, "lower bound first"),
        ({"accuracy_range": [20, 80]}, "accuracy_range"),
        ({"process_coef": 0, "outcome_coef": 0}, "both 0"),
        (True, "process_reward"),
    ],
)
def test_a_bad_option_is_named(given, message):
    with pytest.raises(ConfigError, match=message):
        Options.parse({"process_reward": given})


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("reward.reward_manager.name=dapo", "Set reward_manager=prime"),
        ("actor_rollout_ref.rollout.n=1", "rollout.n to 2 or more"),
        ("trainer.use_v1=false", "legacy trainer"),
        ("trainer.v1.trainer_mode=separate_async", "Use sync or colocate_async"),
        ("algorithm.adv_estimator=grpo", "Set algorithm.adv_estimator=rloo"),
        ("algorithm.gamma=0.9", "does not discount"),
        ("critic.enable=true", "no critic"),
        ("actor_rollout_ref.actor.strategy=megatron", "Use fsdp or fsdp2"),
        ("reward.reward_model.enable=true", "no rollout has an `acc`"),
        ("reward={reward_model: {enable: true}, custom_reward_function: {path: mine.py}}", "enable_resource_pool=true"),
        ("reward.reward_kwargs.group_reward=majority_vote", "Remove the vote"),
        ("reward.reward_kwargs.group_reward=length", "outcome=reward"),
        ("algorithm.use_kl_in_reward=true", "outcome=reward"),
    ],
)
def test_a_run_that_cannot_work_is_refused_only_with_the_option_on(recipe, setting, message):
    with pytest.raises(ConfigError, match=message):
        check(changed(recipe, setting))
    with pytest.raises(SystemExit, match=message):
        CheckAtStart().on_job_start(changed(recipe, setting))
    check(changed(recipe, setting, f"{OPTIONS}.enable=false"))


@pytest.mark.parametrize(
    "settings",
    [
        ["trainer.v1.trainer_mode=colocate_async"],
        ["reward.reward_manager.name=MyPrime", "reward.reward_manager.module.path=mine.py"],
        ["algorithm.use_kl_in_reward=true", "reward.reward_kwargs.group_reward=length", f"{OPTIONS}.outcome=reward"],
    ],
)
def test_a_run_that_can_work_is_accepted(recipe, settings):
    check(changed(recipe, *settings))


def test_the_recipe_command_refuses_before_it_writes_a_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        train.main(["prime", "profile=cpu", "reward_manager=naive", "actor_rollout_ref.rollout.n=1"])
    assert re.search("reward_manager=prime.*rollout.n", capsys.readouterr().err, re.DOTALL)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("manager", [NaiveRewardManager, DAPORewardManager])
def test_another_manager_refuses_the_option(manager):
    with pytest.raises(ConfigError, match=f"{manager.__name__} cannot apply.*reward_manager=prime"):
        manager(word_tokenizer(), process_reward={"enable": True})


@pytest.mark.parametrize("enable", [False, True])
def test_a_call_on_a_batch_scores_outcomes_and_says_once_that_it_adds_nothing(enable, caplog):
    tokenizer = word_tokenizer()
    batch = make_batch(tokenizer)
    with PrimeRewardManager(tokenizer, verifiers="builtin", process_reward={"enable": enable}) as manager:
        assert manager(batch).sum(1).tolist() == manager.verify(batch) == batch.batch["acc"].tolist() == [1, 0, 0, 1]
    assert caplog.text.count("outcome rewards alone") == enable


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["gpu", "cpu"])
def test_verl_accepts_the_recipe_and_loads_our_manager(profile):
    from verl.trainer.ppo.reward import load_reward_manager
    from verl.trainer.ppo.utils import need_critic, need_reference_policy
    from verl.utils.config import validate_config

    config = train.compose("prime", [f"profile={profile}", NO_LEDGER])
    check(config)
    assert not need_critic(config) and not need_reference_policy(config)
    validate_config(config, use_reference_policy=False, use_critic=False)
    with load_reward_manager(config, word_tokenizer()) as manager:
        assert type(manager) is PrimeRewardManager
        assert manager.scorer.options.process_reward.enable


def test_the_gpu_profile_has_the_papers_settings(recipe):
    policy, data = recipe.actor_rollout_ref, recipe.data
    assert (policy.model.path, policy.actor.optim.lr, policy.rollout.n) == ("PRIME-RL/Eurus-2-7B-SFT", 5e-7, 4)
    assert (data.train_batch_size, data.max_prompt_length, data.max_response_length) == (256, 1024, 3072)


@pytest.mark.slow
def test_the_papers_data_is_saved_as_it_is_published(tmp_path, monkeypatch):
    import datasets

    def rows(split):
        return [prepare_data.verl_row("numina_olympiads", split, "7", 0)]

    monkeypatch.setattr(datasets, "load_dataset", lambda path, name, split: datasets.Dataset.from_list(rows(split)))
    prepare_data.main(["eurus", "--out", str(tmp_path / "eurus")])
    assert prepare_data.pyarrow.parquet.read_table(tmp_path / "eurus/val.parquet").to_pylist() == rows("validation")
