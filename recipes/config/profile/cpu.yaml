# @package _global_
# The CPU back end, on the toy task. `python -m recipes.train` sets its environment.
trainer:
  device: cpu
  nnodes: 1
  # The number of training workers. Several shard the models with FSDP2.
  n_gpus_per_node: 1

data:
  train_files: outputs/toy/train.parquet
  val_files: outputs/toy/val.parquet
  train_batch_size: 12
  max_prompt_length: 8
  max_response_length: 2
  dataloader_num_workers: 0
  seed: 0

actor_rollout_ref:
  model:
    path: outputs/toy/model
    external_lib: recipes.cpu_backend.verl_private
    override_config:
      attn_implementation: sdpa
    use_remove_padding: false
    enable_gradient_checkpointing: false
  actor:
    ppo_mini_batch_size: 4
    # Keeps the tiny model from settling on one answer.
    entropy_coeff: 0.05
    use_dynamic_bsz: true
    ppo_max_token_len_per_gpu: 1024
    fsdp_config:
      use_torch_compile: false
    optim:
      lr: 3e-3
  ref:
    fsdp_config:
      use_torch_compile: false
  rollout:
    name: cpu
    tensor_model_parallel_size: 1
    agent:
      num_workers: 1

critic:
  model:
    override_config: ${actor_rollout_ref.model.override_config}
    use_remove_padding: false
    enable_gradient_checkpointing: false
  ppo_max_token_len_per_gpu: ${actor_rollout_ref.actor.ppo_max_token_len_per_gpu}
  ppo_infer_max_token_len_per_gpu: ${.ppo_max_token_len_per_gpu}
  fsdp:
    use_torch_compile: false
  optim:
    lr: 1e-3

reward:
  num_workers: 1

transfer_queue:
  backend:
    SimpleStorage:
      num_data_storage_units: 1

ray_kwargs:
  ray_init:
    address: local
    include_dashboard: false
    # Slots for verl's actors, not cores or devices. A training worker takes three CPUs and a GPU.
    num_cpus: 64
    num_gpus: ${trainer.n_gpus_per_node}
    object_store_memory: 2_000_000_000
