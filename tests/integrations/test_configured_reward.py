"""`ConfiguredReward`, called as TRL calls it. test_trl_trainer.py has the real trainer."""

import multiprocessing
import pickle
from types import SimpleNamespace

import pytest

from reward_managers import ConfigError, InputError, Score, Scorer, ScoringError, read_ledger
from reward_managers.integrations.trl import ConfiguredReward
from reward_managers.rollouts.messages import prompt_id
from tests.support.generation import Letters, said
from tests.support.model_server import ModelServer, Reply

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


def test_a_reward_is_a_scorer_or_options():
    scorer = Scorer(verifiers={"quiz": "math_dapo"})
    rewards = [
        ConfiguredReward(scorer, tokenizer=Letters()),
        ConfiguredReward(verifiers={"quiz": "math_dapo"}, tokenizer=Letters()),
        ConfiguredReward(Scorer(verifiers="qa"), verifiers={"quiz": "math_dapo"}, tokenizer=Letters()),
    ]
    for reward in rewards:
        assert call(reward, ["Answer: 7", "Answer: 8"], data_source=["quiz"] * 2, ground_truth=["7"] * 2) == [1, -1]
    with pytest.raises(ConfigError, match="Both a Scorer and compute_score"):
        ConfiguredReward(scorer, compute_score=len)
    with pytest.raises(ConfigError, match="Did you mean 'verifiers'"):
        ConfiguredReward(verifers="math")
    with pytest.raises(ConfigError, match="process_reward"):
        ConfiguredReward(process_reward={"enable": True})


def test_a_function_of_a_sample_sees_prompt_step_length_and_columns():
    seen = []
    function = lambda sample: seen.append(sample) or Score(1, turn_rewards=[0.5])  # noqa: E731
    reward = ConfiguredReward(compute_score=function, signature="sample", isolation="thread", tokenizer=Letters())
    state = SimpleNamespace(global_step=4)
    assert call(reward, ["hi"], trainer_state=state, level=[2], extra_info=[{"k": 1}], image=[b""]) == [1.5]
    [sample] = seen
    assert (sample.prompt, sample.step, sample.n_tokens, sample.extra_info) == ("p", 5, 3, {"level": 2, "k": 1})


def test_a_function_written_for_trl_gets_what_trl_would_give_it():
    seen = []

    def accuracy(prompts, completions, completion_ids, solution, **_):
        seen.append((prompts, completions, completion_ids, solution))
        return [1.0]

    message = {"role": "assistant", "content": "", "reasoning_content": "hm", "tool_calls": [{"name": "add"}]}
    reward = ConfiguredReward(compute_score=accuracy, signature="trl", isolation="thread", tokenizer=Letters())
    assert call(reward, ["a"], [[message]], solution=["7"]) == [1]
    assert seen == [(["p"], [[message]], [[97, 0]], ["7"])]


def test_a_vote_needs_no_ground_truth_and_equal_prompts_are_a_group():
    texts = [f"#### {answer}" for answer in (7, 8, 7, 8, 8, 7)]
    with ConfiguredReward(group_reward="majority_vote", data_source="openai/gsm8k", tokenizer=Letters()) as reward:
        assert reward(list("pqpqpq"), texts, [said(text).token_ids for text in texts]) == [1, 1, 1, 1, 0, 0]


def test_a_scorer_takes_only_its_share_among_the_processes(monkeypatch, ledger):
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with Scorer(ledger=ledger) as scorer, pytest.raises(ConfigError, match="2 nodes"):
        ConfiguredReward(scorer)


def test_a_length_limit_that_is_not_known_is_not_passed_over(caplog):
    reward = ConfiguredReward(tokenizer=Letters())
    for _ in range(2):
        call(reward, ["a", "b"], **GSM8K)
    call(ConfiguredReward(tokenizer=Letters(), max_resp_len=9), ["a", "b"], **GSM8K)
    assert caplog.text.count("set max_resp_len") == 1
    with pytest.raises(ConfigError, match="set max_resp_len"):
        call(ConfiguredReward(tokenizer=Letters(), exclude_truncated=True), ["a", "b"], **GSM8K)


def test_groups_that_cannot_be_found_across_processes_are_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    reward = ConfiguredReward(group_reward="length", tokenizer=Letters())
    with pytest.raises(ConfigError, match="other processes"):
        call(reward, ["a", "b"], trainer_state=SimpleNamespace(global_step=0), **GSM8K)


@pytest.mark.slow
def test_it_travels_to_a_spawned_process_with_its_ledger_and_its_file(tmp_path, ledger):
    file = tmp_path / "mine.py"
    file.write_text("WORTH = 3\ndef compute_score(data_source, solution_str, ground_truth):\n    return WORTH")
    reward = ConfiguredReward([f"reward.custom_reward_function.path={file}"], ledger=ledger, tokenizer=Letters())
    group = {"prompts": ["p"] * 2, "completions": ["a", "b"], "completion_ids": [[97], [98]], **GSM8K}
    child = multiprocessing.get_context("spawn").Process(target=reward, kwargs=group, daemon=True)
    child.start()
    child.join()
    reward.close()
    recorded = [(row["reward"], row["prompt_id"]) for row in read_ledger(ledger).rollouts()]
    assert (child.exitcode, recorded) == (0, [(3, prompt_id("openai/gsm8k", "p", "7"))] * 2)


def test_a_copy_of_a_reward_that_is_in_use_repeats_no_rollout_id(ledger):
    reward = ConfiguredReward(ledger=ledger, tokenizer=Letters())
    call(reward, ["a", "b"], **GSM8K)
    for one in (pickle.loads(pickle.dumps(reward)), reward):
        call(one, ["a", "b"], **GSM8K)
    assert len(list(read_ledger(ledger).rollouts())) == 6


def test_a_reward_model_gets_trls_messages_unless_they_have_lost_the_reasoning():
    calls = [{"id": name, "type": "function", "function": {"name": name, "arguments": "{}"}} for name in "ab"]
    thought = {"role": "assistant", "content": "7", "reasoning_content": "Hm."}
    outputs = [{"role": "tool", "content": name} for name in "ab"]
    with_tools = [thought | {"tool_calls": calls}, *outputs, thought]
    completions = [with_tools, [thought], [{"role": "assistant", "content": "Hm.7"}]]
    with ModelServer() as server:
        server.script = [Reply({"data": [{"probs": [0.5]}]})]
        spec = {"type": "reward_model", "url": server.url, "model": "m", "concurrency": 1, "strip_think": False}
        reward = ConfiguredReward(verifiers={"s": spec}, data_source="s", tokenizer=Letters())
        assert call(reward, ["<think>Hm.</think>7"] * 3, completions, ground_truth=["7"] * 3) == [0.5] * 3
    unparsed = [{"role": "assistant", "content": "<think>Hm.</think>7"}]
    assert [request.body["messages"][1:] for request in server.requests] == [with_tools, [thought], unparsed]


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
        ConfiguredReward(data_source="my/gsm8k")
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
