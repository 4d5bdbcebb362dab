"""`ConfiguredReward`, called as TRL calls it. test_trl_trainer.py has the real trainer."""

import pytest

from reward_managers.errors import ConfigError, InputError, ScoringError
from reward_managers.integrations.trl import ConfiguredReward
from tests.support.generation import Letters, said

THREAD = "reward.reward_kwargs.isolation=thread"
GSM8K = {"data_source": ["openai/gsm8k"] * 2, "ground_truth": ["7", "7"]}


def call(reward, texts, completions=None, **columns):
    ids = [said(text).token_ids for text in texts]
    with reward:
        return reward(prompts=["p"] * len(texts), completions=completions or texts, completion_ids=ids, **columns)


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        ({}, GSM8K),
        ({}, {"data_source": GSM8K["data_source"], "reward_model": [{"ground_truth": "7"}] * 2}),
        ({"data_source": "openai/gsm8k", "ground_truth_key": "answer"}, {"answer": ["7", "7"]}),
    ],
)
def test_columns(options, columns):
    assert call(ConfiguredReward(tokenizer=Letters(), **options), ["#### 7", "#### 8"], **columns) == [1, 0]


def test_a_reward_is_overrides_a_file_or_a_config(tmp_path):
    file = tmp_path / "reward.yaml"
    file.write_text("reward: {reward_kwargs: {verifiers: {quiz: math_dapo}}}")
    config = {"reward": {"reward_kwargs": {"verifiers": {"quiz": "math_dapo"}}}}
    for given in (file, str(file), [file, THREAD], ["reward.reward_kwargs.verifiers.quiz=math_dapo"], config):
        reward = ConfiguredReward(given, tokenizer=Letters(), data_source="quiz")
        assert call(reward, ["Answer: 7", "Answer: 8"], ground_truth=["7", "7"]) == [1, -1]


@pytest.mark.parametrize(("skip", "text"), [(True, "hi"), (False, "hi<eos>")])
def test_the_function_reads_the_tokens_and_not_trls_text(skip, text):
    seen = []
    reward = ConfiguredReward(
        [THREAD, f"reward.reward_kwargs.skip_special_tokens={skip}"],
        compute_score=lambda *arguments: seen.append(arguments) or 1,
        tokenizer=Letters(),
    )
    parsed = [[{"role": "assistant", "content": "", "reasoning_content": "hi"}]]
    call(reward, ["hi"], parsed, data_source=["s"], ground_truth=[3], extra_info=[{"k": 1}])
    assert seen == [("s", text, 3, {"k": 1})]


def test_a_source_that_is_a_number_reaches_the_function_as_one():
    reward = ConfiguredReward([THREAD], compute_score=lambda source, *_: source + 1, tokenizer=Letters())
    assert call(reward, ["hi"], data_source=[4], ground_truth=[3]) == [5]


def test_a_tools_output_is_not_the_policys_answer():
    turns = [{"role": "assistant", "content": "#### 8\n"}, {"role": "tool", "content": "#### 7"}]
    texts = ["#### 8\n#### 7", "#### 7\n#### 8\n"]
    swapped = [{**turns[0], "content": "#### 7"}, {**turns[1], "content": "#### 8"}]
    assert call(ConfiguredReward(tokenizer=Letters()), texts, [turns, swapped], **GSM8K) == [0, 1]


def test_components_and_statuses_are_logged():
    def graded(data_source, solution_str, ground_truth, extra_info):
        return {"score": 1 / len(solution_str), "length": len(solution_str), "pred": solution_str}

    metrics, table = {}, {}
    reward = ConfiguredReward([THREAD], compute_score=graded, tokenizer=Letters(), name="brief")
    rewards = call(reward, ["four", ""], log_metric=metrics.__setitem__, log_extra=table.__setitem__, **GSM8K)
    assert (reward.__name__, rewards) == ("brief", [0.25, 0])
    assert metrics["rewards/brief/length/mean"] == 2
    assert metrics["rewards/brief/status/error/mean"] == metrics["rewards/brief/has_reward/mean"] == 0.5
    assert table == {"brief/status": ["ok", "error"], "brief/answer": ["four", ""]}


def test_a_broken_reward_ends_the_run():
    reward = ConfiguredReward([THREAD], compute_score=lambda *_: None, tokenizer=Letters(), data_source="s")
    with pytest.raises(ScoringError):
        call(reward, ["a"] * 20, ground_truth=[1] * 20)


def test_misuse():
    with pytest.raises(InputError, match=r"no column 'ground_truth'.*it has data_source, answer.*ground_truth_key"):
        call(ConfiguredReward(tokenizer=Letters()), ["a"], data_source=["math"], answer=["7"])
    with pytest.raises(InputError, match=r"no column 'data_source'.*data_source='NAME'"):
        call(ConfiguredReward(tokenizer=Letters()), ["a"], ground_truth=["7"])
    with pytest.raises(ConfigError, match="tokenizer"):
        call(ConfiguredReward(), ["a", "b"], **GSM8K)
    with pytest.raises(ConfigError, match="openai/gsm8k"):
        ConfiguredReward(data_source="gsm8k")
    with pytest.raises(ConfigError, match="compute_score="):
        ConfiguredReward(len)
    with pytest.raises(ConfigError, match="Remove one"):
        ConfiguredReward(["reward.custom_reward_function.path=mine.py"], compute_score=len)
    with pytest.raises(ConfigError, match="compute_score_timeout"):
        ConfiguredReward(["reward.reward_kwargs.compute_score_timout=1"], compute_score=lambda *_: 1)


@pytest.mark.parametrize("compute_score", [None, lambda *_: 1])
@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"reward": {"reward_kwarg": {"verifiers": "math"}}}, "Did you mean 'reward_kwargs'"),
        ({"reward": {"verifiers": "math"}}, "reward.reward_kwargs.verifiers"),
        ({"reward": {"reward_manager": "dapo"}}, "reward.reward_manager must be a mapping"),
        ({"reward": {"custom_reward_function": "mine.py"}}, "custom_reward_function must be a mapping"),
        ({"reward": {"reward_manager": {"name": "dappo"}}}, "dappo"),
        ({"reward": {}, "reward_manager": "dapo"}, "reward.reward_manager.name"),
        ({"reward": "math"}, "reward must be a mapping"),
    ],
)
def test_a_mistake_in_a_config_is_not_passed_over(config, cause, compute_score):
    with pytest.raises(ConfigError, match=cause):
        ConfiguredReward(config, compute_score=compute_score)


def test_a_config_may_have_verls_other_keys():
    config = {"reward": {"num_workers": 8, "reward_model": {"enable": False}, "reward_kwargs": None}, "trainer": {}}
    assert call(ConfiguredReward(config, tokenizer=Letters()), ["#### 7", "#### 8"], **GSM8K) == [1, 0]
