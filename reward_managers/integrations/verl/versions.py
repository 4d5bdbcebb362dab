"""What differs between verl's versions, and where each looks for a manager."""

from dataclasses import dataclass
from enum import Enum, auto
from importlib.util import find_spec
from inspect import currentframe
from pathlib import Path
from traceback import walk_stack

from reward_managers.errors import ConfigError

NAME_PREFIX = "reward_managers."
REWARD_LOOP_MODULE = "verl.experimental.reward_loop.reward_loop"
# The packages with a `registry` module: for batches, and for the agent loops of 0.6.1 and of 0.7.0.
BATCH_MANAGERS = "verl.workers.reward_manager"
LOOP_MANAGERS = ("verl.experimental.reward.reward_loop", "verl.experimental.reward_loop.reward_manager")
# Where an agent loop worker keeps its reward actor: in 0.6, and in 0.7.0.
REWARD_ACTOR_ATTRIBUTES = ("reward_manager_worker", "reward_loop_worker")
# The method in which such a worker makes a batch of its rollouts.
JOIN_ROLLOUTS = "_postprocess"
# What marks the policy's tokens before 0.5.0, and in Search-R1. There, `response_mask` covers a tool's too.
OLD_MASKS = ("loss_mask", "info_mask")
FIRST_VERSION_WITH = {
    "group_reward": "0.7.1",
    "exclude_failed": "0.7.1",
    "exclude_truncated": "0.7.1",
    "process_reward": "0.9.0",
}


class ManagerLookup(Enum):
    """How a version of verl finds its manager."""

    NONE = auto()  # before 0.5.0
    REGISTRY = auto()  # 0.5.0 to 0.7.0: by the name in `reward_model.reward_manager`
    WORKER_IMPORT = auto()  # 0.7.1: only the reward workers import `reward.reward_manager.module`
    TRAINER_IMPORT = auto()  # from 0.8.0: the trainer imports it too


@dataclass(frozen=True)
class Verl:
    """A copy of verl on disk, read without importing it."""

    folder: Path

    @property
    def version(self) -> str:
        """The version that it gives itself."""
        file = self.folder / "version/version"
        return file.read_text().strip() if file.is_file() else "of an unknown version"

    @property
    def manager_lookup(self) -> ManagerLookup:
        """How it finds its manager. Its files tell, since a fork may carry any version number."""
        configs, loader = self.folder / "trainer/config", self.folder / "trainer/ppo/reward.py"
        if (configs / "reward/reward.yaml").is_file():
            return (
                ManagerLookup.TRAINER_IMPORT
                if b"resolve_reward_manager_cls" in loader.read_bytes()
                else ManagerLookup.WORKER_IMPORT
            )
        return ManagerLookup.REGISTRY if (configs / "reward_model/reward_model.yaml").is_file() else ManagerLookup.NONE

    @property
    def refusal(self) -> str | None:
        """Why `+reward_manager=` cannot work on it, with the remedy; None where it can."""
        if self.manager_lookup is not ManagerLookup.NONE:
            return None
        return (
            f"+reward_manager= needs verl 0.5.0 or later, and {self.folder} is verl {self.version}. Remove it, "
            'and put the manager into your main_ppo as under "Older versions and forks" in docs/guides/verl.md.'
        )


def find_verl(primary_configs: str = "") -> Verl | None:
    """Return the verl whose `trainer/config` folder is `primary_configs`, else the one that Python would import."""
    configs = Path(primary_configs)
    if configs.parts[-2:] == ("trainer", "config") and (configs.parent / "ppo/ray_trainer.py").is_file():
        return Verl(configs.parent.parent)
    spec = find_spec("verl")
    return Verl(Path(spec.origin).parent) if spec and spec.origin else None


def refuse_sync_trainer() -> None:
    """Raise `ConfigError` if the caller is 0.8.0's `main_ppo_sync`, which drops a failed group without a trace."""
    if any(
        frame.f_code.co_filename.endswith("verl/trainer/main_ppo_sync.py") for frame, _ in walk_stack(currentframe())
    ):
        raise ConfigError(
            "+reward_manager= does not work with verl.trainer.main_ppo_sync. Run verl.trainer.main_ppo, which from "
            "verl 0.9.0 on is that trainer."
        )
