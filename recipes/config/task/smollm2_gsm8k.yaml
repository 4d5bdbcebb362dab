# @package _global_
# A real model for the CPU profile: two small steps, which show the plumbing and teach it nothing.
trainer:
  experiment_name: smollm2-gsm8k
  total_training_steps: 2
  val_before_train: false

data:
  train_files: outputs/data/gsm8k/train.parquet
  val_files: outputs/data/gsm8k/val.parquet
  val_max_samples: 8
  train_batch_size: 2
  max_prompt_length: 512
  max_response_length: 96

actor_rollout_ref:
  model:
    path: HuggingFaceTB/SmolLM2-135M-Instruct
  actor:
    ppo_mini_batch_size: 2
    entropy_coeff: 0
    optim:
      lr: 1e-6
  rollout:
    n: 4

critic:
  optim:
    lr: 1e-5
