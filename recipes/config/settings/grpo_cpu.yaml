# @package _global_
trainer:
  experiment_name: grpo-cpu
  total_training_steps: 20
  test_freq: 5

actor_rollout_ref:
  rollout:
    n: 8
