"""Answers verl's request for a manager class.

Each `reward_manager` group names a module of its own, which is how a contradicting `name` can be noticed: a script's
`reward.reward_manager.name=...` overrides the group's, but leaves its module.
"""

from reward_managers.config.verl_keys import check_name_against_group
from reward_managers.integrations.verl.hook import install
from reward_managers.integrations.verl.managers.dapo import DAPORewardManager
from reward_managers.integrations.verl.managers.naive import NaiveRewardManager
from reward_managers.integrations.verl.managers.prime import PrimeRewardManager
from reward_managers.integrations.verl.versions import refuse_sync_trainer

MANAGERS: dict[str, type] = {"naive": NaiveRewardManager, "dapo": DAPORewardManager, "prime": PrimeRewardManager}
_OTHER_MANAGERS_OF_VERL = ("batch", "gdpo", "rate_limited", "remote")


def manager_class(group: str, name: str) -> type:
    """Return the attribute `name` of the module for `group`, and join the trainer if this is its process."""
    if name not in MANAGERS and name not in _OTHER_MANAGERS_OF_VERL:
        raise AttributeError(f"reward_manager={group} has no manager named {name!r}")
    check_name_against_group(name, group)
    refuse_sync_trainer()
    install()
    return MANAGERS[group]
