"""Counts one step, and names the counts as agent-lightning does."""

import sqlite3
from collections.abc import Sequence

from typing_extensions import TypedDict

from reward_managers.types import Status

# A cause reads "kind: detail", and the detail differs from rollout to rollout.
CAUSE_KIND = "coalesce(substr(cause, 1, instr(cause || ': ', ': ') - 1), '')"
_PREFIXES = {"train": "training", "val": "val"}
_MAX_CAUSES = 200


class Tally(TypedDict):
    """The rollouts of one step that share a source and a status."""

    data_source: str | None
    status: str
    n_rollouts: int
    n_traced: int
    n_traces: int
    n_truncated: int
    response_tokens: float
    tokens_per_turn: float
    """Each traced rollout's mean, summed."""
    reward_sum: float
    reward_min: float | None
    reward_max: float | None


class Cause(TypedDict):
    data_source: str | None
    status: str
    cause: str
    n_rollouts: int


class StepSummary(TypedDict):
    step: int
    split: str
    attempt: int
    tallies: list[Tally]
    causes: list[Cause]
    n_groups: int
    """Those with at least two real rewards: in any other, variance means nothing."""
    n_zero_variance_groups: int


def summarize(db: sqlite3.Connection, step_id: int) -> StepSummary:
    key = (step_id,)
    step, split, attempt = db.execute("SELECT step, split, attempt FROM steps WHERE id = ?", key).fetchone()
    tallies = db.execute(
        """SELECT data_source, status, count(*), sum(n_traces > 0), sum(n_traces), sum(n_truncated),
            total(response_tokens), total(1.0 * response_tokens / n_traces), total(reward), min(reward), max(reward)
        FROM rollouts WHERE step_id = ? GROUP BY data_source, status""",
        key,
    )
    causes = db.execute(
        f"""SELECT data_source, status, {CAUSE_KIND}, count(*) FROM rollouts WHERE step_id = ? AND status != 'ok'
        GROUP BY 1, 2, 3 ORDER BY 4 DESC LIMIT {_MAX_CAUSES}""",
        key,
    )
    n_groups, n_flat = db.execute(
        """SELECT count(*), total(flat) FROM (
            SELECT min(reward) = max(reward) AS flat FROM rollouts
            WHERE step_id = ? AND status = 'ok' AND group_id IS NOT NULL GROUP BY group_id HAVING count(*) > 1
        )""",
        key,
    ).fetchone()
    return StepSummary(
        step=step,
        split=split,
        attempt=attempt,
        tallies=[dict(zip(Tally.__annotations__, row, strict=True)) for row in tallies],  # type: ignore[misc]
        causes=[
            Cause(data_source=source, status=status, cause=kind, n_rollouts=n) for source, status, kind, n in causes
        ],
        n_groups=n_groups,
        n_zero_variance_groups=int(n_flat),
    )


def component_means(db: sqlite3.Connection, step_id: int) -> dict[str, float]:
    """Each over the rollouts that report it."""
    (score,) = db.execute("SELECT avg(score) FROM rollouts WHERE step_id = ?", (step_id,)).fetchone()
    # Most rollouts share their components with others, and grouping is cheaper than parsing.
    means = db.execute(
        """SELECT key, total(value * n) / sum(n)
        FROM (SELECT components, count(*) AS n FROM rollouts WHERE step_id = ? GROUP BY components),
            json_each(components)
        GROUP BY key""",
        (step_id,),
    )
    return ({} if score is None else {"score": score}) | dict(means)


def by_source(tallies: Sequence[Tally]) -> dict[str | None, list[Tally]]:
    sources: dict[str | None, list[Tally]] = {}
    for tally in tallies:
        sources.setdefault(tally["data_source"], []).append(tally)
    return sources


def totals(tallies: Sequence[Tally]) -> dict[str, float]:
    n_rollouts = sum(tally["n_rollouts"] for tally in tallies)
    n_traced = sum(tally["n_traced"] for tally in tallies)
    n_traces = sum(tally["n_traces"] for tally in tallies)
    statuses = {status.value: 0 for status in Status}
    for tally in tallies:
        statuses[tally["status"]] += tally["n_rollouts"]
    metrics = {
        "n_rollouts": n_rollouts,
        "n_rollouts_w_trace": n_traced,
        "n_rollouts_w_reward": statuses["ok"],
        "reward": sum(tally["reward_sum"] for tally in tallies) / n_rollouts,
        "n_triplets": n_traces,
        "n_truncated_triplets": sum(tally["n_truncated"] for tally in tallies),
    }
    if n_traced:
        metrics["turn_count"] = n_traces / n_traced
        metrics["mean_response_length"] = sum(tally["tokens_per_turn"] for tally in tallies) / n_traced
        metrics["sum_response_length"] = sum(tally["response_tokens"] for tally in tallies) / n_traced
    return metrics | {f"status/{status}": count for status, count in statuses.items()}


def flatten(summary: StepSummary, components: dict[str, float]) -> dict[str, float]:
    metrics = {}
    for source, tallies in by_source(summary["tallies"]).items():
        if source is not None:
            metrics.update({f"{source}/{name}": value for name, value in totals(tallies).items()})
    metrics.update({f"reward_component/{name}": mean for name, mean in components.items()})
    if summary["n_groups"]:
        metrics["zero_variance_group_share"] = summary["n_zero_variance_groups"] / summary["n_groups"]
    metrics.update(totals(summary["tallies"]))
    return {f"{_PREFIXES[summary['split']]}/{name}": metrics[name] for name in sorted(metrics)}
