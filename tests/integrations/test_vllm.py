"""Against vLLM's real classes, and in real Ray. tests/vllm_engine has vLLM's engine core."""

import asyncio
import os
import re
import subprocess
import sys
from collections import Counter
from unittest import mock

import pytest

from reward_managers import ConfigError, read_ledger
from reward_managers.errors import GenerationError
from reward_managers.integrations.generation import Request, ScoredGenerator

pytestmark = [pytest.mark.slow, pytest.mark.vllm]

THREAD = "reward.reward_kwargs.isolation=thread"


@pytest.fixture(autouse=True)
def _no_usage_reports(monkeypatch):
    monkeypatch.setenv("VLLM_NO_USAGE_STATS", "1")


def equal(data_source, solution_str, ground_truth, extra_info):
    return solution_str == ground_truth


def run(tokenizer, scripts, scenario, **sampling):
    from vllm import SamplingParams

    from reward_managers.integrations.vllm import VLLMEngine
    from tests.support.generation_vllm import ScriptedLLM

    async def main():
        llm = ScriptedLLM(tokenizer, scripts)
        params = SamplingParams(n=len(scripts), **sampling)
        generator = ScoredGenerator(VLLMEngine(llm, params), tokenizer, [THREAD], compute_score=equal)
        assert params.output_kind.name == "CUMULATIVE"  # the caller's own is not changed
        try:
            return await scenario(llm, asyncio.create_task(generator.generate(Request([5, 6], "quiz", "one two"))))
        finally:
            await generator.aclose()
            llm.shutdown()

    return asyncio.run(main())


async def result(llm, task):
    return await task


async def underway(llm):
    while not any(not tokens for tokens, *_ in llm.engine_core.running.values()):
        await asyncio.sleep(0.001)


def test_samples_that_end_at_different_times_all_arrive_in_order(tokenizer):
    eos, right = tokenizer.eos_token_id, tokenizer.encode("one two")
    scripts = [(right * 4, "length"), ([*right, eos], "stop"), ([], "stop"), ([eos], "stop")]
    group = run(tokenizer, scripts, result, logprobs=0)
    assert [sample.token_ids for sample in group.completions] == [right * 4, [*right, eos], [eos], [eos]]
    assert [sample.logprobs for sample in group.completions] == [[-0.5] * 8, [-0.5] * 3, [0.0], [-0.5]]
    assert group.reward_scores == [0, 1, 0, 0]
    assert all(verdict.has_reward for verdict in group.verdicts)


def test_a_stop_string_is_scored_since_it_is_trained_on(tokenizer):
    group = run(tokenizer, [(tokenizer.encode("one two three"), "length")], result, stop=["two"])
    assert (group.reward_scores, group.completions[0].finish_reason) == ([1], "stop")


def test_an_abort_by_the_engine(tokenizer):
    async def abort(llm, task):
        while len(llm.engine_core.running) != 2 or any(tokens for tokens, *_ in llm.engine_core.running.values()):
            await asyncio.sleep(0.001)
        await llm.abort(list(llm.output_processor.external_req_ids))
        return await task

    group = run(tokenizer, [([], None), ([7, 8, 9], None), ([tokenizer.eos_token_id], "stop")], abort)
    assert [sample.aborted for sample in group.completions] == [True, True, False]
    assert [verdict.status for verdict in group.verdicts] == ["empty", "ok", "ok"]


def test_a_request_that_is_given_up_leaves_the_engine(tokenizer):
    async def give_up(llm, task):
        await underway(llm)
        task.cancel()
        while llm.engine_core.running:
            await asyncio.sleep(0.001)
        return len(llm.engine_core.aborted)

    assert run(tokenizer, [([7], None)] * 2, give_up) == 2


def test_the_engines_death_reaches_the_consumer_with_its_cause(tokenizer):
    async def crash(llm, task):
        await underway(llm)
        llm.engine_core.resources.engine_dead = True
        await task

    with pytest.raises(GenerationError, match=r"engine is dead: EngineGenerateError.*fell off the bus"):
        run(tokenizer, [([7], None)], crash)


@pytest.mark.parametrize("token", [-100, 49152])
def test_a_token_outside_the_vocabulary_never_reaches_the_engine(tokenizer, token):
    from vllm import SamplingParams

    from reward_managers.integrations.vllm import VLLMEngine

    llm = mock.Mock(errored=False, **{"model_config.get_vocab_size.return_value": 49152})
    with pytest.raises(GenerationError, match=f"token id {token}.*0 to 49151"):
        asyncio.run(VLLMEngine(llm, SamplingParams()).generate(Request([5, token], "quiz", "")))
    llm.generate.assert_not_called()


def test_an_actor_whose_engine_is_dead_or_closed_costs_no_request(cluster, tokenizer):
    import ray
    from vllm import SamplingParams

    from reward_managers.integrations.vllm import GenerationActor, stream

    def engine(dead=False):
        from tests.support.generation_vllm import ScriptedLLM

        llm = ScriptedLLM(tokenizer, [(tokenizer.encode("#### 7"), "stop")])
        llm.engine_core.resources.engine_dead = dead
        return llm

    start = GenerationActor.options(num_cpus=0).remote
    dead, live = (start(build, SamplingParams(), verifiers="math") for build in (lambda: engine(True), engine))
    for _ in range(2):
        outcomes = stream([dead, live], [Request([5], "sums", "7") for _ in range(6)])
        assert [outcome.result().reward_scores for _, outcome in outcomes] == [[1]] * 6
    ray.get(live.close.remote())
    [(_, outcome)] = stream([dead, live], [Request([5], "sums", "7")])
    assert re.search("No actor is left.*engine is dead.*is closed", str(outcome.exception()))


def test_the_actor_builds_its_engine_from_vllms_arguments_after_checking_the_rest():
    from vllm import AsyncEngineArgs, SamplingParams
    from vllm.v1.engine.async_llm import AsyncLLM

    from reward_managers.integrations.vllm.actor import _GenerationActor

    arguments = mock.NonCallableMock(AsyncEngineArgs)
    with mock.patch.object(AsyncLLM, "from_engine_args", autospec=True) as build:
        with pytest.raises(ConfigError, match="SamplingParams"):
            _GenerationActor(arguments, {"n": 4})
        with pytest.raises(ConfigError, match="dapo"):
            _GenerationActor(arguments, SamplingParams(), ["reward_manager=dappo"])
        with pytest.raises(ConfigError, match="AsyncEngineArgs"):
            _GenerationActor("a/model", SamplingParams())
        build.assert_not_called()
        _GenerationActor(arguments, SamplingParams())
    build.assert_called_once_with(arguments)


def test_the_manuals_actor_also_when_it_is_full(cluster, tokenizer, tmp_path, pytestconfig):
    import ray

    def engine():
        from tests.support.generation_vllm import ScriptedLLM

        return ScriptedLLM(tokenizer, [(tokenizer.encode(rf"\boxed{{{n}}}"), "stop") for n in range(8)])

    file = tmp_path / "reward.yaml"
    file.write_text("reward: {reward_kwargs: {verifiers: math}}")
    page = (pytestconfig.rootpath / "docs/guides/other-trainers.md").read_text()
    *example, closing = re.search(r"```python\n(from vllm .*?)```", page, re.DOTALL)[1].splitlines()
    example = "\n".join(example).replace("num_gpus=1", "num_gpus=0").replace("reward.yaml", str(file))
    names = {"ray": ray, "engine": engine, "requests": [Request([5], "sums", "2")]}
    exec(example.replace("AsyncEngineArgs(model=model_name)", "engine"), names)
    assert names["group"].reward_scores == [0, 0, 1, 0, 0, 0, 0, 0]

    # More than the 1,000 calls that Ray admits by default.
    endless = [Request([0], "sums", "2") for _ in range(1010)]
    first, *rest = [names["actor"].generate.remote(request) for request in endless]
    while not ray.wait([first], timeout=0.05)[0]:
        ray.get(names["actor"].call_engine.remote("abort", endless[0].request_id))
    assert all(completion.aborted for completion in ray.get(first).completions)
    exec(closing, names)
    for reference in rest:
        with pytest.raises(GenerationError):
            ray.get(reference)


def test_the_recipe_with_smollm2_and_a_buffer_that_two_actors_share(cluster, ledger, pytestconfig):
    command = [sys.executable, "-m", "recipes.vllm_actor", "--cpu", f"reward.reward_kwargs.ledger={ledger}"]
    assert os.environ["RAY_ADDRESS"] == cluster.address
    printed = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True, timeout=240)

    assert "The shared buffer holds 16 responses." in printed
    assert re.search(r"val +Madrid rewards \[1\.\d+\]", printed)
    rows = list(read_ledger(ledger).rollouts())
    assert Counter((row["split"], row["status"]) for row in rows) == {("train", "ok"): 16, ("val", "ok"): 1}
    novelties = [row["components"]["novelty"] for row in rows]
    assert min(novelties) < max(novelties) == 1
