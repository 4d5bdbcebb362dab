"""GDPO's advantage (arXiv 2601.05242), on all that a reward is made of.

verl's own reads only the columns that `gdpo_reward_keys` names, and its v1 trainers do not pass it those.
"""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from verl.trainer.ppo import core_algos
from verl.utils.torch_functional import masked_whiten

from reward_managers.config import suggestion
from reward_managers.config.gdpo import KEYS, gdpo_keys
from reward_managers.errors import ConfigError
from reward_managers.integrations.verl import private_names
from reward_managers.scoring.components import ADDED, COMPONENTS_KEY, GROUP_REWARD, SCORE, Components

logger = logging.getLogger(__name__)

_EPSILON = 1e-6  # verl's
_INFO = "reward_extra_info"


class _Rollout(NamedTuple):
    reward: float
    """The final one: with the group's reward, or a failure's fallback."""
    info: Mapping[str, Any]


class _Component(NamedTuple):
    values: NDArray[np.float64]
    """One for each rollout that has a reward. More is better, and NaN stands for none."""
    weight: float


@contextmanager
def estimating_gdpo(config: Any, uses_queue: bool) -> Iterator[None]:
    """Compute the advantages for the length of the block, if the run's estimator is GDPO."""
    if (keys := gdpo_keys(config)) is None:
        yield
        return
    estimator = _Estimator(keys, config.algorithm.get("norm_adv_by_std_in_grpo", True))
    if uses_queue:
        from verl.trainer.ppo.v1 import trainer_base

        private_names.require(trainer_base, private_names.QUEUE_ADVANTAGE_FUNCTION, needed_by="GDPO")
        wrap = private_names.around(trainer_base, private_names.QUEUE_ADVANTAGE_FUNCTION, estimator.of_queued)
    else:
        private_names.require(core_algos, private_names.ESTIMATORS, needed_by="GDPO")
        estimators = {**getattr(core_algos, private_names.ESTIMATORS), "gdpo": estimator.of_padded}
        wrap = private_names.replaced(core_algos, private_names.ESTIMATORS, estimators)
    with wrap:
        yield


class _Estimator:
    """Normalises each component within its group, adds them up by weight, and whitens the batch."""

    def __init__(self, keys: Mapping[str, float | None], divides_by_std: bool) -> None:
        self._keys, self._divides_by_std = keys, divides_by_std
        self._unseen = [key for key in keys if key not in (SCORE, *ADDED)]
        self._announced: set[str] = set()

    def of_padded(
        self,
        token_level_rewards: torch.Tensor,
        response_mask: torch.Tensor,
        index: Sequence[Hashable],
        non_tensor_batch: Mapping[str, Any],
        **_: Any,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Stand in for verl's estimator."""
        names = {*self._keys, _INFO, COMPONENTS_KEY, "has_reward", "excluded"} & non_tensor_batch.keys()
        rows = range(len(index))
        fields = [{name: non_tensor_batch[name][row] for name in names} for row in rows]
        advantages = self._advantages(token_level_rewards, response_mask, index, fields, rows)
        return advantages, advantages

    def of_queued(self, original: Callable[..., Any], data: Any, batch_keys: list[str], **_: Any) -> Any:
        """Stand in for the v1 trainers' advantage. As in their GRPO, a rollout's last sequence counts for all."""
        import transfer_queue

        stored = transfer_queue.kv_batch_get(batch_keys, "train", ["extra_fields"])["extra_fields"]
        places = [key.rpartition("_") for key in batch_keys]
        last = {places[row][0]: row for row in sorted(range(len(places)), key=lambda row: int(places[row][2]))}
        tensors, fields = data.batch, [getattr(one, "data", one) for one in stored]
        tensors["advantages"] = tensors["returns"] = self._advantages(
            tensors["token_level_rewards"],
            tensors["response_mask"],
            data.non_tensor_batch["uid"],
            fields,
            [last[rollout] for rollout, _, _ in places],
        )
        return data

    def _advantages(
        self,
        token_rewards: torch.Tensor,
        mask: torch.Tensor,
        group_ids: Sequence[Hashable],
        fields: Sequence[Mapping[str, Any]],
        scored_rows: Sequence[int],
    ) -> torch.Tensor:
        rewards = token_rewards.sum(-1).tolist()
        rollouts = {
            row: _Rollout(rewards[row], {**fields[row], **(fields[row].get(_INFO) or {})}) for row in scored_rows
        }
        self._check_keys([rollout.info for rollout in rollouts.values()])
        groups = defaultdict(list)
        for row in rollouts:
            groups[group_ids[row]].append(row)
        totals = np.zeros(len(rewards))
        for rows in groups.values():
            # Where the trainer cannot leave a row out, it at least moves no baseline.
            if counted := [row for row in rows if not rollouts[row].info.get("excluded")]:
                totals[counted] = self._of_group([rollouts[row] for row in counted], has_baseline=len(rows) > 1)
        advantages = token_rewards.new_tensor(totals[list(scored_rows)]).unsqueeze(-1) * mask
        return masked_whiten(advantages, mask) * mask if mask.sum() > 1 else torch.zeros_like(advantages)

    def _check_keys(self, infos: Sequence[Mapping[str, Any]]) -> None:
        """Refuse a key that nothing reports. A function's keys are known only once it has scored."""
        if self._unseen and (scored := [info for info in infos if info.get("has_reward", True)]):
            numbers = {key for info in scored for key, value in info.items() if _is_number(value)}
            numbers -= {"has_reward", "excluded"}
            if missing := next((key for key in self._unseen if key not in numbers), None):
                raise ConfigError(
                    f"{KEYS} names {missing!r}, for which no rollout of the first batch has a number."
                    f"{suggestion(missing, numbers)} There are: {', '.join(sorted({*numbers, *ADDED}))}. If only a "
                    f"rare source reports it, set +reward.reward_kwargs.extra_keys.{missing}=0."
                )
            self._unseen = []

    def _of_group(self, group: Sequence[_Rollout], has_baseline: bool) -> NDArray[np.float64]:
        is_scored = np.array([bool(rollout.info.get("has_reward", True)) for rollout in group])
        rewards = np.array([rollout.reward for rollout in group])
        if not is_scored.any():
            return np.zeros(len(group)) if has_baseline else rewards
        parts, added = self._components([rollout for rollout, keep in zip(group, is_scored, strict=True) if keep])
        self._announce({**parts, **added})
        # A failure is the lowest in every component, and lower still by what its reward lacks to the lowest.
        lowest = rewards[is_scored].min()
        lacks = np.minimum(0.0, _differences(rewards, np.full(len(group), lowest)))
        total = np.zeros(len(group))
        for components, shortfall in ((parts, lacks), (added, 0.0 if parts else lacks)):
            for known, weight in components.values():
                values = np.full(len(group), known.min()) + shortfall / _total_weight(components.values())
                values[is_scored] = known
                total += weight * (self._normalised(values) if has_baseline else values)
        return total

    def _normalised(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        centred: NDArray[np.float64] = values - values.mean()
        return centred / (values.std(ddof=1) + _EPSILON) if self._divides_by_std and len(values) > 1 else centred

    def _components(self, group: Sequence[_Rollout]) -> tuple[dict[str, _Component], dict[str, _Component]]:
        """Return the components that stand for the score, and those on top, of rollouts that have a reward."""
        rewards = np.array([rollout.reward for rollout in group])
        made = [_read_components(rollout) for rollout in group]
        plain = [one for one in made if not one.set_by] or made
        first = plain[0]
        parts = {SCORE: _Component(np.array([one.score for one in made]), 1.0)}
        if all(one.parts.keys() == first.parts.keys() for one in plain):
            parts = _columns([one.parts for one in made], first.parts, math.nan)
        added = _columns([one.added for one in made], {k: v for one in made for k, v in one.added.items()}, 0.0)
        if named := self._named(group, made, parts):
            parts = named | {name: parts[name] for name in first.kept if name in parts and name not in named}
        change = _differences(rewards, np.array([one.reward for one in made]))
        if isinstance(first.group_reward, int | float):
            added[GROUP_REWARD] = _Component(change / first.group_reward, first.group_reward)
        elif first.group_reward or change.any():
            # A group reward, or a subclass of the manager, has given a reward that may owe nothing to the score.
            parts, added = named, {name: added[name] for name in added.keys() & self._keys.keys()}
            added[GROUP_REWARD] = _Component(rewards, 1.0)
        parts, added = self._weighted(parts), self._weighted(added)
        _place_overridden(list(parts.values()), made)
        return parts, added

    def _named(
        self, group: Sequence[_Rollout], made: Sequence[Components], parts: Mapping[str, _Component]
    ) -> dict[str, _Component]:
        """Return those of `gdpo_reward_keys` that stand for the score, and that this group's verifier reports."""
        named = {}
        for key in (key for key in self._keys if key not in ADDED):
            given = [None if key in one.absent else row.info.get(key) for row, one in zip(group, made, strict=True)]
            given = [one.score for one in made] if key == SCORE else given
            values = np.array([value if _is_number(value) else math.nan for value in given], dtype=float)
            if not np.isnan(values).all():
                part = parts.get(key) or parts.get(key.partition("/")[0])
                named[key] = _Component(values, part.weight if part else 1.0)
        return named

    def _weighted(self, components: Mapping[str, _Component]) -> dict[str, _Component]:
        """Apply `gdpo_reward_weights`, turn the values so that more is better, and give a missing one the lowest."""
        weighted = {}
        for name, (values, own) in components.items():
            given = self._keys.get(name)
            # A sum's penalty stays one, whichever sign its weight has in the config.
            if weight := own if given is None else -abs(given) if own < 0 else given:
                turned = values * math.copysign(1, weight)
                weighted[name] = _Component(np.nan_to_num(turned, nan=np.nanmin(turned)), abs(weight))
        return weighted

    def _announce(self, components: Mapping[str, _Component]) -> None:
        line = ", ".join(f"{name} (weight {component.weight:g})" for name, component in components.items())
        if line not in self._announced:
            self._announced.add(line)
            logger.info("GDPO trains on %s.", line)


def _read_components(rollout: _Rollout) -> Components:
    # An agent loop that sets its own reward bypasses the manager.
    text = rollout.info.get(COMPONENTS_KEY)
    return Components(**json.loads(text)) if text else Components.of_total(rollout.reward)


def _columns(
    rows: Sequence[Mapping[str, Sequence[float]]], names: Mapping[str, Sequence[float]], missing: float
) -> dict[str, _Component]:
    return {
        name: _Component(np.array([row[name][0] if name in row else missing for row in rows], dtype=float), weight)
        for name, (_, weight) in names.items()
    }


def _place_overridden(parts: Sequence[_Component], made: Sequence[Components]) -> None:
    """Give a rollout whose score a gate or a cut-off has set the place in each part that its score has in the group.

    Left alone, its parts would earn what the reward denies.
    """
    is_set, scores = np.array([bool(one.set_by) for one in made]), np.array([one.score for one in made])
    if not is_set.any():
        return
    is_shut = [one.set_by == "gate" for one in made if one.set_by]
    low, high = _ends(scores[~is_set])
    inside = np.clip(scores[is_set], low, high)
    share = (inside - low) / (high - low) if high > low else scores[is_set] > high
    for values, _ in parts:
        lowest, highest = _ends(values[~is_set])
        placed = lowest + share * (highest - lowest) + (scores[is_set] - inside) / _total_weight(parts)
        values[is_set] = np.where(is_shut, np.minimum(placed, values[is_set]), placed)


def _ends(values: NDArray[np.float64]) -> tuple[float, float]:
    return (values.min(), values.max()) if len(values) else (0.0, 0.0)


def _total_weight(components: Iterable[_Component]) -> float:
    return sum(component.weight for component in components)


def _differences(first: NDArray[np.float64], second: NDArray[np.float64]) -> NDArray[np.float64]:
    """Subtract without the rounding of float32, which normalising would blow up."""
    return np.where(np.isclose(first, second, rtol=1e-6, atol=1e-6), 0.0, first - second)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_) and math.isfinite(value)
