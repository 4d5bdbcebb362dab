"""OpenRLHF's real client, ms-swift's real call of a reward, and slime's call shapes."""

import asyncio
import re
from functools import partial

import pytest

from reward_managers import ConfigError, Unavailable, read_ledger
from reward_managers.integrations.slime import SlimeReward
from reward_managers.integrations.swift import SwiftReward
from tests.support.other_trainers import openrlhf_rollout, service, slime_args, slime_sample, swift_rewards

pytestmark = pytest.mark.slow

TEXTS = ["1", "-1", "down", "crash"]
OPTIONS = {"signature": "sample", "isolation": "thread", "data_source": "mine"}


def obey(sample):
    if sample.reply == "down":
        raise Unavailable("the grader is down")
    return float(sample.reply)


@pytest.mark.others
def test_openrlhfs_client_gets_its_numbers_with_a_token_and_a_prompt_that_it_cuts(tokenizer):
    question = [{"role": "user", "content": "日本語 " * 20 + "End as in #### 7"}]
    prompt = tokenizer.apply_chat_template(question, tokenize=False, add_generation_prompt=True)
    with service(env={"REWARD_MANAGERS_TOKEN": "made-up"}) as server:
        url = server.url.replace("//", "//trainer:made-up@") + "/openrlhf/math_dapo"
        for kept in (1000, 30, 29, 28, 12, 3):
            right, wrong = (
                openrlhf_rollout(url, tokenizer, prompt, "7", tokenizer.encode(f"{text}<|im_end|>"), kept)
                for text in ("#### 7", "I cannot say.")
            )
            assert (right["reward"], right["scores"], wrong["reward"], wrong["scores"]) == (1, 1, -1, 0)
            assert wrong["extra_logs"] == {"acc": 0, "has_reward": 1}


@pytest.mark.parametrize(("group_rm", "expected"), [(True, [1, -1, -1 / 3, -1]), (False, [1, -1, -1, -1])])
def test_slime_removes_an_excused_sample_and_no_failure_pays(tokenizer, tmp_path, group_rm, expected):
    samples = [slime_sample(tokenizer, "Q", tokenizer.encode(text), "7", None, group=9) for text in TEXTS]
    reward, args = SlimeReward(compute_score=obey, ledger=tmp_path / "l.db", **OPTIONS), slime_args(tokenizer)
    rewards = asyncio.run(reward(args, samples)) if group_rm else [asyncio.run(reward(args, one)) for one in samples]
    reward.close()
    assert rewards == pytest.approx(expected)
    assert [sample.remove_sample for sample in samples] == [False, False, True, False]
    rows = list(read_ledger(tmp_path / "l.db").rollouts(step=2))
    assert sorted((row["status"], row["excluded"]) for row in rows) == [
        ("error", 0),
        ("error", 1),
        ("ok", 0),
        ("ok", 0),
    ]


@pytest.mark.parametrize(("resumed_at", "first"), [(None, 0), (2, 2)])
def test_slimes_evaluation_is_recorded_as_validation_after_its_step(tokenizer, tmp_path, resumed_at, first):
    reward, args = SlimeReward(ledger=tmp_path / "l.db"), slime_args(tokenizer, start_rollout_id=resumed_at)
    for group in (None, 16, None):
        sample = slime_sample(tokenizer, "Q", tokenizer.encode("#### 7"), "7", "openai/gsm8k", group=group)
        asyncio.run(reward(args, sample))
    reward.close()
    rows = read_ledger(tmp_path / "l.db").rollouts()
    assert sorted((row["step"], row["split"]) for row in rows) == [(first, "val"), (3, "train"), (3, "val")]


def test_slimes_reward_key_and_its_need_of_whole_groups(tokenizer):
    sample = slime_sample(tokenizer, "Q", tokenizer.encode("#### 7"), "7", "openai/gsm8k")
    assert asyncio.run(SlimeReward()(slime_args(tokenizer, reward_key="score"), sample)) == {"score": 1}
    with pytest.raises(ConfigError, match="--group-rm"):
        asyncio.run(SlimeReward(group_reward="majority_vote")(slime_args(tokenizer), [sample]))


def test_slimes_text_is_graded_where_it_kept_no_tokens(tokenizer):
    sample = slime_sample(tokenizer, "Q", [], "7", "openai/gsm8k")
    sample.response = "#### 7<|im_end|>"
    assert asyncio.run(SlimeReward()(slime_args(tokenizer), sample)) == 1


def swift_row(text, **columns):
    shots = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "#### 7"}]
    messages = [*shots, {"role": "user", "content": "Again"}, {"role": "assistant", "content": text}]
    return {"messages": messages, "prompt_id": "prompt_0", "response_token_ids": [[5] * len(text)], **columns}


@pytest.mark.others
def test_swift_gets_a_number_for_every_row_and_an_excused_one_its_groups_mean(tmp_path):
    factory = partial(SwiftReward, compute_score=obey, ledger=tmp_path / "l.db", **OPTIONS)
    assert swift_rewards(factory, list(map(swift_row, TEXTS))) == pytest.approx([1, -1, -1 / 3, -1])
    assert [row["excluded"] for row in read_ledger(tmp_path / "l.db").rollouts(step=3)] == [False] * 4


@pytest.mark.others
def test_swifts_example_turns_are_not_graded_and_half_a_group_is_refused():
    rows = [swift_row(text, solution="7", data_source="math_dapo") for text in ("#### 7", "No.")]
    assert swift_rewards(SwiftReward, rows) == [1, -1]
    with pytest.raises(ConfigError, match="multiple of num_generations"):
        swift_rewards(partial(SwiftReward, group_reward="majority_vote"), rows, world_size=2, num_generations=4)


@pytest.mark.others
def test_swift_pays_neither_reasoning_that_the_template_opened_nor_a_blank_nor_a_tool(tokenizer):
    columns = {"solution": "7", "data_source": "math_dapo"}
    rows = [
        swift_row("#### 7", **columns),
        swift_row("<think>\n#### 7", response_token_ids=tokenizer.encode("#### 7"), **columns),
        swift_row("", response_token_ids=[], **columns),
        swift_row("No.", **columns),
    ]
    rows[-1]["messages"].append({"role": "tool", "content": "#### 7"})
    assert swift_rewards(partial(SwiftReward, tokenizer=tokenizer.name_or_path), rows) == [1, -1, -1, -1]
    assert swift_rewards(SwiftReward, rows) == [1, -1, -1, -1]


@pytest.mark.others
def test_swifts_earlier_turns_are_decoded_from_their_ids(tokenizer):
    ids = [tokenizer.encode(f"{text}<|im_end|>") for text in ("#### 7", "Done.")]
    row = swift_row("Done.", response_token_ids=ids, solution="7", data_source="math_dapo")
    row["messages"][1]["content"] = ids[0]
    row["messages"][2]["role"] = "tool"
    assert swift_rewards(partial(SwiftReward, tokenizer=tokenizer), [row]) == [1]
    with pytest.raises(ConfigError, match="tokenizer="):
        swift_rewards(SwiftReward, [row])


@pytest.mark.others
def test_the_manuals_swift_plugin(tmp_path, monkeypatch, pytestconfig):
    page = (pytestconfig.rootpath / "docs/guides/other-trainers.md").read_text("utf-8").partition("## ms-swift")[2]
    (tmp_path / "reward.yaml").write_text("reward: {reward_kwargs: {verifiers: builtin}}")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    rows = [swift_row(f"#### {answer}", solution="4") for answer in (4, 5)]
    assert swift_rewards(names["orms"]["managed"], rows) == [1, -1]
