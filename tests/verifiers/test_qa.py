import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reward_managers import Sample
from reward_managers.errors import SampleFailure
from tests.support.verifiers import built

CASES = Path(__file__).parents[1] / "data/verifier_cases.jsonl"


def ground_truth_problem(truth):
    return built("qa").check_ground_truth(Sample("searchR1_nq", "", truth))


def score(response, ground_truth, match="exact"):
    return built("qa", match=match).grade(Sample("searchR1_nq", response, ground_truth))


def value(answer, target, match="exact"):
    return score(f"<answer>{answer}</answer>", {"target": [target]}, match).value


def test_the_qa_rows_of_the_case_file():
    rows = [row for row in map(json.loads, CASES.read_text().splitlines()) if "searchR1" in row["data_source"]]
    assert rows
    assert [score(row["response"], row["ground_truth"]).value == 1 for row in rows] == [row["label"] for row in rows]


@pytest.mark.parametrize("match", ["exact", "substring", "f1"])
@pytest.mark.parametrize(
    ("answer", "target"),
    [
        ("the  NILE.", "Nile"),
        ("An apple", "apple"),
        ("**Zurich**", "Zürich"),
        ("Lodz", "Łódź"),
        ("Jean Paul Sartre", "Jean-Paul Sartre"),
        ("Spiderman", "Spider-Man"),
        ("N.A.S.A.", "NASA"),
        ("John A Macdonald", "John A. Macdonald"),
        ("O’Brien", "O'Brien"),
        ("Simon & Garfunkel", "Simon and Garfunkel"),
        ("$1,000", "1000"),
        ("seven", "7"),
        ("−40", "-40"),
        ("1939–1945", "1939 - 1945"),
        ("1½", "1 1/2"),
        ("The The", "the the"),
        ("!!!", "!!!"),
        ("北京。", "北京"),
    ],
)
def test_spellings_of_one_answer_match(answer, target, match):
    assert value(answer, target, match) == 1


@pytest.mark.parametrize("match", ["exact", "substring"])
@pytest.mark.parametrize(
    ("answer", "target"),
    [
        ("-40", "40"),
        ("40", "-40"),
        ("-$40", "$40"),
        ("3.5", "35"),
        (".5", "5"),
        ("1/2", "12"),
        ("1 2", "12"),
        ("1984", "19"),
        ("C++", "C"),
        ("C#", "C++"),
        ("vitamin", "vitamin A"),
        ("N.A.S.A.", "NSA"),
        ("Nigeria", "Niger"),
        ("Mozart", "art"),
        ("", "The The"),
        ("the", "A"),
        ("anything?", "!!!"),
        ("काल", "कील"),
        ("がき", "かき"),
    ],
)
def test_different_answers_do_not(answer, target, match):
    assert value(answer, target, match) == 0


@pytest.mark.parametrize(
    ("answer", "target"),
    [
        ("It flows through Cairo, in Egypt.", "Cairo"),
        ("It was Darwin's idea.", "Darwin"),
        ("They are beetles.", "beetle"),
        ("A kind of beetle.", "Beetles"),
        ("She is Kenyan.", "Kenya"),
        ("首都是北京。", "北京"),
    ],
)
def test_only_substring_finds_the_answer_in_a_sentence(answer, target):
    assert (value(answer, target, "substring"), value(answer, target)) == (1, 0)


def test_f1_is_the_word_overlap_with_the_best_target():
    targets = ["Paris", "Marie Salomea Curie"]
    assert score("<answer>Marie Curie</answer>", targets, "f1").value == pytest.approx(0.8)
    assert value("red red red", "red", "f1") == pytest.approx(0.5)
    assert value("Rome", "Paris", "f1") == 0


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("<answer>Rome</answer> No: <answer>\nOslo\n</answer> Done.", 1),
        ("<answer>Oslo</answer><answer>Rome</answer>", 0),
        ("I use <answer> tags: <answer>Oslo</answer></answer>", 1),
        ("<think>a</think><search>b</search><think>c</think><answer>Oslo</answer>", 1),
        ("<think><answer>Oslo</answer></think> I do not know.", 0),
        ("<think>Perhaps <answer>Oslo</answer>", 0),
        ("Oslo", 0),
        ("<answer>Oslo", 0),
        ("</answer>Oslo<answer>", 0),
        ("<answer>" * 200_000, 0),
        ("<answer>Oslo</answer>" * 10, 1),
    ],
    ids=lambda item: str(item)[:30],
)
def test_the_last_closed_tag_counts(response, expected):
    assert score(response, "Oslo").value == expected


def test_repeated_tags_earn_a_quarter_and_are_still_correct():
    result = score("<answer>Oslo</answer>" * 11, "Oslo")
    assert (result.value, result.extras["acc"], result.answer) == (0.25, 1, "Oslo")


@pytest.mark.parametrize(
    "truth",
    [{"target": np.array(["x", "1969"])}, {"target": "1969"}, ["", "1969"], 1969, 1969.0, '{\n "target": ["1969"]}'],
    ids=str,
)
def test_forms_of_ground_truth(truth):
    assert score("<answer>1969</answer>", truth).value == 1
    assert ground_truth_problem(truth) is None


@pytest.mark.parametrize("truth", [None, {}, {"target": []}, {"answers": ["x"]}, " ", float("nan")], ids=str)
def test_an_unusable_ground_truth_is_a_failure_not_a_wrong_answer(truth):
    with pytest.raises(SampleFailure, match="no target"):
        score("no tags", truth)
    assert "no target" in ground_truth_problem(truth)


@pytest.mark.parametrize("truth", ["['x', 'y']", "['x' 'y']", "{'target': array(['x'])}", '{"target": ["x"'])
def test_a_list_that_is_not_json_is_not_taken_for_an_answer(truth):
    with pytest.raises(SampleFailure, match="not JSON"):
        score("<answer>x</answer>", truth)


@settings(max_examples=100)
@given(*[st.text("aAthe 1.,-/'+#é½北\u0301¨$", min_size=1, max_size=12).filter(str.strip)] * 2)
def test_an_answer_matches_itself_and_exact_is_the_strictest(answer, target):
    assert value(answer, answer) == 1
    assert value(answer, target) <= min(value(answer, target, "substring"), value(answer, target, "f1")) <= 1
