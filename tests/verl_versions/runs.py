"""The runs that each version of verl makes, in that version's own keys."""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import version as installed
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.python_path import python_path

HERE = Path(__file__).parent
CHECKOUT = HERE.parents[1]
MANUAL = (CHECKOUT / "docs/guides/verl.md").read_text()
OLDER = [
    line.removeprefix("verl==")
    for line in (CHECKOUT / "requirements/verl-versions.txt").read_text().splitlines()
    if line.startswith("verl==")
]
VERSIONS = [*OLDER, installed("verl")]
DATA = {
    "val": ["easy", "dapo"],
    "guards": ["plain", "faulty", *["broken"] * 12],
    "plain": ["plain", "plain"],
    "tools": ["tools", "cut", "turns"],
    "outage": ["outage", "outage", "down", "down"],
    "self_scored": ["self_scored", "self_scored"],
    "mixed": ["self_scored", "plain"],
}


def manual_block(number):
    """Return one of the Python examples for older versions."""
    return re.findall(r"```python\n(.*?)```", MANUAL.partition("## Older versions")[2], re.DOTALL)[number]


def parts(version):
    return tuple(map(int, version.split(".")))


def environment(version):
    """Return the variables under which Python imports `version`, over the libraries of its time."""
    layers = [version, "deps"] if parts(version) < (0, 7, 1) else [version] if version in OLDER else []
    folders = [CHECKOUT / ".verl" / name for name in layers]
    assert all(folder.exists() for folder in folders), "Install the older versions with `make .verl/.ready`."
    # The checkout comes first, since some of verl's wheels install a package named `tests`.
    return {**os.environ, "PYTHONPATH": python_path(CHECKOUT, *folders), "OMP_NUM_THREADS": "1"}


def plan(version, folder, model):
    """Return each run's overrides. Before 0.5.0 they use the manual's recipe, and only the first selects us."""
    release = parts(version)
    old, by_recipe = release < (0, 7, 1), release < (0, 5)
    kwargs = "+reward_model.reward_kwargs" if old and not by_recipe else "+reward.reward_kwargs"
    function = "custom_reward_function" if old else "reward.custom_reward_function"
    name = "reward_model.reward_manager" if old else "reward.reward_manager.name"
    custom = [f"{function}.path={HERE / 'reward.py'}", f"+{function}.reward_kwargs.scale=2"]
    agents = _agent_loop(folder) if release >= (0, 6) else []

    def run(data, manager, *overrides, **options):
        return [
            *_base(version, folder, model),
            f"data.train_files={folder / data}.parquet",
            *(agents if release >= (0, 7) else []),
            *([f"+reward_manager={manager}"] if manager and not by_recipe else []),
            *(f"{kwargs}.{option}={value}" for option, value in options.items()),
            *overrides,
        ]

    length = "{type:length,weight:0.5}"
    stages = {} if old else {"group_reward": length, "exclude_truncated": True, "exclude_failed": True}
    runs = {
        "contradiction": run("plain", None, "+reward_manager=dapo", f"{name}=naive"),
        # It names verl's `dapo`, as an existing script does.
        "guards": run(
            "guards",
            "dapo",
            f"{name}=dapo",
            *custom,
            *(["reward_model.launch_reward_fn_async=true"] if old else []),
            f"trainer.default_local_dir={folder / 'guards'}",
            "trainer.experiment_name=guards",
            max_resp_len=32,
            overlong_buffer_cfg="{enable:true,len:8,penalty_factor:1.0}",
            compute_score_timeout=5,
        ),
        "verifiers": run(
            "tools",
            "prime",
            *agents,
            *(["trainer.use_legacy_worker_impl=disable"] if version == "0.7.1" else []),
            "data.train_batch_size=3",
            "data.val_batch_size=1",
            "actor_rollout_ref.rollout.val_kwargs.n=2",
            "actor_rollout_ref.actor.ppo_mini_batch_size=3",
            verifiers=f"{{turns:{{path:'{HERE / 'reward.py'}',name:pay_turns,signature:sample}}}}",
            **stages,
        ),
        "outage": run("outage", "naive", *custom),
        "process_reward": run("plain", "prime", process_reward="{enable:true}"),
    }
    if old:
        runs["group_reward"] = run("plain", "dapo", group_reward=length)
        runs["exclude_failed"] = run("plain", "dapo", exclude_failed=True)
    if release <= (0, 7, 1):
        runs["exclude_truncated"] = run("plain", "dapo", exclude_truncated=True)
    if version == "0.5.0":
        runs["no_word"] = run("plain", None, *custom)
        runs["new_keys"] = run("plain", "naive", *custom, "+reward.reward_kwargs.group_reward=majority_vote")
        runs["new_function_key"] = run("plain", "naive", "+reward.custom_reward_function.path=mine.py")
        runs["new_server_key"] = run("plain", "naive", "+reward.sandbox_fusion.url=http://127.0.0.1:9/run_code")
        runs["subclass"] = run("plain", None, f"{name}=mine", *custom)
        runs["subclass_new_keys"] = run("plain", None, f"{name}=mine", "+reward.reward_kwargs.verifiers=builtin")
    if version == "0.7.1":
        runs["outage_new_workers"] = [*runs["outage"], "trainer.use_legacy_worker_impl=disable"]
        module = f"reward.reward_manager.module.path={HERE / 'own_manager.py'}"
        runs["exclude_truncated"] += [module, f"{name}=Mine"]
    if version == "0.7.0":
        runs["tool_fields"] = run("plain", "naive", *custom, "data.reward_fn_key=task")
        runs["self_scored"] = run("self_scored", "naive", *custom)
        runs["mixed"] = run("mixed", "naive", *custom)
    return runs


def launch(version, folder, model, address):
    """Make a version's runs on the Ray cluster at `address`, and return their outcomes."""
    for name, cases in DATA.items():
        pq.write_table(pa.Table.from_pylist([_row(*case) for case in enumerate(cases)]), folder / f"{name}.parquet")
    (folder / "loops.yaml").write_text("- {name: scripted, _target_: tests.verl_versions.stand_ins.ScriptedLoop}")
    (folder / "runs.json").write_text(json.dumps(plan(version, folder, model)))
    (folder / "recipe.py").write_text(manual_block(0))
    with (folder / "log.txt").open("w") as log:
        command = [sys.executable, "-m", "tests.verl_versions.launch"]
        variables = {**environment(version), "RAY_ADDRESS": address}
        done = subprocess.run(command, cwd=folder, env=variables, stdout=log, stderr=log, check=False)
    assert done.returncode == 0, (folder / "log.txt").read_text()[-5000:]
    return json.loads((folder / "outcomes.json").read_text())


def _row(index, case):
    return {
        "data_source": {"turns": "turns", "dapo": "math_dapo"}.get(case, "openai/gsm8k"),
        "task": "sums",
        "prompt": [{"role": "user", "content": f"{index}: case {case}"}],
        "agent_name": "scripted",
        "reward_model": {"ground_truth": "7"},
        "extra_info": {"index": index},
    }


def _agent_loop(folder):
    return [
        "actor_rollout_ref.rollout.mode=async",
        "actor_rollout_ref.rollout.agent.num_workers=1",
        f"actor_rollout_ref.rollout.agent.agent_loop_config_path={folder / 'loops.yaml'}",
        "data.return_raw_chat=true",
    ]


def _base(version, folder, model):
    return [
        f"actor_rollout_ref.model.path={model}",
        "actor_rollout_ref.actor.ppo_mini_batch_size=2",
        "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=1",
        "actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu=1",
        "actor_rollout_ref.rollout.name=sglang",
        "actor_rollout_ref.rollout.n=4",
        "algorithm.adv_estimator=grpo",
        f"data.val_files={folder / 'val.parquet'}",
        "data.train_batch_size=2",
        "data.max_prompt_length=64",
        "data.max_response_length=32",
        "data.shuffle=false",
        "++data.dataloader_num_workers=0",
        "trainer.balance_batch=false",
        f"trainer.default_local_dir={folder / 'checkpoints'}",
        "trainer.logger=[console]",
        "trainer.n_gpus_per_node=1",
        "trainer.resume_mode=disable",
        "trainer.total_epochs=1",
        *(["reward.num_workers=1"] if parts(version) >= (0, 7, 1) else []),
        *(["trainer.use_v1=false"] if parts(version) >= (0, 9) else []),
    ]
