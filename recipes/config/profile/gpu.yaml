# @package _global_
# vLLM rollouts and FSDP.
actor_rollout_ref:
  actor:
    strategy: fsdp
    use_dynamic_bsz: true
  rollout:
    name: vllm
