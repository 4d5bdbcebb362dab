# The primary config of the `reward-managers` command. Its keys are verl's.
defaults:
  - _self_
  - reward_manager: null

reward:
  reward_manager:
    name: naive
  custom_reward_function:
    path: null
    name: compute_score
  reward_kwargs: {}
