"""The latest step of each run, in Prometheus's text format."""

from reward_managers.ledger.metrics import by_source, totals
from reward_managers.ledger.store import Store
from reward_managers.types import Status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_GAUGES = {
    "last_write_timestamp_seconds": "When a record of the run was last received.",
    "step": "The latest step.",
    "rollouts": "Rollouts of the latest step, by status.",
    "rollouts_with_trace": "Rollouts of the latest step that have a trace.",
    "reward": "Mean reward of the latest step.",
    "zero_variance_group_ratio": "Share of the latest step's groups whose rewards are all equal.",
}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def exposition(store: Store) -> str:
    samples: dict[str, list[str]] = {name: [] for name in _GAUGES}

    def add(name: str, value: float, **labels: str) -> None:
        pairs = ",".join(f'{label}="{text.translate(_ESCAPES)}"' for label, text in labels.items())
        samples[name].append(f"reward_managers_{name}{{{pairs}}} {value}\n")

    for run in store.runs():
        add("last_write_timestamp_seconds", run["updated"], run=run["name"])
        for summary in store.steps(run["name"], last_only=True):
            where = {"run": run["name"], "split": summary["split"]}
            add("step", summary["step"], **where)
            if summary["n_groups"]:
                add("zero_variance_group_ratio", summary["n_zero_variance_groups"] / summary["n_groups"], **where)
            for source, tallies in by_source(summary["tallies"]).items():
                metrics, labels = totals(tallies), {**where, "data_source": source or ""}
                add("reward", metrics["reward"], **labels)
                add("rollouts_with_trace", metrics["n_rollouts_w_trace"], **labels)
                for status in Status:
                    add("rollouts", metrics[f"status/{status.value}"], **labels, status=status.value)
    return "".join(
        f"# HELP reward_managers_{name} {meaning}\n# TYPE reward_managers_{name} gauge\n{''.join(samples[name])}"
        for name, meaning in _GAUGES.items()
    )
