"""What the integrations share: naming a reward, decoding a response, summing verdicts up."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from reward_managers.config import Options, suggestion
from reward_managers.errors import ConfigError
from reward_managers.managers.decoding import Decoder
from reward_managers.scoring.build import compose, lookup, scorer_from_config
from reward_managers.scoring.scorer import Scorer
from reward_managers.types import Status, Trace, Verdict
from reward_managers.verifiers.base import Verifier

Reward = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Mapping[Any, Any] | Scorer
"""What the command line takes, which is overrides and at most one YAML file; or a config with verl's keys."""

_STATUSES = [status for status in Status if status is not Status.MISSING]
_SECTIONS = ("reward_kwargs", "reward_manager", "custom_reward_function")
_TYPO_SIMILARITY = 0.8


def as_scorer(reward: Reward, compute_score: Callable[..., Any] | None, peers: int, nodes: int) -> Scorer:
    if isinstance(reward, Scorer):
        return reward
    if peers < 1 or nodes < 1:
        raise ConfigError(f"peers and nodes must be at least 1, not {peers} and {nodes}.")
    return scorer_from_config(_config(reward), compute_score, peers=peers, nodes=nodes)


def _config(reward: Any) -> Any:
    if isinstance(reward, Mapping) and "reward" in reward:
        _check_layout(reward)
        return reward
    words = reward if isinstance(reward, list | tuple) else [reward]
    if not all(isinstance(word, str | os.PathLike) for word in words):
        raise ConfigError(
            "A reward is a list of overrides such as ['reward_manager=dapo'], a YAML file, or a config with the key "
            f"`reward`, not {reward!r}. Pass a function as compute_score=."
        )
    overrides = [word for word in words if isinstance(word, str) and ("=" in word or word.startswith("~"))]
    files = [os.fspath(word) for word in words if word not in overrides]
    if len(files) > 1:
        raise ConfigError(f"A reward has at most one YAML file beside its key=value overrides, not {files}.")
    return compose(overrides, *files)


def _check_layout(config: Mapping[Any, Any]) -> None:
    """A key in the wrong place would leave its default in force. Keys unlike ours may be verl's, and are left alone."""
    section = lookup(config, "reward")
    if not isinstance(section, Mapping):
        raise ConfigError(f"reward must be a mapping with verl's keys, not {section!r}.")
    if isinstance(config.get("reward_manager"), str):
        raise ConfigError("In a config, the manager is named by reward.reward_manager.name, not by reward_manager.")
    for key in section:
        if key in _SECTIONS:
            if not isinstance(value := lookup(config, f"reward.{key}"), Mapping | None):
                raise ConfigError(f"reward.{key} must be a mapping, not {value!r}.")
        elif key in Options.model_fields:
            raise ConfigError(f"reward: unknown key {key!r}. Did you mean 'reward.reward_kwargs.{key}'?")
        elif hint := suggestion(str(key), _SECTIONS, _TYPO_SIMILARITY):
            raise ConfigError(f"reward: unknown key {key!r}.{hint}")


def unwrapped(verifier: Verifier) -> Verifier:
    """Without what only passes samples on, such as the cluster's dispatcher or a cutoff."""
    while hasattr(verifier, "inner"):
        verifier = verifier.inner
    return verifier


def decoded(decoder: Decoder, ids: Sequence[int]) -> tuple[str, str | None]:
    """The text, and the sample's `defect`: an id that the tokenizer rejects costs its row only."""
    try:
        return decoder.decode(ids), None
    except Exception as error:
        return "", f"decoding raised {error!r}"


def traces(prompt_tokens: int, response_tokens: int, truncated: bool) -> tuple[Trace, ...]:
    """For the ledger. As in verl, a rollout with no tokens has none."""
    return (Trace(prompt_tokens, response_tokens, truncated),) if response_tokens else ()


def totals(scorer: Scorer, verdicts: Sequence[Verdict]) -> dict[str, float]:
    """The sum of each numeric column of the extra info, and under `status/NAME` the count of each status."""
    sums = {
        key: float(sum(value for value in values if isinstance(value, int | float)))
        for key, values in scorer.columns(verdicts).items()
        if any(isinstance(value, int | float) for value in values)
    }
    for status in _STATUSES:
        sums[f"status/{status.value}"] = sum(verdict.status is status for verdict in verdicts)
    return sums
