# GDPO: each part of the reward is normalised within its group by itself, so that a small one is not drowned out.
defaults:
  - ppo_trainer
  - common
  - _self_
  - reward_manager: naive
  - profile: cpu
  - settings: gdpo_${profile}

critic:
  enable: false

algorithm:
  adv_estimator: gdpo
