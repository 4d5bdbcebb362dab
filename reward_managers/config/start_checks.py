"""Checks a verl run as soon as Hydra has composed its config. verl loads our manager only after its models."""

import sys
from typing import Any

from hydra.experimental.callback import Callback

from reward_managers.config.gdpo import gdpo_keys
from reward_managers.config.process_reward_checks import check_process_reward
from reward_managers.config.verl_keys import KWARGS, lookup, options_from_verl, refuse_replaced_kwargs, reward_kwargs
from reward_managers.config.verl_releases import refuse_edited_files
from reward_managers.errors import ConfigError

# The `main` of 0.7.1 and 0.8.0, and of the fully-async trainer, calls this to move the old keys to the new ones.
_MOVES_KEYS = "migrate_legacy_reward_impl"


class CheckAtStart(Callback):
    """The Hydra callback that each member of the `reward_manager` group adds."""

    def on_job_start(self, config: Any, task_function: Any = None, **_: Any) -> None:
        """End the program if verl would erase options, its reward was edited, or PRIME or GDPO cannot work."""
        try:
            if _MOVES_KEYS in (lookup(task_function, "__code__.co_names") or ()):
                refuse_replaced_kwargs(config)
            if lookup(config, f"{KWARGS}.process_reward") is not None:
                check_process_reward(config, options_from_verl(config, {}))
            gdpo_keys(config)
            has_function = any(lookup(config, f"{key}custom_reward_function.path") for key in ("", "reward."))
            if (
                not has_function
                and reward_kwargs(config).get("verifiers") is None
                and lookup(config, "actor_rollout_ref")
            ):
                refuse_edited_files()
        except ConfigError as error:
            # Hydra turns a callback's exception into a warning, and goes on.
            sys.exit(f"ConfigError: {error}")
