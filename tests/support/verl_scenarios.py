"""The runs of verl's real `main_ppo` that the tests share.

A model's samples depend on the order in which requests reach it, so no seed repeats them. Exact numbers therefore come
from scripted rollouts. Where a model samples, a test checks what holds for any sample, or a mean over hundreds.
"""

import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from functools import partial

from reward_managers import read_ledger
from tests.support import verl_defaults, verl_faults, verl_gdpo, verl_script
from tests.support.model_server import ModelServer, prefers_longer
from tests.support.same_verdicts import GROUP_SIZE, LIMIT, TURN_OPTIONS, group_options
from tests.support.verl_runs import OTHER_MAIN, ROOT, STOCK_MAIN_PPO, Run

SMALL = ["data.train_batch_size=4", "actor_rollout_ref.actor.ppo_mini_batch_size=4", "trainer.logger=[console,file]"]
ROLLOUTS_A_STEP = 4 * 8
EIGHT = "actor_rollout_ref.rollout.n=8"
_WRITING, _WRITTEN = threading.Lock(), {}


def recipe(name, *overrides):
    return ["-m", "recipes.train", name, "profile=cpu", *SMALL, *overrides]


def function(name):
    return [f"reward.custom_reward_function.path={verl_faults.__file__}", f"reward.custom_reward_function.name={name}"]


def run_demo(folder):
    return Run(folder, ["-m", "recipes.demo"], metrics="outputs/demo/metrics.jsonl")


def run_hack(folder):
    return Run(folder, ["-m", "recipes.hack"], metrics="outputs/demo/metrics.jsonl")


def run_ttrl_twice(folder):
    """Ctrl-C after step 3, and a second start from the checkpoint of step 2."""
    # The right answer wins three votes in four, so it takes dozens of groups for a lost one to be certain.
    validation = f"data.val_files=[{','.join(['outputs/toy_ttrl/val.parquet'] * 6)}]"
    overrides = ["reward_manager=prime", EIGHT, validation, "trainer.save_freq=2", "trainer.total_training_steps=100"]
    first = Run(
        folder,
        recipe("ttrl", *overrides, "reward.reward_kwargs.ledger_text_chars=100"),
        on_step=lambda run, step: step == 3 and run.press_ctrl_c(),
    )
    first.rollouts = list(read_ledger(first.ledger).rollouts())
    resume = ["trainer.resume_mode=resume_path", "trainer.resume_from_path=outputs/checkpoints/ttrl-cpu/global_step_2"]
    return first, Run(folder, recipe("ttrl", EIGHT, "trainer.total_training_steps=3", *resume))


def run_tools(folder):
    # Few rollouts of a random policy call the tool and then answer right, so the test needs hundreds.
    overrides = ["trainer.total_training_steps=2", "actor_rollout_ref.rollout.n=48"]
    return Run(folder, recipe("tools", *overrides, "reward.reward_kwargs.ledger_text_chars=500"))


def run_rubric(folder):
    overrides = ["data.train_batch_size=12", "trainer.total_training_steps=10", "trainer.test_freq=10"]
    return Run(folder, recipe("rubric", *overrides))


def run_faulty(folder):
    write_task("recipes.toy_task", folder / "outputs/toy")
    (folder / "agents.yaml").write_text("- {name: faulty, _target_: tests.support.verl_agents.FaultyLoop}")
    overrides = [
        "+profile=cpu",
        "+reward_manager=dapo",
        "+reward.reward_kwargs.compute_score_timeout=5",
        "+reward.reward_kwargs.concurrency=6",
        *function("faulty_score"),
        *SMALL[:2],
        "trainer.logger=[console,file,tensorboard]",
        "trainer.total_training_steps=2",
        "trainer.test_freq=2",
        "trainer.val_before_train=false",
        "data.shuffle=false",
        "algorithm.adv_estimator=grpo",
        "algorithm.filter_groups.enable=true",
        "algorithm.filter_groups.metric=acc",
        "actor_rollout_ref.rollout.n=8",
        "actor_rollout_ref.rollout.val_kwargs.n=8",
        "actor_rollout_ref.rollout.agent.agent_loop_config_path=agents.yaml",
        "actor_rollout_ref.rollout.agent.default_agent_loop=faulty",
        "+actor_rollout_ref.rollout.agent.agent_loop_manager_class=tests.support.verl_agents.UsersManager",
    ]
    return Run(folder, ["-c", STOCK_MAIN_PPO, *overrides])


def run_async_dapo(folder):
    """The reward function breaks after step 4."""
    write_task("recipes.toy_task", folder / "outputs/toy")
    overrides = ["trainer.v1.trainer_mode=colocate_async", "trainer.total_training_steps=100"]
    return Run(
        folder,
        recipe("dapo", *function("raises_when_told"), *overrides, "reward.reward_kwargs.max_failure_rate=0.1"),
        on_step=lambda run, step: step == 4 and (folder / "break-now").touch(),
    )


SUBCLASS = """
from reward_managers import NaiveRewardManager

class Mine(NaiveRewardManager):
    async def run_single(self, data):
        result = await super().run_single(data)
        result["reward_extra_info"]["mine"] = 1
        return result
"""
STANDALONE = [
    "hydra.searchpath=[pkg://verl.trainer.config]",
    "rollout.n_gpus_per_node=1",
    "ray_kwargs.ray_init.num_cpus=40",
    # These trainers cannot build a critic in verl 0.9.1.
    "critic.enable=false",
    # Nor can one-step-off dump its validation.
    "trainer.validation_data_dir=null",
    "algorithm.adv_estimator=grpo",
    "actor_rollout_ref.hybrid_engine=false",
    "actor_rollout_ref.rollout.checkpoint_engine.backend=unused",
    "actor_rollout_ref.rollout.checkpoint_engine.custom_backend_module=tests.support.verl_no_generator",
]
MAIN_PPO = [STOCK_MAIN_PPO]
# Each trainer's command, and its overrides.
MODES = {
    "sync": (MAIN_PPO, ["+reward_manager=dapo"]),
    "colocate_async": (
        MAIN_PPO,
        [
            "+reward_manager=naive",
            "trainer.v1.trainer_mode=colocate_async",
            # With a batch ahead, chance would decide which groups share a step. The DAPO run has one.
            "trainer.v1.colocate_async.num_warmup_batches=0",
            "actor_rollout_ref.actor.loss_agg_mode=seq-mean-token-mean",
        ],
    ),
    "legacy": (
        MAIN_PPO,
        [
            "trainer.use_v1=false",
            "reward.reward_manager.source=importlib",
            "reward.reward_manager.module.path=mine.py",
            "reward.reward_manager.name=Mine",
            "reward.num_workers=2",
            "actor_rollout_ref.actor.loss_agg_mode=seq-mean-token-mean",
        ],
    ),
    "one_step_off": (
        [OTHER_MAIN, "verl.experimental.one_step_off_policy.main_ppo", "one_step_off_ppo_trainer"],
        ["+reward_manager=prime", *STANDALONE, "algorithm.rollout_correction.bypass_mode=false"],
    ),
}
# Its scorer gives up during the batch in which every rollout fails.
FULLY_ASYNC = (
    [OTHER_MAIN, "verl.experimental.fully_async_policy.fully_async_main", "fully_async_ppo_trainer"],
    [
        "+reward_manager=naive",
        *STANDALONE,
        # This loss raises on a micro-batch without a token, and each row is a micro-batch.
        "actor_rollout_ref.actor.policy_loss.loss_mode=bypass_mode",
        # With these weights, each worker's loss waits for the other's.
        "+actor_rollout_ref.actor.policy_loss.rollout_correction="
        "{loss_type:reinforce,rollout_is:token,rollout_is_batch_normalize:true}",
        "trainer.n_gpus_per_node=2",
        "ray_kwargs.ray_init.num_gpus=3",
        "actor_rollout_ref.actor.use_dynamic_bsz=false",
        "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=1",
        "actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu=1",
        # With its validations, 45% of the source `graded` has failed before that batch, and 55% after it.
        # Only the latter is above this rate by more than chance explains.
        "reward.reward_kwargs.max_failure_rate=0.35",
        "data.train_batch_size=0",
        "actor_rollout_ref.rollout.calculate_log_probs=true",
        "actor_rollout_ref.actor.ppo_mini_batch_size=6",
        "actor_rollout_ref.rollout.multi_turn.enable=true",
        "async_training.trigger_parameter_sync_step=1",
        "async_training.staleness_threshold=0",
        "trainer.rollout_data_dir=trained_on",
        "trainer.test_freq=2",
    ],
)
SGD_RATE = 0.02
TWO_WORKERS = [
    "+reward_manager=dapo",
    "trainer.n_gpus_per_node=2",
    "data.custom_cls.path=pkg://tests.support.sharded_spy",
    "trainer.val_before_train=false",
    "trainer.save_freq=1",
    # Adam would hide a gradient of the wrong size.
    *(
        f"{model}.optim.{setting}"
        for model in ("actor_rollout_ref.actor", "critic")
        for setting in ("optimizer=SGD", f"lr={SGD_RATE}")
    ),
]
SEPARATE_ASYNC = [
    "+reward_manager=dapo",
    "trainer.v1.trainer_mode=separate_async",
    # A mini-batch is one group, so a group of failures leaves one with no row.
    "trainer.v1.separate_async.parameter_sync_step=6",
    "trainer.v1.separate_async.num_warmup_batches=0",
    "actor_rollout_ref.actor.strategy=fsdp2",
    "actor_rollout_ref.rollout.nnodes=1",
    "actor_rollout_ref.rollout.n_gpus_per_node=1",
    "actor_rollout_ref.rollout.checkpoint_engine.backend=unused",
    "actor_rollout_ref.rollout.checkpoint_engine.custom_backend_module=tests.support.verl_no_generator",
]


def copy_script(folder):
    """Only the installed package shows verl the way to the checkout."""
    shutil.copytree(ROOT / "recipes", folder / "recipes")
    shutil.copytree(ROOT / "tests/support", folder / "tests/support")
    (folder / "tests/__init__.py").touch()
    loops = {"replay": "Replay", "with_tools": "WithTools", "plays": "Plays"}
    agents = [{"name": name, "_target_": f"tests.support.verl_agents.{cls}"} for name, cls in loops.items()]
    (folder / "agents.yaml").write_text(json.dumps(agents))
    write_task("tests.support.verl_script", folder / "script")


def run_defaults(groups, own_overrides, folder):
    """One step of stock `main_ppo` on these groups, with no option of ours."""
    command = ["-c", STOCK_MAIN_PPO, "+profile=cpu", "+reward_manager=dapo", "algorithm.adv_estimator=grpo"]
    return run_one_step(command, groups, own_overrides, folder)


def run_gdpo(folder):
    groups = [(source, "7", rollouts) for source, rollouts in verl_gdpo.GROUPS]
    return run_one_step(["-m", "recipes.train", "gdpo"], groups, verl_gdpo.OVERRIDES, folder)


def run_one_step(command, groups, own_overrides, folder):
    copy_script(folder)
    verl_defaults.write(groups, folder / "rows.parquet")
    overrides = [
        "actor_rollout_ref.model.path=script/model",
        "data.train_files=rows.parquet",
        "data.val_files=rows.parquet",
        "data.custom_cls.path=pkg://tests.support.verl_spy",
        "data.custom_cls.name=Dataset",
        "data.max_prompt_length=64",
        "data.max_response_length=250",
        *SMALL,
        "actor_rollout_ref.rollout.n=4",
        "actor_rollout_ref.rollout.calculate_log_probs=false",
        "actor_rollout_ref.rollout.agent.agent_loop_config_path=agents.yaml",
        "trainer.total_training_steps=1",
        "trainer.val_before_train=false",
        "trainer.test_freq=-1",
    ]
    return Run(folder, [*command, *overrides, *own_overrides], python_path="")


def run_scripted(command, own_overrides, folder):
    """Plays `verl_script` on stock `main_ppo`."""
    copy_script(folder)
    (folder / "mine.py").write_text(SUBCLASS)
    with ModelServer() as judge:
        judge.script = [prefers_longer]
        options = group_options(judge.url)
        graded = {"type": "function", "path": verl_script.__file__, "name": "graded", "signature": "sample"}
        with_pred = {"type": "math", "report_pred": True}
        options["verifiers"] |= {**TURN_OPTIONS["verifiers"], "plain": with_pred, "graded": graded}
        options |= {"exclude_failed": True, "exclude_truncated": True, "max_failure_rate": 1}
        options["extra_keys"] = {"declared": ""}
        (folder / "recipes/config/script").mkdir()
        config = json.dumps({"reward": {"reward_kwargs": options}})
        (folder / "recipes/config/script/rewards.yaml").write_text(f"# @package _global_\n{config}")
        overrides = [
            "+profile=cpu",
            "+script=rewards",
            "actor_rollout_ref.model.path=script/model",
            "critic.model.path=script/model",
            "critic.enable=true",
            "data.train_files=script/train.parquet",
            "data.val_files=script/val.parquet",
            "data.custom_cls.path=pkg://tests.support.verl_spy",
            "data.custom_cls.name=Dataset",
            "data.shuffle=false",
            "data.train_batch_size=6",
            "data.max_prompt_length=64",
            f"data.max_response_length={LIMIT}",
            "actor_rollout_ref.actor.ppo_mini_batch_size=1",
            f"actor_rollout_ref.rollout.n={GROUP_SIZE}",
            f"actor_rollout_ref.rollout.val_kwargs.n={GROUP_SIZE}",
            "actor_rollout_ref.rollout.calculate_log_probs=false",
            "actor_rollout_ref.rollout.agent.agent_loop_config_path=agents.yaml",
            "actor_rollout_ref.rollout.multi_turn.function_tool_path=recipes/calculator.py",
            "algorithm.adv_estimator=gae",
            f"trainer.total_training_steps={len(verl_script.ESTIMATORS)}",
            "trainer.validation_data_dir=validation",
            "trainer.logger=[console,file]",
            # The policy then stays the old one, and its loss follows from the advantages alone.
            "actor_rollout_ref.actor.optim.lr=0",
        ]
        run = Run(folder, ["-c", *command, *overrides, *own_overrides], look_at_marks, python_path="")
        run.judge_calls = len(judge.requests)
    return run


def look_at_marks(run, _):
    """Note, in the middle of a run, each marked step with its numbers of rollouts and of missing ones."""
    with closing(sqlite3.connect(run.ledger, timeout=60)) as db:
        rows = db.execute(
            """SELECT split, step, complete, count(status), total(status = 'missing') FROM marks
            LEFT JOIN steps USING (run_id, step, split, attempt) LEFT JOIN rollouts ON step_id = id GROUP BY 1, 2"""
        )
        run.notes.append({(split, step): tuple(rest) for split, step, *rest in rows})


def write_task(module, folder):
    """Once for all runs, and in a process of its own, since two threads cannot import transformers at once."""
    with _WRITING:
        if module not in _WRITTEN:
            _WRITTEN[module] = tempfile.TemporaryDirectory()
            code = f"import pathlib, {module} as task; task.write(pathlib.Path({_WRITTEN[module].name!r}))"
            subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
    shutil.copytree(_WRITTEN[module].name, folder)


SCENARIOS = {
    "ttrl": run_ttrl_twice,
    "demo": run_demo,
    "hack": run_hack,
    "faulty": run_faulty,
    "async_dapo": run_async_dapo,
    "tools": run_tools,
    "rubric": run_rubric,
    "gdpo": run_gdpo,
    "built_in": partial(run_defaults, verl_defaults.BUILT_IN, []),
    "own_function": partial(
        run_defaults, verl_defaults.OWN_FUNCTION, [f"reward.custom_reward_function.path={verl_defaults.__file__}"]
    ),
    **{name: partial(run_scripted, *mode) for name, mode in MODES.items()},
    "fully_async": partial(run_scripted, *FULLY_ASYNC),
    "two_workers": partial(run_scripted, MAIN_PPO, TWO_WORKERS),
    "separate_async": partial(run_scripted, MAIN_PPO, SEPARATE_ASYNC),
}
