"""A user's own agent loop and manager. The loop injects the faults, and notes every rollout that it is asked for."""

from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop
from verl.trainer.ppo.v1 import AgentLoopManagerTQ

from tests.support.verl_faults import PLAN, is_faulty, note


class FaultyLoop(SingleTurnAgentLoop):
    async def run(self, sampling_params, **kwargs):
        faulty = is_faulty(kwargs["extra_info"]["index"])
        status, response = PLAN[kwargs["session_id"]] if faulty else ("ok", None)
        split = "val" if sampling_params["temperature"] == 0 else "training"
        note("injected.jsonl", step=kwargs["global_steps"], split=split, status=status)
        if status == "missing":
            raise ConnectionError("the engine lost this request")
        output = await super().run(sampling_params, **kwargs)
        if faulty:
            output.response_ids = self.tokenizer.encode(response, add_special_tokens=False)
            output.response_mask = [1] * len(output.response_ids)
            output.response_logprobs = [-1.0] * len(output.response_ids)
        return output


class UsersManager(AgentLoopManagerTQ):
    def generate_sequences(self, prompts):
        note("users_manager.jsonl", prompts=len(prompts))
        super().generate_sequences(prompts)
