"""Takes a rollout's reward apart, for GDPO, which normalises each component within the group."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from reward_managers.rewards.base import Verifier, Wrapper
from reward_managers.rewards.compose import Sum
from reward_managers.rewards.shape import Shaped, ShapeOptions
from reward_managers.rewards.sources import matches
from reward_managers.scoring.scorer import Scorer
from reward_managers.scoring.verdicts import settle_group
from reward_managers.types import Verdict
from reward_managers.verifiers.group_length import GroupLength

COMPONENTS_KEY = "gdpo_components"
"""The key of the extra info under which `Components` travel to the trainer, as text."""

SCORE, GROUP_REWARD = "score", "group_reward"
ADDED = ("turn_rewards", "overlong_reward", "cutoff_reward", GROUP_REWARD)
"""The components that come on top of a verifier's score."""

_UNSHAPED = ShapeOptions()

Weighted = Mapping[str, Sequence[float]]
"""The value and the weight of each component."""


class Components(NamedTuple):
    """What one rollout's reward is made of, before its group has ended."""

    reward: float
    score: float
    parts: Weighted
    """What the verifier's score is made of."""
    added: Weighted
    kept: Sequence[str] = ()
    """The parts that none of `gdpo_reward_keys` stands for."""
    absent: Sequence[str] = ()
    """Those of `gdpo_reward_keys` that the extra info has only because other rollouts do."""
    set_by: Literal["gate", "cutoff_score"] | None = None
    """What has set the score, whatever its parts earned."""
    group_reward: float | Literal["whole"] | None = None
    """The weight of what the group will add, or "whole" where it will return a reward of its own."""

    @classmethod
    def of_total(cls, reward: float) -> "Components":
        """Describe a reward of which nothing more is known."""
        return cls(reward, reward, {SCORE: (reward, 1.0)}, {})


def components_text(scorer: Scorer, verdict: Verdict, keys: Collection[str], info: Collection[str]) -> str:
    """Return a verdict's `Components` as JSON. `keys` are `gdpo_reward_keys`, and `info` those of its extra info."""
    if not verdict.has_reward or verdict.data_source is None:
        return ""
    route, shape = _unwrapped(scorer.verifier.for_source(verdict.data_source))
    added = dict[str, Sequence[float]]()
    score, is_cut_off = verdict.score, bool(verdict.extras.get("cutoff"))
    if verdict.turn_rewards:
        added["turn_rewards"] = sum(verdict.turn_rewards), 1.0
    if scorer.penalty and scorer.penalty.factor:
        added["overlong_reward"] = verdict.penalty / scorer.penalty.factor, scorer.penalty.factor
    if shape.cutoff_penalty:
        added["cutoff_reward"] = -float(is_cut_off), shape.cutoff_penalty
        score += shape.cutoff_penalty * is_cut_off
    parts: Weighted = {SCORE: (score, 1.0)}
    kept, is_shut = [], False
    if shape.cosine_length:  # it is no sum of anything
        kept = [SCORE]
    elif isinstance(route, Sum):
        terms = verdict.terms or {}
        parts = {one.name: (terms.get(one.name, 0.0) / one.weight, one.weight) for one in route.parts if one.weight}
        kept, is_shut = list(_kept_parts(route, keys)), (verdict.reason or "").startswith("gate:")
    else:
        parts = _reported_parts(verdict, score) or parts
    absent = [key for key in keys if key in info and verdict.extras.get(key) is None and key not in (SCORE, "acc")]
    components = Components(
        verdict.reward,
        score,
        parts,
        added,
        kept,
        absent,
        "cutoff_score" if is_cut_off and shape.cutoff_score is not None else "gate" if is_shut else None,
        _group_reward(scorer, verdict.data_source),
    )
    return json.dumps(components._asdict())


def note_absent(info: dict[str, Any], keys: Collection[str]) -> None:
    """Note which of `gdpo_reward_keys` a rollout's extra info lacks, before it is given the keys of other workers."""
    if (absent := [key for key in keys if key not in info]) and (text := info.get(COMPONENTS_KEY)):
        components = json.loads(text)
        info[COMPONENTS_KEY] = json.dumps(components | {"absent": [*components["absent"], *absent]})


def settled_column(
    column: Sequence[Any], groups: Iterable[object], verdicts: Sequence[Verdict], weight: float | None
) -> list[Any]:
    """Return the column of one of `gdpo_reward_keys` with the failures' fallbacks, as they get them in the reward."""
    settled, sign = list(column), math.copysign(1, weight or 1)
    by_group = defaultdict[object, dict[int, Verdict]](dict)
    for row, (value, group, verdict) in enumerate(zip(column, groups, verdicts, strict=True)):
        if isinstance(value, int | float):
            by_group[group][row] = replace(verdict, reward=sign * value)
    for rows in by_group.values():
        settle_group(list(rows.values()))
        for row, verdict in rows.items():
            settled[row] = column[row] if verdict.has_reward else sign * verdict.reward
    return settled


def _unwrapped(route: Verifier) -> tuple[Verifier, ShapeOptions]:
    shape = None
    while isinstance(route, Wrapper):
        shape = shape or (route.options if isinstance(route, Shaped) else None)
        route = route.inner
    return route, shape or _UNSHAPED


def _kept_parts(route: Sum, keys: Collection[str]) -> Iterator[str]:
    for part in route.parts if SCORE not in keys else ():
        # What a part reports of itself is not subject to that part's own gate or shaping.
        is_split = not isinstance(part.verifier, Shaped | Sum) and any(key.startswith(f"{part.name}/") for key in keys)
        if not (part.name in keys or is_split or ("acc" in keys and part.name in route.graders)):
            yield part.name


def _reported_parts(verdict: Verdict, score: float) -> Weighted:
    """Return a function's keys that end in `_reward`, as verl's examples name them, if the score is their sum."""
    parts = {
        key: (value, 1.0)
        for key, value in verdict.extras.items()
        if key.endswith("_reward") and key not in ADDED and isinstance(value, int | float)
    }
    return parts if math.isclose(sum(value for value, _ in parts.values()), score, abs_tol=1e-9) else {}


def _group_reward(scorer: Scorer, source: str) -> float | Literal["whole"] | None:
    rewards = [reward for reward in scorer.groups.rewards if matches(source, reward.sources)]
    weights = [abs(reward.options.weight) for reward in rewards if isinstance(reward, GroupLength)]
    return "whole" if len(weights) < len(rewards) else sum(weights) or None
