# DAPO: GRPO's advantage with no KL term, and the four changes below.
defaults:
  - ppo_trainer
  - common
  - _self_
  - reward_manager: dapo
  - profile: gpu
  - settings: dapo_${profile}

critic:
  enable: false

algorithm:
  adv_estimator: grpo
  # Dynamic sampling. On `reward`, the length penalty would make a group of wrong answers look varied.
  filter_groups:
    enable: true
    metric: acc

actor_rollout_ref:
  actor:
    # Clip-higher.
    clip_ratio_low: 0.2
    clip_ratio_high: 0.28
    # Token-level loss.
    loss_agg_mode: token-mean

reward:
  reward_kwargs:
    # Overlong shaping. The settings give the buffer's length.
    max_resp_len: ${data.max_response_length}
    overlong_buffer_cfg:
      enable: true
      len: ???
      penalty_factor: 1.0
      log: true
