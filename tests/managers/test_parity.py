"""With the same function and a healthy batch, ours give the installed verl's rewards and at least its extra info."""

import asyncio
import copy
import random
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from verl.experimental.reward_loop.reward_manager import get_reward_manager_cls as stock_loop_class
from verl.utils.reward_score import default_compute_score
from verl.workers.reward_manager import get_reward_manager_cls as stock_batch_class
from verl.workers.reward_manager import prime as stock_prime

from tests.support.batches import MANAGERS, column, loop_config, make_batch, make_manager, run_rows, score
from tests.support.digests import digest_dict, digest_number, digest_tuple

WIDTH = 24


def random_batch(tokenizer, rng):
    rows = rng.randint(1, 12)
    responses = [[rng.randrange(tokenizer.vocab_size) for _ in range(rng.randint(1, WIDTH - 1))] for _ in range(rows)]
    for response in responses:
        response += [tokenizer.eos_token_id] * rng.randint(0, 1)
    optional = {
        "extra_info": [{"index": row, "tool": "from the data"} for row in range(rows)],
        "__num_turns__": [rng.randint(1, 4) for _ in range(rows)],
        "reward_scores": [{"search": rng.random()} for _ in range(rows)],
        "tool_extra_fields": [rng.choice([None, {"tool": "from the tool"}]) for _ in range(rows)],
    }
    return make_batch(
        tokenizer,
        responses,
        truths=[rng.choice(["4", 7, ["a", "b"], {"target": ["x"]}]) for _ in range(rows)],
        sources=[rng.choice("abc") for _ in range(rows)],
        width=WIDTH,
        **{name: values for name, values in optional.items() if rng.random() < 0.7},
    )


def dapo_options(name, rng):
    buffer = {"enable": True, "len": rng.randint(1, 16), "penalty_factor": rng.uniform(0.1, 2), "log": True}
    return {"max_resp_len": rng.randint(16, WIDTH), "overlong_buffer_cfg": buffer} if name == "dapo" else {}


def assert_covers(ours, theirs):
    for key, value in theirs.items():
        assert ours[key] == (value if isinstance(value, str) else pytest.approx(float(value), abs=1e-6)), key


@pytest.mark.parametrize("function", [digest_number, digest_dict])
@pytest.mark.parametrize("name", ["naive", "dapo"])
def test_batch_protocol(tokenizer, name, function):
    rng = random.Random(f"{name}{function.__name__}")
    options = dapo_options(name, rng)
    as_objects = {key: SimpleNamespace(**value) if isinstance(value, dict) else value for key, value in options.items()}
    stock = stock_batch_class(name)(tokenizer, 0, function, **as_objects)
    with make_manager(name, "batch", tokenizer, function, **options) as manager:
        for _ in range(25):
            batch = random_batch(tokenizer, rng)
            expected = stock(copy.deepcopy(batch), return_dict=True)
            rewards, infos = score(manager, "batch", batch)
            torch.testing.assert_close(rewards, expected["reward_tensor"])
            for row, info in enumerate(infos):
                assert_covers(info, {key: values[row] for key, values in expected["reward_extra_info"].items()})


@pytest.mark.parametrize("function", [digest_number, digest_dict])
@pytest.mark.parametrize(("name", "stock_name"), [("naive", "naive"), ("dapo", "dapo"), ("prime", "naive")])
def test_reward_loop(tokenizer, name, stock_name, function):
    rng = random.Random(f"{name}{function.__name__}")
    options = dapo_options(name, rng)

    async def run_stock(batch):
        stock = stock_loop_class(stock_name)(loop_config(**options), tokenizer, function)
        results = await run_rows(stock, batch)
        return results, stock.assemble_rm_scores(batch, [float(result["reward_score"]) for result in results])

    with make_manager(name, "loop", tokenizer, function, **options) as manager:
        for _ in range(15):
            batch = random_batch(tokenizer, rng)
            expected, expected_rewards = asyncio.run(run_stock(copy.deepcopy(batch)))
            rewards, infos = score(manager, "loop", batch)
            torch.testing.assert_close(rewards, expected_rewards)
            for info, result in zip(infos, expected, strict=True):
                assert_covers(info, result["reward_extra_info"])


@pytest.mark.slow
@pytest.mark.parametrize("function", [digest_number, digest_tuple])
def test_prime(tokenizer, function, monkeypatch):
    # Stock PRIME would fork 64 processes for each call.
    monkeypatch.setattr(stock_prime, "ProcessPoolExecutor", lambda max_workers: ProcessPoolExecutor(2))
    rng = random.Random(function.__name__)
    with MANAGERS["prime"](tokenizer, 0, function) as manager:
        for _ in range(2):
            batch = random_batch(tokenizer, rng)
            theirs = copy.deepcopy(batch)
            expected = stock_batch_class("prime")(tokenizer, 0, function)(theirs)
            assert expected.count_nonzero() == len(batch)
            torch.testing.assert_close(manager(batch), expected)
            torch.testing.assert_close(batch.batch["acc"], theirs.batch["acc"])


@pytest.mark.slow  # the worker imports verl
def test_verls_default_function_keeps_its_verdicts_and_its_floor(tokenizer, caplog):
    responses = ["#### 56", "The answer is 56", "Answer: 56", "Answer: 55", r"\boxed{56}", "Answer: 56"]
    sources = ["openai/gsm8k", "openai/gsm8k", "math_dapo", "math_dapo", "lighteval/MATH", "math_dapo"]
    batch = make_batch(tokenizer, responses, sources=sources, truths=["56"] * 5 + [None])
    expected = stock_batch_class("naive")(tokenizer, 0)(copy.deepcopy(batch[:5]))
    with make_manager("naive", "batch", tokenizer, default_compute_score) as manager:
        rewards, infos = score(manager, "batch", batch)
    assert torch.equal(rewards[:5], expected)
    assert rewards.sum(1).tolist() == [1, 0, 1, -1, 1, -1]
    assert column(infos, "status") == ["ok"] * 5 + ["error"]
    assert (infos[5]["acc"], infos[5]["pred"]) == (False, "")
    assert "cannot be sent" not in caplog.text
