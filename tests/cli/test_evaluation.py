"""The summary of `score`: pass@k, maj@k, the agreement with labels, a rubric's criteria and the judge's costs."""

import json
import random
from collections import Counter
from itertools import combinations
from statistics import mean, stdev

import pytest

from reward_managers import DataFile, InputError, Score, Unavailable, score_file
from tests.support.cli import gsm8k, write_jsonl


def figures(rows, *reward, **options):
    (source,) = score_file(rows, *reward, **options).summary.sources.values()
    return source


def answering(answers, **columns):
    return [gsm8k("No idea." if answer is None else f"#### {answer}", **columns) for answer in answers]


def vote(drawn):
    counts = Counter(float(answer) for answer in drawn if answer is not None)
    leaders = [answer for answer, count in counts.items() if count == max(counts.values())]
    return (18 in leaders) / len(leaders) if leaders else 0


def test_pass_and_maj_at_k_are_the_means_over_every_draw_wherever_the_rows_lie(cli, tmp_path):
    seeded = random.Random(0)
    groups = [seeded.choices(["18", "18.0", "3", "3.0", "4", "5", None], k=9) for _ in range(30)]
    rows = [row for name, group in enumerate(groups) for row in answering(group, group_id=name)]
    seeded.shuffle(rows)
    result = cli("score", write_jsonl(tmp_path / "in.jsonl", rows), "--json", tmp_path / "summary.json")
    got = json.loads((tmp_path / "summary.json").read_text())["sources"]["openai/gsm8k"]
    for k in (1, 2, 4, 8):
        for name, judge in (("pass", lambda drawn: bool({"18", "18.0"} & set(drawn))), ("maj", vote)):
            each = [mean(map(judge, combinations(group, k))) for group in groups]
            assert (got[f"{name}@{k}"], got[f"{name}@{k}_se"]) == pytest.approx((mean(each), stdev(each) / 30**0.5))
    assert "pass@16" not in got and len(result.rows) == 270
    summary = score_file(rows).summary
    assert summary.sources["openai/gsm8k"] == got and f"{summary}\n" == result.err
    assert f"8 30 {got['pass@8']:.4f} {got['pass@8_se']:.4f} {got['maj@8']:.4f}" in " ".join(result.err.split())


def test_a_large_group_gets_nearly_the_figures_of_the_formula():
    got = figures(answering([18] * 60 + [3] * 50 + [4] * 18, group_id="g"))
    assert got["pass@2"] == pytest.approx(1 - 68 * 67 / 128 / 127)
    assert got["maj@2"] == pytest.approx(60 / 128, abs=0.03) and got["maj@128"] == 1 and got["maj@128_se"] is None


def test_a_group_is_a_column_a_list_or_a_prompt_and_one_repeated_prompt_makes_none():
    listed = {"data_source": "openai/gsm8k", "responses": ["#### 18", "#### 3"], "ground_truth": "18"}
    for rows in ([listed], answering([18, 3], prompt="Q"), answering([18, 3], uid=0)):
        assert (figures(rows)["pass@1"], figures(rows)["pass@2"]) == (0.5, 1)
    assert "pass@1" not in figures(answering([18, 3]))
    assert "pass@1" not in figures([gsm8k("#### 18", prompt=prompt) for prompt in "AABCD"])
    steps = [*answering([18, 18], prompt="Q", step=1), *answering([3, 3], prompt="Q", step=2)]
    assert figures(steps).items() >= {"prompts": 2, "pass@2": 0.5}.items()


def test_wrong_rollouts_vote_together_where_the_reward_reads_no_answers():
    rows = answering([18, 3, 4, 5], group_id="g")
    assert figures(rows)["maj@4"] == 0.25
    assert figures(rows, lambda solution_str, **_: "18" in solution_str)["maj@4"] == 0


def test_wrong_answers_in_different_notations_are_one_vote():
    answers = ["7", "7.0", "0.5", r"\frac{1}{2}", "1/2", *(f"x + {'y' * 300}{end}" for end in "aab")]
    rows = [{"data_source": "math", "responses": [rf"\boxed{{{one}}}" for one in answers], "ground_truth": "7"}]
    votes = ["right", "right", "half", "half", "half", "a", "a", "b"]
    wins = [
        [one for one in set(drawn) if drawn.count(one) == max(map(drawn.count, drawn))]
        for drawn in combinations(votes, 4)
    ]
    got = figures(rows)
    assert (got["maj@4"], got["maj@8"]) == pytest.approx((mean(("right" in won) / len(won) for won in wins), 0))


def test_a_components_mean_is_over_the_rows_that_use_it():
    def tagged(solution_str, **_):
        return {"score": 1, "tag/a": float("18" in solution_str), "tag/a/used": "18" in solution_str}

    assert figures(answering([18, 3]), tagged)["components"]["tag/a"] == {"rows": 1, "mean": 1}


def graded(solution_str, **_):
    if solution_str == "down":
        raise Unavailable("the grader is down")
    return Score(float(solution_str), explanation=f"Worth {solution_str}.\n\x1b[2J")


def test_labels_give_the_agreement_and_the_worst_disagreements(cli, tmp_path):
    cells = [(18, "TRUE")] * 20 + [(18, "no")] * 5 + [(3, "1")] * 10 + [(3, " Wrong")] * 15 + [(3, "")]
    lines = "".join(f"openai/gsm8k,#### {answer},18,{label}\n" for answer, label in cells)
    (tmp_path / "in.csv").write_text(f"data_source,response,ground_truth,Is Right\n{lines}")
    got = cli("score", tmp_path / "in.csv", "--label-column", "is_right", "--json", "-").json["sources"]["openai/gsm8k"]
    assert [got[key] for key in ("labelled", "agreement", "false_accepts", "false_rejects")] == [50, 0.7, 5, 10]
    assert got["kappa"] == pytest.approx(0.4)
    assert got["disagreements"][0]["where"].endswith("in.csv, line 22")


def test_the_worst_disagreements_lie_furthest_from_the_label_and_say_why():
    rows = [gsm8k(str(score / 10), label=True) for score in (4, 9, 1, 3, 0, 2, 5)] + [gsm8k("0.8", label=False)]
    scored = score_file(DataFile(rows, label_column="label"), graded, right_at=0.6)
    worst = scored.summary.sources["openai/gsm8k"]["disagreements"]
    assert [one["score"] for one in worst] == [0.8, 0, 0.1, 0.2, 0.3, 0.4]
    assert scored[0]["explanation"] == "Worth 0.4.\n\x1b[2J"
    assert r"why: Worth 0.8.\n\x1b[2J" in str(scored.summary)


def test_an_excluded_failure_is_left_out_and_any_other_is_wrong():
    rows = [gsm8k(text, label=True, group_id="g") for text in ("1", "1", "1", "down")]
    data = DataFile(rows, label_column="label")
    assert figures(data, graded, exclude_failed=True).items() >= {"pass@1": 1, "agreement": 1, "kappa": None}.items()
    assert figures(data, graded, exclude_failed=False).items() >= {"pass@1": 0.75, "false_rejects": 1}.items()


def test_a_list_of_responses_has_a_list_of_labels():
    row = {"data_source": "openai/gsm8k", "responses": ["#### 18", "#### 3"], "ground_truth": "18"}
    assert figures(DataFile([row | {"ok": [1, 1]}, row], label_column="ok"))["agreement"] == 0.5
    with pytest.raises(InputError, match="a label for each of the row's 2 responses"):
        score_file(DataFile([row | {"ok": 1}], label_column="ok"))


def test_bad_labels_and_bad_places_for_the_summary_are_refused(cli, tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", [gsm8k("#### 18", label=0.5)])
    assert "line 1: label must be true or false" in cli("score", path, "--label-column", "label").refusal
    assert "there is no column 'lable'" in cli("score", path, "--label-column", "lable").refusal
    assert "would overwrite the input" in cli("score", path, "--json", path).refusal
    assert "the same place" in cli("score", path, "--json", tmp_path / "out", "-o", tmp_path / "out").refusal
    blank = score_file(DataFile([gsm8k("#### 18", label=None)], label_column="label"))
    assert "blank in every row" in str(blank.summary)
