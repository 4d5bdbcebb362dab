"""Functions in other projects' shapes: refused with advice, then run unchanged or through the manual's adapters."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from reward_managers import ConfigError, Sample, Scorer
from tests.support.batches import make_batch, make_manager, score

PAGE = (Path(__file__).parents[2] / "docs/guides/writing-a-reward.md").read_text()
PROMPT = [{"role": "user", "content": "Answer like <answer>Rome</answer>. Capital of Norway?"}]


def like_logic_rl(solution_str, ground_truth, format_reward=1, answer_reward=1.0):
    _, header, reply = solution_str.partition("Assistant:")
    return 3 if header and ground_truth in reply else -3


def like_search_r1(solution_str, ground_truth, method="strict", format_score=0.0, score=1.0):
    answers = re.findall("<answer>(.*?)</answer>", solution_str)
    return score * (len(answers) > 1 and answers[-1] == ground_truth)


def like_tool_rl(solution_str, ground_truth, step=0):
    calls = 3 * (ground_truth in solution_str)
    return calls + step / 100, step / 100, calls, 0


def like_easy_r1(reward_inputs, max_response_length, overlong_buffer_length=2, overlong_penalty_factor=1):
    return [
        {
            "overall": (row["ground_truth"] in row["response"]) - (row["response_length"] > max_response_length) / 2,
            "n": 1,
        }
        for row in reward_inputs
    ]


def like_open_r1(completions, solution, **kwargs):
    return [float(gold in chat[0]["content"]) for chat, gold in zip(completions, solution, strict=True)]


def verl_batch(data_sources, solution_strs, ground_truths, extra_infos):
    return [{"score": truth in text} for text, truth in zip(solution_strs, ground_truths, strict=True)]


def adapter(name, function):
    names = {"compute_score": function}
    exec(re.search(rf"^def {name}\(.*?(?=\n\n|```)", PAGE, re.DOTALL | re.MULTILINE)[0], names)
    return names[name]


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        *[
            (function, "adapter with signature=sample")
            for function in (like_logic_rl, like_search_r1, like_tool_rl, like_easy_r1)
        ],
        (like_open_r1, "Set signature=trl"),
        (lambda prompts, completions, answer, **kwargs: [], "Set signature=trl"),
        (verl_batch, "Set signature=verl_batch"),
        (lambda sample: 1, "Set signature=sample"),
        (lambda sample, low=0, high=1: 1, "Set signature=sample"),
        (lambda response, answer, method="strict": 1, "adapter with signature=sample"),
    ],
)
def test_another_shape_is_refused_with_the_option_to_set(function, advice):
    with pytest.raises(ConfigError, match=advice):
        Scorer(function)


@pytest.mark.parametrize("signature", ["sample", "trl", "verl_batch"])
def test_verls_shape_is_refused_under_another_signature(signature):
    with pytest.raises(ConfigError, match=r"Set signature=verl\."):
        Scorer(lambda data_source, solution_str, ground_truth, extra_info: 1, signature=signature)


@pytest.mark.parametrize("protocol", ["batch", "loop"])
@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ({"type": adapter("logic_rl", like_logic_rl), "lowest": -3}, [3, -3]),
        ({"type": adapter("search_r1", like_search_r1)}, [1, 0]),
        ({"type": adapter("tool_rl", like_tool_rl)}, [3.5, 0.5]),
        ({"type": adapter("easy_r1", like_easy_r1), "kwargs": {"max_response_length": 3}}, [0.5, 0]),
        ({"type": like_open_r1, "signature": "trl"}, [1, 0]),
        ({"type": verl_batch, "signature": "verl_batch"}, [1, 0]),
    ],
    ids=lambda value: value["type"].__name__ if isinstance(value, dict) else "",
)
def test_each_moves_over(tokenizer, protocol, part, expected):
    columns = {"raw_prompt": [PROMPT] * 2, "global_steps": [50] * 2, "extra_info": [{"solution": "Oslo"}] * 2}
    batch = make_batch(tokenizer, ["<answer>Oslo</answer>", "Bergen"], truths=["Oslo"] * 2, **columns)
    options = {"verifiers": {"*": part}, "signature": "sample", "isolation": "thread"}
    with make_manager("naive", protocol, tokenizer, **options) as manager:
        assert score(manager, protocol, batch)[0].sum(1).tolist() == expected


@pytest.mark.parametrize("result", [1.0, [], [1, 2], [None], "1", {"score": 1}], ids=str)
def test_a_function_of_lists_must_return_one_result(result):
    with Scorer(lambda completions, **columns: result, signature="trl", isolation="thread") as scorer:
        assert scorer.score([Sample("s", "a", None)])[0].status == "invalid"


NOTEBOOK = """
import asyncio, sys
from reward_managers import Sample, Scorer

WEIGHTS = {"right": 1}
def reward(sample):
    return WEIGHTS["right"]

async def cell():
    with Scorer(reward, signature="sample") as scorer:
        rows = [Sample("s", "a", None)]
        seen = [*scorer.score(rows), *await scorer.ascore(rows)]
        print("unchanged", file=sys.stderr)
        WEIGHTS["right"] = 2
        seen += [*scorer.score(rows), *scorer.score(rows)]
        scorer.close()
        print([verdict.reward for verdict in seen + scorer.score(rows)], "torch" in sys.modules)

asyncio.run(cell())
"""


@pytest.mark.slow
def test_a_notebook_is_told_once_that_a_global_has_changed(tmp_path):
    done = subprocess.run([sys.executable, "-c", NOTEBOOK], capture_output=True, text=True, cwd=tmp_path, check=True)
    assert done.stdout == "[1.0, 1.0, 1.0, 1.0, 2.0] False\n"
    assert done.stderr.startswith("unchanged\n")
    assert done.stderr.count("The global 'WEIGHTS' has changed") == 1


def test_model_text_in_an_exception_forges_no_log_line(caplog):
    def quotes(sample):
        raise ValueError(f"cannot read {sample.response}")

    with Scorer(quotes, signature="sample", isolation="thread") as scorer:
        scorer.score([Sample("s", "\x1b[2J\nERROR forged\r\n  File forged\u2028ERROR forged", None)])
    assert "in quotes" in caplog.text
    assert not re.search("[\x1b\r\u2028]|^ERROR forged|^  File forged", caplog.text, re.MULTILINE)
