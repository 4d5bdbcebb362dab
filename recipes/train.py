"""Runs a recipe on verl's own `main_ppo`, for example: python -m recipes.train grpo profile=cpu reward_manager=dapo"""

import argparse
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import IO

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig

from recipes.local_run import local_run
from recipes.prepare_data import DATA_DIR
from recipes.scripted_judge import scripted_judge
from reward_managers import ConfigError, InputError, RewardManagersError
from reward_managers.config.process_reward_checks import check_process_reward
from reward_managers.config.verl_keys import check_name_against_group, options_from_verl
from reward_managers.errors import MissingExtraError
from reward_managers.integrations.verl.trainers.checks import check_config
from reward_managers.ledger.client import Recorder
from reward_managers.scoring.scorer import DEFAULT_RUN

RECIPES = ("grpo", "ppo", "dapo", "prime", "gdpo", "ttrl", "tools", "rubric")
CONFIG_DIR = Path(__file__).resolve().parent / "config"
INTERRUPTED = 130
# The module that writes each CPU task's model and data.
_TASKS = {
    "outputs/toy": "recipes.toy_task",
    "outputs/toy_rubric": "recipes.rubric_task",
    "outputs/toy_tools": "recipes.tool_task",
    "outputs/toy_ttrl": "recipes.ttrl_task",
    "outputs/running_sum": "recipes.running_sum_task",
}


def compose(recipe: str, overrides: Sequence[str]) -> DictConfig:
    """Return the config that `main_ppo` will see. Importing verl takes seconds, so this only reads its files."""
    verl = find_spec("verl")
    if verl is None or verl.origin is None:
        raise MissingExtraError("verl is not installed. In your clone of reward-managers, run: pip install '.[verl]'")
    search_path = f"hydra.searchpath=['file://{Path(verl.origin).parent}/trainer/config']"
    with hydra.initialize_config_dir(str(CONFIG_DIR), version_base=None):
        try:
            return hydra.compose(recipe, [search_path, *_with_plus(overrides)])
        except HydraException as error:
            raise ConfigError(str(error).partition("\nConfig search path")[0].strip()) from error


def main_ppo_command(config_name: str, overrides: Sequence[str]) -> list[str]:
    """Return the command line that runs verl's `main_ppo` on one of our configs."""
    flags = ["--config-dir", str(CONFIG_DIR), "--config-name", config_name]
    return [sys.executable, "-m", "verl.trainer.main_ppo", *flags, *_with_plus(overrides)]


def _with_plus(overrides: Sequence[str]) -> list[str]:
    """Let `ledger` be set without a `+`, like the other options. It cannot be listed as null, which turns it off."""
    return [f"++{one}" if one.startswith("reward.reward_kwargs.ledger=") else one for one in overrides]


def start_on_cpu(
    config_name: str, overrides: Sequence[str], log: IO[bytes] | None = None, env: Mapping[str, str] = {}
) -> AbstractContextManager[subprocess.Popen[bytes]]:
    """Start `main_ppo` with the CPU back end and a Ray of its own."""
    cpu_env = {
        "VERL_PLATFORM": "cpu",
        "VERL_USE_EXTERNAL_MODULES": "recipes.cpu_backend.device",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(CONFIG_DIR.parents[1]), os.environ.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        "RECIPES_DIR": str(CONFIG_DIR.parent),
        # TransferQueue warns at every write where its default exceeds the cores.
        "TQ_NUM_THREADS": "1",
    }
    # Only Ray's own processes need the scratch home. Its workers read the user's models, data and logins.
    real_home = f"++ray_kwargs.ray_init.runtime_env.env_vars.HOME='{Path.home()}'"
    return local_run(main_ppo_command(config_name, [*overrides, real_home]), {**cpu_env, **env}, log)


def prepare(recipe: str, overrides: Sequence[str]) -> DictConfig:
    """Refuse what is known to fail before Ray or a model starts, and write the CPU task if the run needs it."""
    config = compose(recipe, overrides)
    manager = config.reward.reward_manager
    if str(manager.module.path).startswith("pkg://reward_managers."):
        check_name_against_group(manager.name, manager.module.path.rpartition(".")[2])
    options = options_from_verl(config, {})
    check_process_reward(config, options)
    check_config(config, options, uses_queue=config.trainer.use_v1)
    if options.ledger:
        Recorder(options.ledger, options.run or DEFAULT_RUN).close()
    for path in map(str, (config.actor_rollout_ref.model.path, config.data.train_files, config.data.val_files)):
        folder = Path(path).parent
        # A task's last file, so that an interrupted write is repeated.
        if str(folder) in _TASKS and not (folder / "val.parquet").exists():
            import_module(_TASKS[str(folder)]).write(folder)
        if path.startswith(f"{DATA_DIR}/") and not Path(path).exists():
            raise InputError(f"{path} does not exist. Run: python -m recipes.prepare_data {Path(path).parent.name}")
    return config


def main(argv: Sequence[str] | None = None) -> int:
    """Run the recipe that the arguments name, and return its exit status."""
    parser = argparse.ArgumentParser(prog="python -m recipes.train", description=__doc__)
    parser.add_argument("recipe", choices=RECIPES)
    parser.add_argument("overrides", nargs="*", help="Hydra overrides, with verl's keys")
    args = parser.parse_args(argv)
    try:
        config = prepare(args.recipe, args.overrides)
        if config.trainer.device != "cpu":
            os.execv(sys.executable, main_ppo_command(args.recipe, args.overrides))
        # Ray would refuse more workers than this names devices.
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        needs_judge = args.recipe == "rubric" and "JUDGE_URL" not in os.environ
        with (
            scripted_judge() if needs_judge else nullcontext() as url,
            start_on_cpu(args.recipe, args.overrides, env={"JUDGE_URL": url} if url else {}) as run,
        ):
            return run.wait()
    except RewardManagersError as error:
        parser.exit(2, f"{error}\n")
    except KeyboardInterrupt:
        return INTERRUPTED


if __name__ == "__main__":
    sys.exit(main())
