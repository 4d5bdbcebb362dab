"""The rubric recipe, on verl's real trainer and the scripted judge."""

from statistics import mean

import pytest

from reward_managers import read_ledger

pytestmark = pytest.mark.slow


@pytest.fixture
def rubric(started):
    return started["rubric"].result()


def test_the_policy_learns_from_a_rubric_and_the_ledger_says_why(rubric):
    assert rubric.status == 0, rubric.output[-5000:]
    rollouts = [row for row in read_ledger(str(rubric.ledger)).rollouts() if row["split"] == "train"]
    assert (len(rollouts), {row["status"] for row in rollouts} - {"empty"}) == (10 * 12 * 8, {"ok"})
    first, last = (mean(row["score"] for row in rollouts if row["step"] in steps) for steps in ((1, 2), (9, 10)))
    assert last > first + 0.1
    assert {round(7 * row["score"], 4) for row in rollouts} <= {-3, -1, 0, 2, 5, 7}
    assert any('Penalty (-3): Says "+". Judge: It says "+".' in (row.get("explanation") or "") for row in rollouts)
    assert any("tag/accuracy" in key for key in rubric.steps[10])
