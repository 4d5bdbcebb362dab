# @package _global_
trainer:
  experiment_name: dapo-cpu
  total_training_steps: 20
  test_freq: 5

data:
  max_response_length: 4

actor_rollout_ref:
  rollout:
    n: 8

reward:
  reward_kwargs:
    overlong_buffer_cfg:
      len: 2
