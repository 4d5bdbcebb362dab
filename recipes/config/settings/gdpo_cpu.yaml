# @package _global_
trainer:
  experiment_name: gdpo-cpu
  total_training_steps: 20
  test_freq: 5

actor_rollout_ref:
  rollout:
    n: 8

reward:
  reward_kwargs:
    verifiers:
      toy/addition:
        parts:
          correct: math
          # Saying the answer twice is right too.
          varied: {type: repetition, ngram_size: 1, weight: 0.5}
