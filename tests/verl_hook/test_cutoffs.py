"""Which rollouts count as cut off: in both protocols, and through verl's own agent loop worker and loops."""

import asyncio
from types import SimpleNamespace

import numpy as np
import pytest
from omegaconf import OmegaConf
from verl import DataProto
from verl.experimental.agent_loop.agent_loop import AgentLoopWorker
from verl.experimental.agent_loop.tool_agent_loop import ToolAgentLoop
from verl.workers.rollout.replica import TokenOutput

from recipes.train import compose
from reward_managers import NaiveRewardManager
from reward_managers.integrations.verl.managers.handoff import STOP_COLUMN
from reward_managers.integrations.verl.trainers import agent_workers
from tests.support.batches import PROTOCOLS, column, make_batch, objects, score
from tests.support.same_verdicts import CALL
from tests.support.verl_runs import ROOT

CONTEXT = 4096
OPTIONS = {
    "exclude_truncated": True,
    "verifiers": {"source": {"type": "math", "cutoff_score": -0.5}},
    "ledger": False,
}


@pytest.fixture(scope="module")
def model(tokenizer, tmp_path_factory):
    from transformers import LlamaConfig

    folder = tmp_path_factory.mktemp("model")
    tokenizer.save_pretrained(folder)
    LlamaConfig(max_position_embeddings=CONTEXT, architectures=["LlamaForCausalLM"]).save_pretrained(folder)
    return str(folder)


def cut_off(tokenizer, protocol, responses, rollout=None, model=None, **columns):
    """Scores each response after a prompt of one token."""
    rollout = {"response_length": CONTEXT, **(rollout or {})}
    config = OmegaConf.create({"actor_rollout_ref": {"rollout": rollout, "model": model or {}}})
    found = []
    with NaiveRewardManager(tokenizer, config=config, **OPTIONS) as manager:
        for response in responses:
            rewards, infos = score(manager, protocol, make_batch(tokenizer, [response], **columns))
            assert (rewards.sum() == -0.5) == infos[0]["excluded"]
            found += column(infos, "excluded")
    return found


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(("engine", "room"), [("vllm", CONTEXT - 1), ("sglang", CONTEXT - 2)])
@pytest.mark.parametrize("source", ["max_model_len", "path", "override_config"])
def test_a_rollout_that_fills_the_context_is_cut_off_unless_it_ended(tokenizer, model, protocol, engine, room, source):
    rollout = {"name": engine, "max_model_len": CONTEXT if source == "max_model_len" else None}
    settings = {"path": model, "override_config": {"max_position_embeddings": CONTEXT}}
    responses = [[100] * room, [100] * (room - 1) + [tokenizer.eos_token_id], [100] * (room - 1)]
    assert cut_off(tokenizer, protocol, responses, rollout, {source: settings.get(source)}) == [True, False, False]


def test_without_a_config_the_context_is_that_of_the_tokenizers_model(model):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    batch = make_batch(tokenizer, [[100] * (CONTEXT - 2)] * 2 + [[100] * 50], width=CONTEXT)
    with NaiveRewardManager(tokenizer, **OPTIONS) as manager:
        assert column(score(manager, "batch", batch)[1], "excluded") == [True, True, False]


def test_a_model_that_is_not_on_this_node_is_no_error(tokenizer):
    assert cut_off(tokenizer, "loop", ["7"], model={"path": "hdfs://cluster/model"}) == [False]


@pytest.mark.parametrize(
    ("protocol", "columns"),
    [
        ("batch", {"stop_reason": ["length"]}),
        ("loop", {"tool_extra_fields": [{"stop_reason": "length"}]}),
        ("loop", {"tool_extra_fields": [{"stop_reason": "length"}], STOP_COLUMN: ["completed"]}),
    ],
)
def test_a_users_loop_may_state_the_stop_reason(tokenizer, protocol, columns):
    assert cut_off(tokenizer, protocol, ["so far", "all<|im_end|>"], **columns) == [True, False]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_without_the_hook_only_verls_tool_loop_is_cut_off_at_an_unanswered_call(tokenizer, protocol):
    texts = [CALL, CALL.replace("}}", "}"), r"\boxed{1}", f"<think>{CALL}</think>1"]
    responses = [f"{text}<|im_end|>" for text in texts]
    tools = {"agent": {"default_agent_loop": "tool_agent"}}
    assert cut_off(tokenizer, protocol, responses, tools) == [True, False, False, False]
    assert cut_off(tokenizer, protocol, responses[:1], agent_name=["tool_agent"]) == [True]
    assert cut_off(tokenizer, protocol, responses[:1], tools, agent_name=["ends_on_submit"]) == [False]
    assert cut_off(tokenizer, protocol, responses[:1], tools | {"multi_turn": {"max_assistant_turns": 1}}) == [False]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_verl_does_not_pass_on_the_loop_that_a_data_set_names(tokenizer, protocol):
    asks, default = [f"{CALL}<|im_end|>"], {"agent": {"default_agent_loop": "single_turn_agent"}}
    multi_turn = default | {"multi_turn": {"enable": True}}
    assert cut_off(tokenizer, protocol, [*asks, "1<|im_end|>"], multi_turn) == [True, False]
    assert cut_off(tokenizer, protocol, asks, multi_turn, agent_name=["single_turn_agent"]) == [False]
    assert cut_off(tokenizer, protocol, asks, default, __num_turns__=[4]) == [True]
    assert cut_off(tokenizer, protocol, asks, default, __num_turns__=[2]) == [False]
    assert cut_off(tokenizer, protocol, asks, {"agent": {"default_agent_loop": "mine"}}, __num_turns__=[4]) == [False]


def test_verls_numpy_columns_leave_the_extra_info_fit_for_json(tokenizer):
    batch = make_batch(tokenizer, ["1<|im_end|>"])
    batch.non_tensor_batch["__num_turns__"] = np.array([2])
    config = OmegaConf.create({"actor_rollout_ref": {"rollout": {"response_length": CONTEXT}}})
    with NaiveRewardManager(tokenizer, config=config, **OPTIONS) as manager:
        assert score(manager, "loop", batch)[1][0]["excluded"] is False


class Engine:
    """Plays one turn for each call. It stops `free` positions before the context's end, and reports as verl does."""

    def play(self, turns, free=0, reasons=("completed", "completed")):
        self.turns, self.free, self.reasons = iter(turns), free, reasons

    async def generate(self, prompt_ids, **_):
        ids, room = next(self.turns), CONTEXT - self.free - len(prompt_ids)
        return TokenOutput(token_ids=ids[:room], stop_reason=self.reasons[len(ids) > room])


@pytest.fixture(scope="module")
def worker(tokenizer, model):
    """verl's agent loop worker, joined by the hook."""
    settings = [
        "profile=cpu",
        f"actor_rollout_ref.model.path={model}",
        "actor_rollout_ref.rollout.name=vllm",
        "actor_rollout_ref.rollout.calculate_log_probs=false",
        "data.max_prompt_length=128",
        f"data.max_response_length={CONTEXT}",
        f"actor_rollout_ref.rollout.multi_turn.function_tool_path={ROOT}/recipes/calculator.py",
    ]
    config = compose("grpo", settings)
    with NaiveRewardManager(tokenizer, config=config, **OPTIONS) as manager:
        rewards = SimpleNamespace(compute_score=SimpleNamespace(remote=manager.run_single))
        worker = AgentLoopWorker(config, Engine(), reward_loop_worker_handles=[rewards])
        agent_workers.join(worker, hold_info=False)
        yield worker
        agent_workers.leave(worker)


def generated(worker, turns, loop="single_turn_agent", max_turns=None, limit=CONTEXT, **engine):
    """Returns whether one rollout is excluded, and its reward."""
    rollout = worker.config.actor_rollout_ref.rollout
    rollout.response_length, rollout.multi_turn.max_assistant_turns = limit, max_turns
    worker.llm_client.play(map(worker.tokenizer.encode, turns), **engine)
    columns = {
        "raw_prompt": [{"role": "user", "content": "3 + 4?"}],
        "data_source": "source",
        "reward_model": {"ground_truth": "7"},
        "agent_name": loop,
    }
    prompts = DataProto(non_tensor_batch={name: objects([value]) for name, value in columns.items()})
    output = asyncio.run(worker.generate_sequences(prompts))
    return bool(output.non_tensor_batch["excluded"][0]), float(output.batch["rm_scores"].sum())


ANSWER, ENDLESS, ASKS = r"\boxed{7}<|im_end|>", r"\boxed{7}" + " and" * CONTEXT, f"{CALL}<|im_end|>"
CUT, RIGHT = (True, -0.5), (False, 1)
SGLANG, TOOLS = {"free": 2, "reasons": ("stop", "length")}, {"loop": "tool_agent"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("turns", "settings", "expected"),
    [
        pytest.param([ENDLESS], {}, CUT, id="vLLM's context"),
        pytest.param([ENDLESS], SGLANG, CUT, id="the engine says length"),
        pytest.param([r"\boxed{7}"], {"reasons": ["aborted"]}, CUT, id="aborted"),
        pytest.param([r"\boxed{7}"], SGLANG, RIGHT, id="a stop string"),
        pytest.param([ANSWER], {"reasons": ["length"]}, RIGHT, id="an end token at the limit"),
        pytest.param([ASKS, ENDLESS], TOOLS, CUT, id="the context in a later turn"),
        pytest.param([ASKS, ANSWER], TOOLS | {"max_turns": 2}, RIGHT, id="an answer in the last turn"),
        pytest.param([ASKS, ASKS], TOOLS | {"max_turns": 2}, CUT, id="a call in the last turn"),
        pytest.param([rf"\boxed{{7}} {ASKS}"], TOOLS | {"max_turns": 1}, RIGHT, id="a call in the only turn"),
        pytest.param([f"<tool_call>{{</tool_call>{ANSWER}"], TOOLS, RIGHT, id="a malformed call"),
    ],
)
def test_through_verls_worker(worker, turns, settings, expected):
    assert generated(worker, turns, **settings) == expected


@pytest.mark.slow
def test_a_subclass_of_the_tool_loop_may_call_it_by_keyword(worker, monkeypatch):
    generate = ToolAgentLoop._handle_generating_state

    async def by_keyword(loop, data, settings):
        return await generate(loop, agent_data=data, sampling_params=settings)

    monkeypatch.setattr(ToolAgentLoop, "_handle_generating_state", by_keyword)
    assert generated(worker, [ASKS, ASKS], **TOOLS, max_turns=2) == CUT


@pytest.mark.slow
@pytest.mark.parametrize("spare", [0, 3])
def test_a_tools_output_that_does_not_fit_cuts_the_rollout_off(worker, spare):
    assert generated(worker, [ASKS], **TOOLS, limit=len(worker.tokenizer.encode(ASKS)) + spare) == CUT
