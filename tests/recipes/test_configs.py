import inspect
import re
import shlex
from itertools import product

import pytest
from omegaconf import OmegaConf

from recipes import train
from reward_managers import Sample, Scorer
from reward_managers.config import Options
from reward_managers.config.verl_keys import options_from_verl
from tests.support.verl_runs import ROOT

pytestmark = pytest.mark.slow

MANAGERS = {"naive": "NaiveRewardManager", "dapo": "DAPORewardManager", "prime": "PrimeRewardManager"}
STRICT = "reward.reward_kwargs.exclude_failed=true"
NO_LEDGER = "reward.reward_kwargs.ledger=null"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("recipe", "profile", "manager"),
    [
        *product(["grpo", "ppo", "dapo"], ["gpu", "cpu"], MANAGERS),
        ("gdpo", "cpu", "naive"),
        ("ttrl", "cpu", "naive"),
        ("tools", "cpu", "naive"),
        ("rubric", "cpu", "naive"),
    ],
)
def test_verl_accepts_each_recipe_and_loads_our_manager(recipe, profile, manager, toy):
    from verl.trainer.ppo.reward import load_reward_manager
    from verl.trainer.ppo.utils import need_critic, need_reference_policy
    from verl.utils.config import validate_config

    # Validating a critic reads the files of its model.
    local = [f"critic.model.path={toy}/model", "+critic.model.override_config.attn_implementation=sdpa"]
    overrides = [f"profile={profile}", f"reward_manager={manager}", NO_LEDGER, *local[: 1 + (profile == "gpu")]]
    config = train.compose(recipe, overrides)
    validate_config(config, use_reference_policy=need_reference_policy(config), use_critic=need_critic(config))
    assert (need_critic(config), need_reference_policy(config)) == (recipe == "ppo", recipe == "grpo")
    assert config.actor_rollout_ref.rollout.name == {"gpu": "vllm", "cpu": "cpu"}[profile]
    assert config.actor_rollout_ref.actor.strategy == "fsdp"

    from recipes.toy_task import build_tokenizer

    with load_reward_manager(config, build_tokenizer()) as loaded:
        assert type(loaded).__name__ == MANAGERS[manager]
        # verl's own function gives this 0, so the built-in verifier ran.
        verdict, _ = loaded.scorer.score([Sample("openai/gsm8k", r"\boxed{7}", "7", n_tokens=1, group_id=0)] * 2)
        assert verdict.score == verdict.reward == 1


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    from recipes import toy_task

    folder = tmp_path_factory.mktemp("toy")
    toy_task.write(folder)
    return folder


@pytest.mark.parametrize(
    ("overrides", "budget"), [([], 3072), (["profile=cpu"], 1024), (["critic.ppo_max_token_len_per_gpu=99"], 99)]
)
def test_the_critics_token_budget_is_under_the_key_that_the_trainer_reads(overrides, budget):
    from verl.trainer.ppo.v1 import trainer_base

    (key,) = re.findall(r"engine\.max_token_len_per_gpu = critic_cfg\.(\w+)", inspect.getsource(trainer_base))
    assert train.compose("ppo", overrides).critic[key] == budget


def test_dapo_has_the_published_settings():
    config = train.compose("dapo", [NO_LEDGER])
    actor, groups = config.actor_rollout_ref.actor, config.algorithm.filter_groups
    assert (actor.clip_ratio_low, actor.clip_ratio_high, actor.loss_agg_mode) == (0.2, 0.28, "token-mean")
    assert (groups.enable, groups.metric) == (True, "acc")
    with Scorer.from_config(config) as scorer:
        answers = [Sample("math_dapo", "Answer: 7", "7", n_tokens=tokens) for tokens in (16384, 18432, 20480)]
        assert [verdict.reward for verdict in scorer.score(answers)] == [1, 0.5, 0]


def test_an_option_needs_no_plus_and_may_have_one():
    given = ["reward.reward_kwargs.concurrency=3", "+reward.reward_kwargs.failure_score=-2"]
    options = options_from_verl(train.compose("grpo", given), {})
    assert (options.concurrency, options.failure_score) == (3, -2)
    assert (options.ledger, options.run, options.verifiers) == (None, "grpo-gsm8k", None)


def test_the_recipes_list_every_plain_option():
    listed = OmegaConf.load(train.CONFIG_DIR / "common.yaml").reward.reward_kwargs
    assert set(Options.model_fields) - set(listed) == {"overlong_buffer_cfg", "extra_keys", "process_reward", "ledger"}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["dapo", "reward.reward_kwargs.ledger=localhost:8765"], "http://localhost:8765"),
        (["grpo", "profile=tpu"], "tpu"),
        (["grpo", "+reward.reward_kwargs.leger=x.db"], "Did you mean 'ledger'"),
        (["grpo", "trainer.n_nodes=2"], "n_nodes"),
        (["grpo", "reward_manager=prime", "reward.reward_manager.name=dapo"], "prime"),
        (["ttrl", "algorithm.adv_estimator=remax"], "group_reward cannot work with remax.*group_reward=null"),
        (["grpo", STRICT, "reward.reward_model.enable=true"], "exclude_failed cannot work with a reward model"),
        (["ppo", STRICT, "algorithm.use_pf_ppo=true"], "exclude_failed cannot work with algorithm.use_pf_ppo"),
        (
            ["grpo", STRICT, "+trainer.use_legacy_worker_impl=auto"],
            "cannot work with verl's old workers",
        ),
        (["grpo", STRICT, "actor_rollout_ref.actor.policy_loss.loss_mode=bypass_mode"], "train.parquet"),
        (["ppo", "algorithm.use_pf_ppo=true", "reward.reward_model.enable=true"], "train.parquet"),
        (["grpo"], "train.parquet.*python -m recipes.prepare_data"),
    ],
)
def test_a_run_that_cannot_work_is_refused_before_anything_starts(args, message, capsys, monkeypatch):
    monkeypatch.setattr(train, "main_ppo_command", lambda *_: pytest.fail("verl was started"))
    with pytest.raises(SystemExit) as exit_:
        train.main(args)
    assert exit_.value.code == 2
    assert re.search(message, capsys.readouterr().err, re.DOTALL)


def test_the_commands_in_the_docs_compose():
    text = (ROOT / "recipes/README.md").read_text().replace("\\\n", " ")
    commands = re.findall(r"^python -m recipes\.train (.*)", text, re.MULTILINE)
    assert len(commands) >= 4
    for command in commands:
        recipe, *overrides = shlex.split(command, comments=True)
        assert options_from_verl(train.compose(recipe, overrides), {}).ledger != ""
