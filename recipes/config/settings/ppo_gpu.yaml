# @package _global_
# The figures of verl's quickstart, Qwen2.5-0.5B on GSM8K: one GPU of 24 GB.
trainer:
  experiment_name: ppo-gsm8k
  nnodes: 1
  n_gpus_per_node: 1
  total_epochs: 15
  test_freq: 10
  save_freq: 10

data:
  train_files: outputs/data/gsm8k/train.parquet
  val_files: outputs/data/gsm8k/val.parquet
  train_batch_size: 256
  max_prompt_length: 512
  max_response_length: 256

actor_rollout_ref:
  model:
    path: Qwen/Qwen2.5-0.5B-Instruct
  actor:
    ppo_mini_batch_size: 64
    # Four sequences of full length.
    ppo_max_token_len_per_gpu: 3072
    optim:
      lr: 1e-6
  rollout:
    n: 1
    tensor_model_parallel_size: 1
    gpu_memory_utilization: 0.4

critic:
  ppo_max_token_len_per_gpu: 3072
  optim:
    lr: 1e-5
