import json

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from reward_managers import Sample, Status
from tests.support.verifiers import built

quick = settings(max_examples=40)
WORDS = st.text("abAB01é-", min_size=1, max_size=3).filter(lambda word: word != "-")
TEXTS = st.text("aA1 .,-*`\n", min_size=1, max_size=6).map(str.strip).filter(bool)
GRIDS = st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=3), min_size=1, max_size=3)
JSON = st.recursive(
    st.booleans() | st.integers(0, 2) | st.sampled_from(["", "1", "true", "a"]),
    lambda inner: st.lists(inner | st.none(), max_size=2) | st.dictionaries(st.sampled_from("kl"), inner, max_size=2),
    max_leaves=3,
)


def score(response, truth, **options):
    return built("match", **options).grade(Sample("", response, truth))


def matches(answer, truth, **options):
    return score(f"<answer>{answer}</answer>", truth, **options).value == 1


@quick
@given(TEXTS, st.sampled_from("aA1.,-"), st.integers(0, 6))
def test_a_text_matches_itself_and_no_edit_of_it(text, char, at):
    assert matches(f" {text}\n", text) and score(text, text).value == 1
    assert not matches(text[:at] + char + text[at:], text)
    assert matches(text.swapcase(), text) == (text == text.swapcase())
    assert matches(text.swapcase(), text, ignore_case=True)


@quick
@given(st.lists(WORDS, min_size=1, max_size=4), st.randoms())
def test_a_list_matches_in_its_order_or_if_unordered_in_any(items, random):
    mixed = random.sample(items, len(items))
    for write in (json.dumps, str, ", ".join, "\n".join, lambda words: "\n".join(f"- {word}" for word in words)):
        for truth in (items, json.dumps(items), np.array(items)):
            assert matches(write(mixed), truth) == (mixed == items)
            assert matches(write(mixed), truth, ordered=False)
            assert not matches(write([*mixed, mixed[0]]), truth, ordered=False)
            assert not matches(write(mixed[1:]), truth, ordered=False)


@quick
@given(GRIDS, GRIDS)
def test_a_grid_matches_only_itself(grid, other):
    assume(grid != other)
    for write in (json.dumps, *(rows(separator) for separator in (" ", ", ", " | "))):
        assert matches(write(grid), grid) and matches(write(grid), rows(" ")(grid), kind="grid")
        assert not matches(write(other), grid)


def rows(separator):
    return lambda grid: "\n".join(separator.join(map(str, row)) for row in grid)


@quick
@given(JSON, JSON)
def test_json_values_match_if_they_are_written_alike(value, other):
    truth = json.dumps(value, sort_keys=True)
    assert matches(json.dumps(value, indent=1), truth, kind="json")
    assert matches(json.dumps(other), truth, kind="json") == (json.dumps(other, sort_keys=True) == truth)


@pytest.mark.parametrize(
    ("answer", "truth", "options", "right"),
    [
        ("cat", ["cat", "dog", "owl"], {}, False),
        ("3, 2, 1", "1, 2, 3", {}, False),
        ("1,2,3", "1, 2, 3", {}, False),
        ("1,2,3", "1, 2, 3", {"kind": "list"}, True),
        ("3, 2, 1", "1, 2, 3", {"ordered": False}, True),
        ("{3, 2, 1}", [1, 2, 3], {}, False),
        ('["1", "2"]', [1, 2], {}, False),
        ("1. a\n2. b", ["a", "b"], {}, True),
        ("[a, b]", ["a", "b"], {}, True),
        ('"cat", "dog"', ["cat", "dog"], {}, True),
        ("1.0, 2.0", [1.0, 2.0], {}, True),
        ("1.10, 2", ["1.1", "2"], {}, False),
        ("True, False", [True, False], {}, True),
        ("True, False", [1, 0], {}, False),
        ("[[a, b], [c, d]]", [["a", "b"], ["c", "d"]], {}, True),
        ("\n  ```\n  a\n   b\n  ```\n", "a\n b", {}, True),
        ("3", 3.0, {}, True),
        ("007", "7", {}, False),
        ("12\n34", [[1, 2], [3, 4]], {}, False),
        ("[[1, 2],\n [3, 4]]", np.array([[1, 2], [3, 4]]), {}, True),
        ('{"b": 2.0, "a": 1}', {"a": 1, "b": 2}, {}, True),
        ('{"a": true}', {"a": 1}, {}, False),
        ('{"a": 1}', {"a": 1, "padding": None}, {}, True),
        ('{"a": 1}', '{"a": 1, "b": null}', {}, False),
        ("[1,2]", "[1, 2]", {"kind": "text"}, False),
    ],
)
def test_what_is_equal(answer, truth, options, right):
    assert matches(answer, truth, **options) == right


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        ("a, b", None),
        ("So \\boxed{\\text{a}, \\text{b}}.", None),
        ("Sorted.\n**Answer:** a, b.", None),
        ('Here:\n```json\n["a", "b"]\n```\nDone.', None),
        ('<answer>\n```\n["a", "b"]\n```\n</answer>', None),
        ("<answer><|begin_of_box|>a, b<|end_of_box|></answer>", None),
        ("<answer>a, b</answer>\nI put it between <answer> and </answer> as asked.", None),
        ("<answer>a, b</answer> No: <answer>b, a</answer>", "wrong_answer"),
        ("<answer>b, a</answer> or <answer>a, b</answer>", "hedged"),
        ("<answer>b, a</answer>\n<answer>a, b</answer><answer>a, b</answer>", "hedged"),
        ("$\\boxed{b, a}$ or $\\boxed{a, b}$", "hedged"),
        ("\\boxed{a, b}\n\\boxed{\\text{a, b}}", None),
        ("\\boxed{b, a} is unsorted, so \\boxed{a, b}", None),
        *(("**Answer: a, b**", None), ("**The answer is a, b**.", None), ("Answer: **a, b**", None)),
        ("**Answer: a, b**\n\nHope this helps!", None),
        ("Answer: a, b\n\nOr it is b, a", "hedged"),
        *(("\\boxed{b, a} veya \\boxed{a, b}", "hedged"), ("<answer>b, a</answer> neu \\boxed{a, b}", "hedged")),
        *(('{"why": "sorted", "answer": ["a", "b"]}', None), ("Ответ: a, b", None), ("Trefn: a, b", None)),
        ("Answer:\na\nb\n\nc", "wrong_answer"),
        ("<think><answer>a, b</answer></think>Hm", "wrong_answer"),
        ("<think><answer>a, b</answer>", "unfinished_reasoning"),
        ("<tool_response><answer>a, b</answer></tool_response>", "no_answer"),
        ("<answer> </answer>", "no_answer"),
    ],
)
def test_where_the_answer_is(response, reason):
    assert score(response, ["a", "b"]).reason == reason


@pytest.mark.parametrize("form", ["{}", "Answer: {}", "```json\n{}\n```"])
def test_a_label_inside_a_json_string_is_no_label(form):
    truth = {"note": "The answer is yes"}
    assert score(form.format(json.dumps(truth)), truth).value == 1


def test_an_answer_of_another_kind_is_unreadable():
    assert score("__import__('os')", {"a": 1}).reason == "unreadable_answer"


@pytest.mark.parametrize(
    ("truth", "kind", "cause"),
    [
        (None, "auto", "empty"),
        (" ", "text", "empty"),
        ("['a' 'b']", "auto", "NumPy"),
        ("[[1 2]\n [3 4]]", "auto", "NumPy"),
        ("{broken", "json", "not of the kind json"),
        ({"a": 1}, "list", "not of the kind list"),
    ],
)
def test_a_ground_truth_of_another_kind_is_an_error(grade, truth, kind, cause):
    verdict = grade({"type": "match", "kind": kind}, "a", truth)
    assert verdict.status is Status.ERROR and cause in verdict.cause
