# GRPO: a response's advantage is its reward, normalised within its group. The KL term is in the loss.
defaults:
  - ppo_trainer
  - common
  - _self_
  - reward_manager: naive
  - profile: gpu
  - settings: grpo_${profile}

critic:
  enable: false

algorithm:
  adv_estimator: grpo

actor_rollout_ref:
  actor:
    use_kl_loss: true
    kl_loss_coef: 0.001
    kl_loss_type: low_var_kl
