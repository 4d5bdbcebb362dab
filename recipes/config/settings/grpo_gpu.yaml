# @package _global_
# The figures of verl's GRPO example for Qwen2-7B on GSM8K: one node of 8 GPUs.
trainer:
  experiment_name: grpo-gsm8k
  nnodes: 1
  n_gpus_per_node: 8
  total_epochs: 15
  test_freq: 5
  save_freq: 20

data:
  train_files: outputs/data/gsm8k/train.parquet
  val_files: outputs/data/gsm8k/val.parquet
  train_batch_size: 1024
  max_prompt_length: 512
  max_response_length: 512

actor_rollout_ref:
  model:
    path: Qwen/Qwen2-7B-Instruct
  actor:
    ppo_mini_batch_size: 256
    optim:
      lr: 1e-6
  rollout:
    n: 5
    tensor_model_parallel_size: 2
    gpu_memory_utilization: 0.6
