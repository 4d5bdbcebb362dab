# @package _global_
# verl's `gdpo` manager is its `naive` one with the experiment's name in `extra_info`, and so is ours.
reward:
  reward_manager:
    source: importlib
    name: gdpo
    module:
      path: pkg://reward_managers.integrations.verl.naive

hydra:
  callbacks:
    reward_managers:
      _target_: reward_managers.config.start_checks.CheckAtStart
