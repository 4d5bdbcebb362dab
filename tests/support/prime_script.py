"""Rollouts of the running-sum task that depend on no model, so that two runs train PRIME on the same ones."""

import random

from recipes.running_sum_task import MODULUS, WORDS, response_ids

GROUPS_A_STEP = GROUP_SIZE = 4
BROKEN = WORDS.index("=")


def rollout(problem, index, session):
    """Return a rollout's `status`, `label`, `ids` and `mask`, and the `cut` at which a second sequence begins.

    `rejected` lists the tokens that `rollout_rs` takes out of the policy's loss.
    """
    kind = index % GROUPS_A_STEP
    # The last group is all right, and so out of the accuracy range.
    right = kind == 3 or session == 0 or (kind, session) == (2, 3)
    rng, ids = random.Random(f"{index} {session}"), response_ids(problem)
    if not right:
        ids[rng.randrange(5)] = rng.randrange(MODULUS)
        ids[5] = MODULUS + (ids[5] + 1) % MODULUS
    found = {"status": "ok", "label": int(right), "ids": ids, "mask": [1] * len(ids), "cut": None, "rejected": []}
    changes = {
        (0, 0): {"cut": 3},
        (0, 1): {"mask": [1, 1, 0, 0, 1, 1, 1]},
        (0, 2): {"mask": [1, 1, 1, 1, 1, 1, 0]},
        (0, 3): {"rejected": [1, 6]},
        (1, 1): {"status": "error", "ids": [BROKEN, *ids[1:]]},
        (1, 2): {"ids": ids[-1:], "mask": [1]},
        (2, 0): {"rejected": range(len(ids))},
        (2, 1): {"cut": 1},
    }
    return {**found, **changes.get((kind, session), {})}


def plus_or_minus_one(data_source, solution_str, ground_truth, extra_info):
    if "=" in solution_str:
        raise ValueError("the script breaks this rollout")
    return 1 if rf"\boxed{{{ground_truth}}}" in solution_str else -1
