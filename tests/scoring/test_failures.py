"""What a failure is worth, how it is reported, and when it stops the run."""

import asyncio
import pickle

import pytest

from reward_managers import Sample, Scorer, ScoringError, Status, errors, read_ledger
from reward_managers.errors import SampleFailure
from reward_managers.scoring.failure_guard import FailureGuard
from tests.support.functions import obey

FAILURE = SampleFailure(Status.ERROR, "ValueError", "no", "Traceback")


def trips(failed, total, rate=0.5):
    guard = FailureGuard(rate)
    tickets = guard.admit(["s"] * total)
    for number in failed:
        guard.count(tickets[number], FAILURE, Sample("s", "x", 1))
    return guard.fatal_error is not None


@pytest.mark.parametrize(
    ("failed", "total", "rate", "expected"),
    [
        (range(15), 15, 0.5, False),
        (range(16), 16, 0.5, True),
        (range(16), 32, 0.5, False),
        (range(17), 32, 0.5, True),
        (range(0, 4096, 2), 4096, 0.5, False),
        (range(1000, 1128), 4096, 0.5, False),
        (range(1000, 1129), 4096, 0.5, True),
        (range(1128, 999, -1), 4096, 0.5, True),
        (range(0, 4096, 20), 4096, 0.5, False),
        (range(0, 256, 17), 256, 0.0, True),
        (range(0, 4096, 18), 4096, 0.0, False),
        (range(4096), 4096, 1.0, False),
    ],
)
def test_the_guard(failed, total, rate, expected):
    assert trips(failed, total, rate) == expected


async def obey_soon(**arguments):
    if arguments["solution_str"].lstrip("-").isdigit():
        await asyncio.sleep(0.05)
    return obey(**arguments)


def samples(*responses):
    return [Sample("s", response, 1, n_tokens=len(response)) for response in responses]


def test_failures_that_finish_first_are_no_outage():
    async def gather():
        return await asyncio.gather(*map(scorer.ascore_rollout, samples(*["raise", "1", "1"] * 30)))

    with Scorer(obey_soon) as scorer:
        assert sum(verdict.reward for verdict in asyncio.run(gather())) == 60


def test_empty_responses_neither_fail_nor_dilute():
    with Scorer(obey_soon) as scorer:
        scorer.score(samples(*[""] * 100, "1"))
        with pytest.raises(ScoringError, match="16 of the last 17"):
            scorer.score(samples(*["", "", "raise"] * 16))


def test_the_first_failure_of_each_kind_is_logged_with_its_traceback(caplog):
    with Scorer(obey_soon) as scorer:
        scorer.score(samples("raise", "raise", "none", "none", "raise"))
    assert len(caplog.records) == 2
    assert "in obey" in caplog.records[0].getMessage()


def test_a_failure_is_shaped_and_its_acc_is_a_wrong_answers():
    options = {"max_resp_len": 6, "overlong_buffer_cfg": {"enable": True, "len": 2}}
    with Scorer(obey_soon, **options) as scorer:
        verdicts = scorer.score(samples("1", "-1", "-1", "raise"))
        assert [verdict.reward for verdict in verdicts] == [1, -1, -1, -1.5]
        assert scorer.extra_info.of_batch(verdicts)["acc"] == [1, -1, -1, -1]


def test_a_built_in_verifier_fails_at_its_lowest_score():
    with Scorer() as scorer:
        (verdict,) = scorer.score([Sample("math_dapo", "Answer: 1", None)])
        row = scorer.extra_info.of_rollout(verdict)
    assert (verdict.reward, row["acc"], row["pred"], row["has_reward"]) == (-1, False, "", False)


@pytest.mark.parametrize(
    ("values", "expected"),
    [((3, "a", 4), [(3, None), (0, "a"), (4, "")]), (("a", 3, 4), [("a", None), ("3", None), ("4", None)])],
)
def test_a_key_of_the_reward_loop_keeps_its_first_type_and_loses_no_value(values, expected):
    async def note(data_source, solution_str, ground_truth, extra_info):
        return {"score": 1, "note": ground_truth}

    with Scorer(note) as scorer:
        rows = [
            scorer.extra_info.of_rollout(verdict)
            for verdict in scorer.score([Sample("s", "x", value) for value in values])
        ]
    assert [(row["note"], row.get("note_text")) for row in rows] == expected


def test_a_stopped_batch_is_still_accounted_for(tmp_path):
    ledger = str(tmp_path / "ledger.db")
    with Scorer(obey_soon, ledger=ledger) as scorer, pytest.raises(ScoringError):
        scorer.score(samples(*["raise"] * 40))
    assert [record["status"] for record in read_ledger(ledger).rollouts()] == ["error"] * 40


@pytest.mark.parametrize("error", [FAILURE, errors.ConfigError("a"), ScoringError("b"), errors.MissingExtraError("c")])
def test_errors_pickle(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy)) == (type(error), str(error))
