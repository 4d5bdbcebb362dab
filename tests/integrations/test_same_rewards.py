"""One reward file gives the same numbers in every trainer: on reasoning and tools, group rewards, and failures."""

import tempfile
from functools import partial
from pathlib import Path

import pytest

from reward_managers import read_ledger
from reward_managers.rollouts.messages import prompt_id
from tests.support import every_trainer as ways
from tests.support import verl_script
from tests.support.model_server import ModelServer, prefers_longer
from tests.support.same_verdicts import (
    FAILURE_CASES,
    FAILURE_OPTIONS,
    GROUP_CASES,
    GROUP_SIZE,
    TURN_CASES,
    TURN_OPTIONS,
    group_options,
    thinking_tokenizer,
)

pytestmark = pytest.mark.slow

EXTENDED, OTHERS = pytest.mark.extended, pytest.mark.others
# Each way in, and its marks.
WAYS = {
    "batch call": (partial(ways.verl, "batch"),),
    "run_single": (partial(ways.verl, "loop"),),
    "generator": (ways.generator,),
    "Scorer": (ways.library,),
    "score on text": (partial(ways.score_command, ways.flat),),
    "score on messages": (partial(ways.score_command, ways.chat),),
    "trl": (ways.trl_trainer, EXTENDED, pytest.mark.trl),
    "trl messages": (ways.trl_messages,),
    "trl's rewards step": (ways.trl_rewards_step, EXTENDED),
    "slime": (ways.slime_hook,),
    "ms-swift": (ways.swift_plugin, OTHERS),
    "service": (partial(ways.served, ways.by_batch_route), EXTENDED),
    "slime's route": (partial(ways.served, ways.by_slimes_route), EXTENDED),
    "OpenRLHF": (partial(ways.served, ways.by_openrlhf), OTHERS),
}
READ_TURNS = [name for name in WAYS if name != "trl's rewards step"]
SEE_GROUPS = [name for name in READ_TURNS if name not in ("run_single", "slime's route", "OpenRLHF")]
# `scripted` names the shared run of verl's real trainer that a test reads.
MAIN_PPO = pytest.param(None, "sync", id="main_ppo")


def through(names, *more):
    rows = [pytest.param(name, None, id=name, marks=WAYS[name][1:]) for name in names]
    return pytest.mark.parametrize(("way", "scripted"), [*rows, *more])


def validated(run, cases):
    """The ledger's rows from the run's first validation, which plays the same cases."""
    assert run.status == 0, run.output[-6000:]
    rows = []
    for index, group in enumerate(verl_script.VALIDATION, verl_script.FIRST_VALIDATION):
        name = prompt_id(group[0].source, f"{index}. {group[0].prompt}", group[0].truth)
        played = sorted(read_ledger(run.ledger).rollouts(step=0, prompt_id=name), key=lambda row: row["rollout_id"])
        rows += played[: len(set(map(id, group)))] if group[0] in cases else []
    return rows


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    return thinking_tokenizer(tmp_path_factory.mktemp("tokenizer"))


@pytest.fixture
def play(way, scripted, started, thinker, tmp_path, monkeypatch):
    """Sends cases in one way, and returns their rewards and the ledger's rows."""
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")

    def run(cases, options, manager="naive"):
        if scripted:
            rows = validated(started[scripted].result(), cases)
            return [row["reward"] for row in rows], rows
        reward = ways.RewardFile(Path(tempfile.mkdtemp(dir=tmp_path)), options, manager)
        return WAYS[way][0](cases, reward, thinker), list(read_ledger(reward.ledger).rollouts())

    return run


@through(READ_TURNS, MAIN_PPO)
def test_reasoning_and_tools(play, scripted):
    expected = [(case.status, case.reward, case.reason or "", case.cut_off) for case in TURN_CASES]
    for skip_special_tokens in [True] if scripted else [True, False]:
        rewards, rows = play(TURN_CASES, TURN_OPTIONS | {"skip_special_tokens": skip_special_tokens})
        assert rewards == [case.reward for case in TURN_CASES]
        recorded = [(row["status"], row["reward"], row["reason"] or "", row["traces"][-1]["truncated"]) for row in rows]
        assert sorted(recorded) == sorted(expected)


@through(SEE_GROUPS, MAIN_PPO)
def test_group_rewards(play):
    with ModelServer() as judge:
        judge.script = [prefers_longer]
        rewards, rows = play(GROUP_CASES, group_options(judge.url))
    assert rewards == [case.reward for case in GROUP_CASES]
    recorded = [(row["data_source"], row["status"], row["reward"], row["score"]) for row in rows]
    assert sorted(recorded) == sorted((case.source, case.status, case.reward, case.acc) for case in GROUP_CASES)
    assert len({row["prompt_id"] for row in rows} - {None}) == len(GROUP_CASES) / GROUP_SIZE


@through(["batch call", "run_single", "trl's rewards step", "generator", "score on text"])
def test_failures_deadlines_and_the_length_penalty(play, way):
    rewards, rows = play(FAILURE_CASES, FAILURE_OPTIONS, "dapo")

    # TRL makes groups of eight rows, and in a group a failure gets the lowest reward.
    lowered = {8: -2.25, 9: -2.25} if way == "trl's rewards step" else {}
    cases = [case._replace(reward=lowered.get(row, case.reward)) for row, case in enumerate(FAILURE_CASES)]
    # Where an empty rollout stays in the baseline, it gets its group's mean or, alone, its source's lowest score.
    for_empty = iter({"trl's rewards step": [-1.75 / 6] * 2, "generator": [-1.5, -2]}.get(way, [0, 0]))
    assert rewards == pytest.approx([next(for_empty) if case.status == "empty" else case.reward for case in cases])
    recorded = [(row["data_source"], row["status"], row["reward"]) for row in rows]
    assert sorted(recorded) == sorted((case.source, case.status, case.reward) for case in cases)
    assert all(row["n_traces"] == (row["status"] != "empty") for row in rows)
