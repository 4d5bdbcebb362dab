# PPO: generalised advantage estimation, with a critic.
defaults:
  - ppo_trainer
  - common
  - _self_
  - reward_manager: naive
  - profile: gpu
  - settings: ppo_${profile}

algorithm:
  adv_estimator: gae
  gamma: 1.0
  lam: 1.0

critic:
  enable: true
