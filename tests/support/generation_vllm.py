"""vLLM's real `AsyncLLM` and output processing, around a scripted core in the place of the GPU."""

import asyncio
import inspect
from types import SimpleNamespace
from unittest import mock

import numpy as np
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, EngineCoreRequest, FinishReason
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.input_processor import InputProcessor
from vllm.v1.engine.output_processor import OutputProcessor
from vllm.v1.outputs import LogprobsLists

# Newer releases send a step's log-probabilities in one batch.
PACKS_LOGPROBS = "packed_logprobs" in EngineCoreOutputs.__struct_fields__


class ScriptedCore:
    """Sample `i` of every request gets `scripts[i]`, one token a step. The prompt [0] never ends."""

    def __init__(self, scripts):
        self.resources = SimpleNamespace(engine_dead=False)
        self.scripts = scripts
        self.running = {}
        self.aborted = []

    async def add_request_async(self, request):
        index = int(request.request_id.partition("_")[0]) if "_" in request.request_id else 0
        tokens, reason = ([], None) if request.prompt_token_ids == [0] else self.scripts[index]
        self.running[request.request_id] = (list(tokens), reason, request.params.logprobs is not None)

    async def abort_requests_async(self, request_ids):
        self.aborted += request_ids
        for request_id in request_ids:
            self.running.pop(request_id, None)

    async def get_output_async(self):
        await asyncio.sleep(0.001)
        if self.resources.engine_dead:
            raise RuntimeError("the GPU fell off the bus")
        outputs, logged = [], []
        for request_id, (tokens, reason, with_logprobs) in list(self.running.items()):
            new = [tokens.pop(0)] if tokens else []
            finish = FinishReason[reason.upper()] if reason and not tokens else None
            if new or finish is not None:
                outputs.append(EngineCoreOutput(request_id, new, finish_reason=finish))
                logged.append(new if with_logprobs else [])
            if finish is not None:
                del self.running[request_id]
        if PACKS_LOGPROBS:
            return EngineCoreOutputs(outputs=outputs, packed_logprobs=logprobs_of(*logged))
        for output, tokens in zip(outputs, logged, strict=True):
            output.new_logprobs = logprobs_of(tokens)
        return EngineCoreOutputs(outputs=outputs)

    def shutdown(self, timeout=None):
        self.running.clear()


def logprobs_of(*outputs):
    ids, ends = np.array([[token] for tokens in outputs for token in tokens]), np.cumsum([0, *map(len, outputs)])
    return LogprobsLists(ids, np.full(ids.shape, -0.5), np.ones(len(ids), int), ends.tolist()) if len(ids) else None


class ScriptedLLM(AsyncLLM):
    """Has the attributes that either of the tested releases reads."""

    def __init__(self, tokenizer, scripts):
        def process_inputs(request_id, prompt, params, **_):
            return EngineCoreRequest(request_id, prompt["prompt_token_ids"], None, params.clone(), None, 0, *[None] * 3)

        no_stats = {"log_stats", "collect_stats"} & inspect.signature(OutputProcessor).parameters.keys()
        self.engine_core = ScriptedCore(scripts)
        self.output_processor = OutputProcessor(tokenizer, **dict.fromkeys(no_stats, False))
        self.input_processor = SimpleNamespace(
            process_inputs=process_inputs,
            process_inputs_async=mock.AsyncMock(side_effect=process_inputs),
            assign_request_id=InputProcessor.assign_request_id,
        )
        self.renderer = SimpleNamespace(get_tokenizer=lambda: tokenizer, shutdown=lambda: None, mm_processor_cache=None)
        self.vllm_config = SimpleNamespace(
            cache_config=SimpleNamespace(kv_sharing_fast_prefill=False),
            parallel_config=SimpleNamespace(enable_fault_tolerance=False),
        )
        self.scheduler_config = SimpleNamespace(max_num_queued_reqs=None, max_num_queued_tokens=None)
        self._dp_lora_manager = mock.AsyncMock()
        self.model_config = SimpleNamespace(is_encoder_decoder=False)
        self.output_handler = self.logger_manager = None
        self.log_requests = self.log_stats = self.collect_stats = False
        self._supported_tasks = ("generate",)
