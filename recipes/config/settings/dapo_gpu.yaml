# @package _global_
# The figures of the published DAPO run, Qwen2.5-32B on DAPO-Math-17k: 16 nodes of 8 GPUs.
trainer:
  experiment_name: dapo-math
  nnodes: 16
  n_gpus_per_node: 8
  # One pass over the published file, which holds each problem about a hundred times; ours holds it once.
  total_epochs: 100
  test_freq: 5
  save_freq: 5

data:
  train_files: outputs/data/dapo-math/train.parquet
  val_files: outputs/data/dapo-math/val.parquet
  train_batch_size: 512
  max_prompt_length: 2048
  max_response_length: 20480

algorithm:
  filter_groups:
    max_inflight_gen_batches: 3

actor_rollout_ref:
  model:
    path: Qwen/Qwen2.5-32B
  actor:
    ppo_mini_batch_size: 32
    ppo_max_token_len_per_gpu: 22528
    optim:
      lr: 1e-6
      lr_warmup_steps: 10
      weight_decay: 0.1
    fsdp_config:
      ulysses_sequence_parallel_size: 8
      param_offload: true
      optimizer_offload: true
  rollout:
    n: 16
    tensor_model_parallel_size: 4
    gpu_memory_utilization: 0.8
    max_num_batched_tokens: 22528
    val_kwargs:
      n: 32
      do_sample: true
      temperature: 1.0

reward:
  reward_kwargs:
    overlong_buffer_cfg:
      len: 4096
