"""One step of the `gdpo` recipe in verl's default trainer, with no `gdpo_reward_keys`."""

import pytest
import torch

from tests.support.plain_gdpo import group_totals, whitened
from tests.support.verl_gdpo import GROUPS, LENGTH_WEIGHT, WEIGHTS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]


@pytest.fixture(scope="module")
def gdpo(started):
    run = started["gdpo"].result()
    assert run.status == 0, run.output[-6000:]
    return run


def length_rewards(lengths, right):
    bonuses = [0.5 - (length - min(lengths)) / (max(lengths) - min(lengths)) for length in lengths]
    return [bonus if is_right else min(0, bonus) for bonus, is_right in zip(bonuses, right, strict=True)]


def test_the_advantages_are_those_of_every_component_and_of_no_excluded_row(gdpo):
    batch = torch.load(gdpo.folder / "step1.pt")
    assert batch["estimator"] == "gdpo"
    rows = zip(map(tuple, batch["scripts"]), batch["advantages"], batch["response_mask"], strict=True)
    trained = {script: advantages[mask.bool()] for script, advantages, mask in rows if mask.any()}
    scripts, totals = [], []
    for index, (source, rollouts) in enumerate(GROUPS):
        kept = {(index, session): values for session, (_, values) in enumerate(rollouts) if values}
        components = list(zip(WEIGHTS[source], zip(*kept.values(), strict=True), strict=True))
        if source == "toy/addition":
            components.append((LENGTH_WEIGHT, length_rewards([len(trained[one]) for one in kept], components[0][1])))
        scripts += kept
        totals += group_totals(*components)
    assert sorted(trained) == scripts
    for script, expected in zip(scripts, whitened(totals, [len(trained[one]) for one in scripts]), strict=True):
        assert trained[script].tolist() == pytest.approx([expected] * len(trained[script]), abs=1e-4), script
    assert gdpo.steps[1]["actor/grad_norm"] > 0


def test_the_run_says_what_it_trains_on(gdpo):
    assert "GDPO trains on correct (weight 1), varied (weight 0.5), group_reward (weight 0.25)." in gdpo.output
