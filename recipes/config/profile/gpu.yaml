# @package _global_
# vLLM rollouts and FSDP.
actor_rollout_ref:
  actor:
    strategy: fsdp
    use_dynamic_bsz: true
  rollout:
    name: vllm

critic:
  # verl's v1 trainers read this key alone, also for the critic's updates.
  ppo_infer_max_token_len_per_gpu: ${.ppo_max_token_len_per_gpu}
