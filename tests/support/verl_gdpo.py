"""Rollouts for the `gdpo` recipe, and a user's function for a second source. verl's workers import this."""

from reward_managers import Score, Unavailable
from tests.support.same_verdicts import ASKS

RIGHT, WRONG = r"\boxed{7}", r"\boxed{8}"
# A group's source, then each rollout's turns with its components. None is out.
GROUPS = [
    # The recipe's own sum: correct, varied.
    (
        "toy/addition",
        [([RIGHT], (1, 1)), ([f"{RIGHT} {RIGHT}"], (1, 0.5)), ([WRONG], (0, 1)), ([f"so so so {WRONG}"], (0, 0.5))],
    ),
    # The function: accuracy, format, turns. A failure gets the lowest of each.
    ("own", [(["-3 0 0"], (-3, 0, 0)), (["3 1 0"], (3, 1, 0)), (["fail"], (-3, 0, 0)), (["-3 1 0"], (-3, 1, 0))]),
    ("own", [(["down"], None), (["3 0 0"], (3, 0, 0)), (["1 1 0"], (1, 1, 0)), ([], None)]),
    ("own", [([ASKS, "7", "3 1 2"], (3, 1, 4)), (["3 1 1"], (3, 1, 1)), (None, None), (["3 0 0"], (3, 0, 0))]),
]
WEIGHTS = {"toy/addition": (1, 0.5), "own": (1, 1, 1)}
LENGTH_WEIGHT = 0.25
OVERRIDES = [
    f"+reward.reward_kwargs.verifiers.own={{path:{__file__},name:graded,signature:sample}}",
    f"reward.reward_kwargs.group_reward={{type:length,weight:{LENGTH_WEIGHT},sources:'toy/*'}}",
]


def graded(sample):
    if sample.reply == "down":
        raise Unavailable("the grader is down")
    accuracy, form, each_turn = map(float, sample.reply.split())
    keys = {"accuracy_reward": accuracy, "format_reward": form}
    return Score(accuracy + form, keys, turn_rewards=[each_turn] * len(sample.policy_turns))
