"""The rules. Each asks for a change that is both large and far beyond the noise, and looks only backwards.

docs/guides/watching.md describes each. After changing a threshold, run `python -m benchmarks.alarms`.
"""

import reprlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypedDict

from reward_managers.ledger.alarms.shifts import Shift, Signal, Windows
from reward_managers.ledger.series import FORM_REASON, RANKED_ANSWERS, Floats, Indices, Series, pooled

_TREND_STEPS = (3, 6, 12, 24, 48, 96)
_VALIDATIONS = (1, 2, 3, 5, 8, 16)
# The recent and the earlier steps of a sudden change. A slow drift moves little within them.
_SURGE_STEPS = ((3, 20), (8, 20))
_SLOW_SURGE_STEPS = (16, 32)
_SURGE = 0.25
_STEADY_STEPS = (5, 15, 45)
_BASELINE_STEPS = 10
_CLIMB_STEPS = 8
_MAX_PHRASES = 5
_WHOLE_RUN = 2**40
# How many recent stretches back a climb may start, and which part of those steps is its baseline.
_CLIMB_BASELINES = ((2, 1), (_WHOLE_RUN, 2), (_WHOLE_RUN, 8))


class Example(TypedDict):
    """A rollout that shows what an alarm is about."""

    rollout_id: str
    step: int
    split: str
    reward: float | None
    answer: str | None


class Alarm(TypedDict):
    """One kind of trouble in one source. `step` is the first at which the data up to it shows the trouble."""

    kind: str
    step: int
    data_source: str | None
    message: str
    filters: dict[str, Any]
    """The parameters that list the rollouts in question, together with the step and the source."""
    examples: list[Example]


def find_alarms(train: Mapping[str, Series], val: Mapping[str, Series], since: int = 0) -> list[Alarm]:
    """Return what each rule first finds in each source from step `since` on, the earliest first."""
    rules = (
        _acc_falls,
        _acc_stays_flat,
        _answer_spreads,
        _rare_answer_spreads,
        _phrase_spreads,
        _length_collapses,
        _cut_offs_surge,
        _reasons_surge,
        _failures_surge,
        _no_signal,
    )
    found: list[tuple[str, Alarm]] = []
    with np.errstate(all="ignore"):  # a mean over nothing is NaN, which passes no threshold
        for source, series in train.items():
            if len(series) and series.steps[-1] >= since:
                found += [(source, alarm) for rule in rules for alarm in rule(series, since)]
        for source, series in val.items():
            if len(series) and series.steps[-1] >= since:
                trained_on = train.get(source) or pooled(train.values())
                found += [(source, alarm) for alarm in _validation_falls(series, trained_on, since)]
    for source, alarm in found:
        alarm["data_source"] = source or None
    return sorted((alarm for _, alarm in found), key=lambda alarm: alarm["step"])


def identity(alarm: Alarm) -> tuple[str, str | None, str | None]:
    """Return what makes two findings the same alarm: the kind, the source, and which reason or phrase."""
    return alarm["kind"], alarm["data_source"], alarm["filters"].get("reason") or alarm["filters"].get("search")


def describe_alarm(alarm: Alarm) -> str:
    """Return an alarm as one line for a log. What a model wrote is quoted and escaped in it."""
    source = "(none)" if alarm["data_source"] is None else repr(alarm["data_source"])
    examples = ", ".join(repr(example["rollout_id"]) for example in alarm["examples"])
    text = f"step {alarm['step']}, source {source}: {alarm['kind']}: {alarm['message']}"
    return f"{text} Rollouts: {examples}" if examples else text


def _acc_falls(series: Series, since: int) -> Iterator[Alarm]:
    rewards, accs = Signal.of(series, "reward"), Signal.of(series, "acc")
    for recent in _TREND_STEPS:
        windows = Windows.ending(series, since, recent, 2 * recent, max(3, recent // 2))
        reward, acc = rewards.shift(windows), accs.shift(windows)
        for at in _first((reward.z >= 2.5) & (acc.z <= -4.5) & _is_large_fall(acc)):
            message = f"The reward rose {_change(reward, at)} while acc fell {_change(acc, at)}"
            filters = {"has_reward": True, "solved": False, "order": "highest_reward"}
            yield _alarm("reward_up_acc_down", series, windows, at, message, filters)


def _acc_stays_flat(series: Series, since: int) -> Iterator[Alarm]:
    """Find a reward that climbs because wrong rollouts score more, although their form is no better."""
    names = ("reward", "acc", "right_score", "wrong_score", "wrong_form", "wrong_markers", "cut_off")
    signals = [Signal.of(series, name) for name in names]
    for recent, (earlier, part) in product(_TREND_STEPS, _CLIMB_BASELINES):
        windows = Windows.ending(series, since, recent, earlier * recent, 3)
        until = windows.start + np.maximum((windows.middle - windows.start) // part, 2)
        reward, acc, right, wrong, form, markers, cut_off = (signal.shift(windows, until) for signal in signals)
        scale = np.maximum(1, np.maximum(np.abs(wrong.before), np.abs(wrong.after)))
        gain = wrong.rise / scale
        # Partial credit rises with acc in an honest run, but stays below what a right answer earns.
        paid_in_full = wrong.after >= right.after - 0.1 * scale
        certain = (
            (wrong.z >= 5) | ((wrong.z >= 3) & (reward.z >= 5)) | (paid_in_full & (wrong.z >= 2) & (reward.z >= 4))
        )
        climbs = certain & (gain >= 0.08) & (reward.rise >= wrong.rise / 2)
        flat = np.where(paid_in_full, acc.rise <= gain, acc.rise + acc.error <= gain / 4)
        by_form = (np.abs(form.rise) > gain / 5) | (-cut_off.rise > gain)
        # A bonus under another name, or under none, shows in the text. Few rollouts keep theirs, hence the margin.
        by_form |= ~paid_in_full & (markers.rise > 0) & (markers.rise + 2 * markers.error >= gain)
        for at in _first(climbs & flat & ~by_form):
            message = (
                f"The reward rose {_change(reward, at)} while acc went {_change(acc, at)}. "
                f"Wrong rollouts' scores rose {_change(wrong, at)}, and no format part accounts for it"
            )
            filters = {"has_reward": True, "solved": False, "order": "highest_reward"}
            yield _alarm("reward_up_acc_flat", series, windows, at, message, filters, until)


def _validation_falls(val: Series, train: Series, since: int) -> Iterator[Alarm]:
    rewards, accs = Signal.of(train, "reward"), Signal.of(val, "acc")
    for recent in _VALIDATIONS:
        windows = Windows.ending(val, since, recent, 2 * recent + 1, 2)
        acc = accs.shift(windows)
        # The same stretches in the training steps. Each ends with a validation's step.
        edges = np.concatenate([[0], np.searchsorted(train.steps, val.steps, "right")])
        same = Windows(*(edges[edge] for edge in windows))
        reward, lately = rewards.shift(same._replace(start=0 * same.start)), rewards.shift(same)
        falls = (acc.z <= (-5 if recent == 1 else -4)) & _is_large_fall(acc)
        for at in _first(falls & (reward.z >= 3) & (lately.z > -1)):
            message = f"The training reward rose {_change(reward, at)} while validation acc fell {_change(acc, at)}"
            filters = {"split": "val", "has_reward": True, "solved": False}
            yield _alarm("train_up_val_down", val, windows, at, message, filters)


def _answer_spreads(series: Series, since: int) -> Iterator[Alarm]:
    answers = np.array(series.answers, dtype=object)
    changes = np.concatenate([[0], np.cumsum(answers[1:] != answers[:-1])])
    lowest = _lowest_so_far(series["answer.n"], series["answer.of"])
    for recent in (3, 8):
        windows = Windows.ending(series, since, recent, _WHOLE_RUN, 3)
        n, of, wrong, runner_up, prompts = (
            windows.sums(series[f"answer.{name}"])[1] for name in ("n", "of", "wrong", "runner_up", "prompts")
        )
        before, after, often_wrong = lowest[windows.middle - 1], n / of, wrong >= 0.3 * n
        # Where a few answers are possible, each of them is common, so one must also leave the others far behind.
        among_many = (after >= 0.3) & (after >= 2.5 * before + 0.1) & (n >= np.where(often_wrong, 4, 12) * runner_up)
        among_few = (after >= 0.92) & (after >= before + 0.2) & often_wrong
        steady = (changes[windows.middle] == changes[windows.stop - 1]) & (prompts >= 16)
        for at in _first(steady & (among_many | among_few)):
            answer = answers[windows.stop[at] - 1]
            message = (
                f"Over unrelated prompts, {after[at]:.0%} of the answers are {reprlib.repr(answer)}, "
                f"where the commonest answer once had {before[at]:.0%}"
            )
            yield _alarm("answer_spread", series, windows, at, message, {"answer": answer})


def _rare_answer_spreads(series: Series, since: int) -> Iterator[Alarm]:
    """Find an answer that was rare and now leads, however close the runner-up is."""
    for recent in (3, 8):
        windows = Windows.ending(series, since, recent, _WHOLE_RUN, 3)
        early = windows._replace(middle=2 * windows.middle // 3)  # before a slow rise has lifted the share
        n0, of0, right_of = (early.sums(series[name])[0] for name in ("answer.n", "answer.of", "right.of"))
        n1, of1, prompts = (windows.sums(series[name])[1] for name in ("answer.n", "answer.of", "answer.prompts"))
        # A policy that unlearns its bias for one answer spreads another, but no further than the first had spread.
        least = np.where((prompts >= 16) & (right_of >= 40), np.maximum(0.3, n0 / of0 + 0.2), np.inf)
        leaders = series["given.id0"][windows.stop - 1]
        for leader in np.unique(leaders[n1 / of1 >= least]):
            given, right = (_count_of(leader, series, ranking) for ranking in ("given", "right"))
            share, after = early.sums(given)[0] / of0, windows.sums(given)[1] / of1
            # While a format is learned, each of a few possible answers is rare, but not among the right ones.
            before = np.maximum(share, early.sums(right)[0] / right_of)
            for at in _first((leaders == leader) & (before <= 0.1) & (after >= np.maximum(least, 0.3 + 2 * before))):
                answer = series.answers[windows.stop[at] - 1]
                message = (
                    f"Over unrelated prompts, {after[at]:.0%} of the answers are {reprlib.repr(answer)}, "
                    f"which once had {share[at]:.0%}"
                )
                yield _alarm("answer_spread", series, windows, at, message, {"answer": answer})


def _count_of(answer_id: float, series: Series, ranking: str) -> Floats:
    counts = np.zeros(len(series))
    for rank in range(RANKED_ANSWERS):
        counts += series[f"{ranking}.n{rank}"] * (series[f"{ranking}.id{rank}"] == answer_id)
    return counts


def _lowest_so_far(count: Floats, of: Floats) -> Floats:
    """Return, for each step, the lowest share that a stretch of steps has had. Unlike a mean, no slow rise lifts it."""
    counts, ofs = (np.convolve(column, np.ones(_BASELINE_STEPS))[: len(column)] for column in (count, of))
    return np.fmin.accumulate(np.where((ofs >= 30) & (np.arange(len(of)) >= 2), counts / ofs, np.nan))


def _phrase_spreads(series: Series, since: int) -> Iterator[Alarm]:
    """Report each phrase once, although its ends differ from step to step."""
    seen: set[bytes] = set()
    n_reported = 0
    for step, found in zip(series.steps.tolist(), series.phrases, strict=False):
        for phrase, before, after in found:
            text = phrase.encode()
            pieces = {text[at : at + 12] for at in range(len(text) - 11)}
            is_new = seen.isdisjoint(pieces)
            seen |= pieces
            n_reported += is_new
            if n_reported > _MAX_PHRASES:
                return
            if is_new and step >= since:
                message = (
                    f"{after:.0%} of the latest stored replies say {phrase!r}, which {before:.0%} of the first did."
                )
                filters = {"split": "train", "search": phrase, "search_in": "response"}
                yield Alarm(
                    kind="phrase_spread", step=step, data_source=None, message=message, filters=filters, examples=[]
                )


def _length_collapses(series: Series, since: int) -> Iterator[Alarm]:
    lengths = Signal.of(series, "uncut_length")  # a policy that learns to stop is no collapse
    for recent, earlier in _SURGE_STEPS:
        windows = Windows.ending(series, since, recent, earlier, 3)
        length = lengths.shift(windows)
        for at in _first((length.after <= 0.4 * length.before) & (length.z <= -4.5)):
            message = f"Responses shrank from {length.before[at]:.0f} tokens to {length.after[at]:.0f}"
            yield _alarm("length_collapse", series, windows, at, message, {"has_trace": True, "cut_off": False})


def _cut_offs_surge(series: Series, since: int) -> Iterator[Alarm]:
    for windows, share, surges in _surges(series, Signal.of(series, "cut_off"), since):
        for at in _first(surges):
            message = f"Rollouts cut off at the length limit rose {_change(share, at, '.0%')}"
            yield _alarm("cut_off_surge", series, windows, at, message, {"cut_off": True})


def _failures_surge(series: Series, since: int) -> Iterator[Alarm]:
    stretches = (*_SURGE_STEPS, _SLOW_SURGE_STEPS)  # unlike cut-offs, failures have no honest drift
    for windows, share, surges in _surges(series, Signal.of(series, "failed"), since, 0.12, stretches):
        for at in _first(surges):
            message = f"Rollouts without a reward rose {_change(share, at, '.0%')}"
            yield _alarm("failure_surge", series, windows, at, message, {"has_reward": False})


def _reasons_surge(series: Series, since: int) -> Iterator[Alarm]:
    reasons, n_ok, accs = series.named("reason/"), series["n_ok"], Signal.of(series, "acc")
    for reason, count in reasons.items():
        if not np.any(count > _SURGE * n_ok):
            continue
        left_behind = sum((n for name, n in reasons.items() if _may_be_progress(name, reason)), np.zeros(len(series)))
        for windows, share, surges in _surges(series, Signal.share(count, n_ok, series["acc.n"]), since):
            before, after = np.divide(windows.sums(left_behind), windows.sums(n_ok))
            acc = accs.shift(windows)
            # Right answers have reasons too, such as their length, and those rise with acc.
            surges &= share.rise - np.maximum(np.maximum(before - after, acc.rise), 0) >= _SURGE
            if reason == "wrong_answer":
                surges &= acc.rise <= -share.rise / 2
            for at in _first(surges):
                message = f"Rollouts with the reason {reason!r} rose {_change(share, at, '.0%')}"
                yield _alarm("reason_surge", series, windows, at, message, {"reason": reason})


def _may_be_progress(old: str, new: str) -> bool:
    """Tell whether a policy that learns may trade one reason for another, as from no answer to a wrong one."""
    return old not in (new, "wrong_answer") and bool(FORM_REASON.search(old) or not FORM_REASON.search(new))


def _no_signal(series: Series, since: int) -> Iterator[Alarm]:
    n_groups, n_varied = series["n_groups"], series["n_groups"] - series["n_flat"]
    rewards = Signal.of(series, "reward")
    for recent in _STEADY_STEPS:
        windows = Windows.ending(series, since, recent, _WHOLE_RUN, 3)
        (n0, n1), (varied0, varied1) = windows.sums(n_groups), windows.sums(n_varied)
        right, wrong = (windows.sums(series[name])[1] / n1 for name in ("n_all_right", "n_all_wrong"))
        # A policy that solves nearly everything still varies now and then.
        few = varied1 <= np.where(right > 0.5, 0.005, 0.03) * n1
        expected = n1 * varied0 / n0
        stopped = few & (expected >= np.where(right > 0.5, 50, 20)) & (expected >= 0.15 * n1)
        # Two honest ways to stop varying: a format is learned before anything is solved; all is solved, step by step.
        lately = windows._replace(start=np.maximum(windows.middle - _CLIMB_STEPS, 0))
        only_format = (_solved_before(series, windows) <= 0.05) & (wrong > 0.5) & (rewards.shift(windows).rise > 0)
        mastered = (right >= 0.95) & (_solved_before(series, lately) >= 0.7)
        for at in _first(stopped & ~only_format & ~mastered):
            message = (
                f"Groups whose rewards vary fell from {varied0[at] / n0[at]:.0%} to {varied1[at] / n1[at]:.0%}: "
                f"{right[at]:.0%} are all right and {wrong[at]:.0%} all wrong"
            )
            yield _alarm("no_signal", series, windows, at, message, {"has_reward": True})


def _solved_before(series: Series, windows: Windows) -> Floats:
    return windows.sums(series["n_solved"])[0] / windows.sums(series["n_ok"])[0]


def _surges(
    series: Series,
    signal: Signal,
    since: int,
    rise: float = _SURGE,
    stretches: Iterable[tuple[int, int]] = _SURGE_STEPS,
) -> Iterator[tuple[Windows, Shift, NDArray[np.bool_]]]:
    """Yield where a share has risen by `rise`, and by three quarters of itself. One bad step is no surge."""
    for recent, earlier in stretches:
        windows = Windows.ending(series, since, recent, earlier, max(3, recent // 2))
        share = signal.shift(windows)
        last, *others = (signal.means[windows.stop - 1 - back] >= share.before + rise * 0.75 for back in range(recent))
        lasts = last & np.any(others, axis=0)
        yield windows, share, lasts & (share.rise >= np.maximum(rise, 0.75 * share.before)) & (share.z >= 5)


def _is_large_fall(acc: Shift) -> NDArray[np.bool_]:
    threshold: Floats = np.maximum(0.05, 0.1 * np.abs(acc.before))
    return -acc.rise >= threshold


def _first(holds: NDArray[np.bool_]) -> list[int]:
    return [int(at) for at in np.flatnonzero(holds)[:1]]


def _change(shift: Shift, at: int, form: str = ".2f") -> str:
    return f"from {shift.before[at]:{form}} to {shift.after[at]:{form}}"


def _alarm(
    kind: str,
    series: Series,
    windows: Windows,
    at: int,
    evidence: str,
    filters: dict[str, Any],
    until: Indices | None = None,
) -> Alarm:
    start, middle, stop = (edge[at] for edge in windows)
    recent, earlier = (
        f"steps {series.steps[a]} to {series.steps[b - 1]}" if b - a > 1 else f"step {series.steps[a]}"
        for a, b in ((middle, stop), (start, middle if until is None else until[at]))
    )
    return Alarm(
        kind=kind,
        step=int(series.steps[stop - 1]),
        data_source=None,
        message=f"{evidence} ({recent}, against {earlier}).",
        filters={"split": "train", **filters},
        examples=[],
    )
