# @package _global_
trainer:
  experiment_name: ppo-cpu
  total_training_steps: 24
  test_freq: 8

actor_rollout_ref:
  rollout:
    n: 8
