import asyncio
import itertools
import threading

import numpy as np
import pytest

from reward_managers import ConfigError, InputError, Scorer, ScoringError, read_ledger
from reward_managers.errors import GenerationError
from reward_managers.integrations.generation import Completion, Request, ScoredGenerator
from tests.support.generation import EOS, Letters, ScriptedEngine, request, said

THREAD = "reward.reward_kwargs.isolation=thread"


def equal(data_source, solution_str, ground_truth, extra_info):
    return 1.0 if solution_str == ground_truth else -1.0


def run(scenario, reward=(THREAD,), compute_score=equal, **options):
    async def main():
        engine = ScriptedEngine()
        generator = ScoredGenerator(engine, Letters(), reward, compute_score=compute_score, **options)
        try:
            return await asyncio.wait_for(scenario(generator, engine), 60)
        finally:
            await generator.aclose()

    return asyncio.run(main())


def generate(asked, *args, **options):
    return run(lambda generator, engine: generator.generate(asked), *args, **options)


async def hang():
    await asyncio.Event().wait()


def test_scores_and_metrics():
    group = generate(request(said("yes"), said("no"), said("no"), Completion([121], "length")))
    assert group.reward_scores == [1, -1, -1, -1]
    expected = {
        "objective/verifiable_reward": -0.5,
        "objective/verifiable_correct_rate": 0.25,
        "objective/quiz_correct_rate": 0.25,
        "generation/stop_rate": 0.75,
        "reward/status/ok": 1,
    }
    assert expected.items() <= group.reward_metrics.items()


def test_each_verifier_of_a_composed_reward_has_its_metrics():
    parts = {"sum": {"type": "math_dapo", "weight": 2}, "tag": {"type": "qa"}}
    verifiers = {"quiz": {"type": "sum", "parts": parts, "cutoff_score": -5}}
    asked = request(said("Answer: 7"), said("Answer: 8"), Completion([55], "length"), said("Answer: 7"), truth="7")
    group = generate(asked, {"reward": {"reward_kwargs": {"verifiers": verifiers}}}, None)
    assert group.reward_scores == [3, -2, -5, 3]
    assert group.reward_metrics["objective/sum_correct_rate"] == 0.5
    assert (group.reward_metrics["objective/sum_reward"], group.reward_metrics["objective/tag_reward"]) == (0, 0.5)


@pytest.mark.parametrize(("skip", "text"), [(True, ""), (False, "<eos>")])
def test_an_empty_response_that_stopped_is_scored_with_its_eos(skip, text):
    reward = [THREAD, f"reward.reward_kwargs.skip_special_tokens={skip}"]
    group = generate(request(Completion([], "stop", []), truth=text), reward)
    assert group.completions == [Completion([EOS], "stop", [0.0])]
    assert (group.reward_scores, group.verdicts[0].status) == ([1], "ok")


def test_an_abort_is_empty_or_marked():
    group = generate(request(Completion([], "abort"), Completion([121], "abort"), Completion([], "error"), said("yes")))
    assert [verdict.status for verdict in group.verdicts] == ["empty", "ok", "empty", "ok"]
    assert [completion.aborted for completion in group.completions] == [True, True, True, False]
    assert (group.completions[0].token_ids, group.reward_metrics["generation/aborted_rate"]) == ([], 0.75)


def test_a_sample_that_ended_in_an_error_has_no_reward():
    group = generate(request(Completion(Letters().encode("yes"), "error"), said("yes")), exclude_failed=True)
    assert [(verdict.status, verdict.excluded) for verdict in group.verdicts] == [("error", True), ("ok", False)]
    assert "finish_reason='error'" in group.verdicts[0].cause


def test_a_sample_that_ends_in_eos_at_the_limit_is_not_cut_off():
    asked = request(Completion(said("Answer: 7").token_ids, "length"), Completion([55], "length"), truth="7")
    assert generate(asked, (), None, verifiers={"quiz": {"type": "math", "cutoff_score": -1}}).reward_scores == [1, -1]


def test_a_scorer_is_a_reward_and_its_function_sees_the_whole_sample():
    seen = []
    scorer = Scorer(lambda sample: seen.append(sample) or 1, signature="sample", isolation="thread")
    prompt = [{"role": "user", "content": "Well?"}]
    generate(request(said("yes"), prompt=prompt, step=3, request_id="r"), scorer, None)
    assert [(one.prompt, one.step, one.n_tokens, one.group_id) for one in seen] == [(prompt, 3, 4, "r")]


def test_a_token_that_cannot_be_decoded_costs_its_sample_only():
    group = generate(request(Completion([-1], "length"), said("yes")))
    assert [verdict.status for verdict in group.verdicts] == ["error", "ok"]


def test_scoring_and_generating_go_on_at_the_same_time():
    scoring, generated = threading.Event(), threading.Event()

    async def blocking(data_source, solution_str, ground_truth, extra_info):
        scoring.set()
        return generated.wait(30)  # even a reward that blocks its event loop leaves the engine's free

    async def second():
        while not scoring.is_set():
            await asyncio.sleep(0.001)
        generated.set()
        return [said("b")]

    async def scenario(generator, engine):
        return await asyncio.gather(generator.generate(request(said("a"))), generator.generate(request(second)))

    assert [group.reward_scores for group in run(scenario, (), blocking)] == [[1], [1]]


def raising(error):
    async def script():
        raise error

    return script


async def too_many():
    return [said("a"), said("b")]


async def nonsense():
    return ["text"]


def test_every_request_gets_exactly_one_result_or_exception():
    causes = [
        (raising(RuntimeError("engine dead")), "RuntimeError: engine dead"),
        (raising(SystemExit(3)), "SystemExit"),
        (raising(asyncio.CancelledError()), "was cancelled"),
        (too_many, "2 samples, not 1"),
        (nonsense, "AttributeError"),
    ]
    requests = [request(script) for script, _ in causes] + [request(said("yes"))]

    async def scenario(generator, engine):
        return [pair async for pair in generator.stream(requests)]

    outcomes = sorted(run(scenario, max_pending=2), key=lambda pair: requests.index(pair[0]))
    assert [asked for asked, _ in outcomes] == requests
    for (_, outcome), (_, cause) in zip(outcomes, causes, strict=False):
        with pytest.raises(GenerationError, match=cause):
            outcome.result()
    assert outcomes[-1][1].result().reward_scores == [1]


def test_an_engine_that_hangs_and_ignores_its_cancellation_times_out():
    cancelled = []

    async def deaf():
        try:
            await hang()
        except asyncio.CancelledError:
            cancelled.append(True)
            await hang()

    with pytest.raises(GenerationError, match="timed out"):
        generate(request(deaf), timeout=2)
    assert cancelled


def test_a_broken_reward_fails_every_request_and_spares_the_engine():
    async def scenario(generator, engine):
        for _ in range(2):
            with pytest.raises(ScoringError):
                await generator.generate(request(*[said("a")] * 20))
        return engine.started

    assert run(scenario, compute_score=lambda *_: None) == 1


def test_closing_answers_those_that_run_and_those_that_wait():
    async def scenario(generator, engine):
        tasks = [asyncio.create_task(generator.generate(request(hang))) for _ in range(3)]
        while not engine.started:
            await asyncio.sleep(0)
        await generator.aclose()
        return await asyncio.gather(*tasks, return_exceptions=True)

    assert [type(outcome) for outcome in run(scenario, max_pending=1)] == [GenerationError] * 3


def test_slow_scoring_holds_the_engine_back():
    release = threading.Event()

    async def scenario(generator, engine):
        tasks = [asyncio.create_task(generator.generate(request(said("a")))) for _ in range(20)]
        while engine.started < 3:
            await asyncio.sleep(0.001)
        await asyncio.sleep(0.05)  # time for a fourth to start, if it could
        started = engine.started
        release.set()
        return started, len(await asyncio.gather(*tasks))

    assert run(scenario, compute_score=lambda *_: release.wait(30), max_pending=3) == (3, 20)


def test_a_slow_consumer_holds_the_requests_back():
    read = itertools.count()

    async def scenario(generator, engine):
        outcomes = generator.stream(request(said("a")) for _ in read)
        await anext(outcomes)
        await asyncio.sleep(0.05)
        await outcomes.aclose()

    run(scenario, max_pending=3)
    assert next(read) == 3


def test_the_ledger_has_every_sample_also_the_lost_ones(ledger):
    async def scenario(generator, engine):
        attempt = await generator.next_attempt()
        await generator.generate(request(said("yes"), Completion([1], "length"), step=2, attempt=attempt))
        await generator.generate(request(said("yes"), step=2, split="val", attempt=attempt))
        with pytest.raises(GenerationError):
            await generator.generate(request(raising(OSError()), step=3, attempt=attempt))
        return attempt

    assert [run(scenario, [THREAD, f"reward.reward_kwargs.ledger={ledger}"]) for _ in range(2)] == [0, 1]
    rows = list(read_ledger(ledger).rollouts())
    summary = [(row["step"], row["split"], row["status"]) for row in rows]
    assert summary == [(2, "train", "ok"), (2, "train", "ok"), (2, "val", "ok"), (3, "train", "missing")]
    assert rows[0]["group_id"] == rows[1]["group_id"] != rows[2]["group_id"]
    assert len({row["prompt_id"] for row in rows} - {None}) == 1 and rows[3]["prompt_id"]
    assert rows[1]["traces"] == [{"prompt_tokens": 3, "response_tokens": 1, "truncated": True}]


def test_a_prompt_may_be_an_array_of_messages_as_in_a_parquet_file(ledger):
    prompt = np.array([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Well?"}])
    options = [THREAD, f"reward.reward_kwargs.ledger={ledger}", "reward.reward_kwargs.ledger_text_chars=99"]
    generate(request(said("yes"), prompt=prompt), options)
    assert [row["prompt"] for row in read_ledger(ledger).rollouts()] == ["system: Be brief.\n\nuser: Well?"]


def test_misuse():
    async def twice(generator, engine):
        first = asyncio.create_task(generator.generate(request(hang, request_id="same")))
        await asyncio.sleep(0)
        with pytest.raises(InputError, match="'same'"):
            await generator.generate(request(hang, request_id="same"))
        first.cancel()

    run(twice)
    with pytest.raises(ConfigError, match="openai/gsm8k"):
        generate(request(hang, source="my/gsm8k"), (), None)
    with pytest.raises(ConfigError, match="max_pending"):
        generate(request(hang), max_pending=0)
    with pytest.raises(InputError, match="tokenize"):
        Request("What is 2+2?", "quiz", "4")
    with pytest.raises(InputError, match="'eval'"):
        request(hang, split="eval")
    with pytest.raises(InputError, match=r"stop, length.*not 'eos_token'"):
        Completion([1], "eos_token")
    with pytest.raises(InputError, match="2 values for 1 tokens"):
        Completion([1], "stop", response_mask=[1, 0])
