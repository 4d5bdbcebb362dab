"""The YAML in recipes/rewards and in the docs."""

import asyncio
import json
import re
import shlex
from pathlib import Path

import hydra
import pytest
from omegaconf import OmegaConf, open_dict

from reward_managers import Sample, Scorer, Status, audit_reward
from reward_managers.cli.main import main
from reward_managers.config.overrides import compose
from reward_managers.rewards.registry import is_built_in, registered_types
from tests.support.model_server import Reply, verdict

ROOT = Path(__file__).parents[2]
PAGES = ("guides/writing-a-reward.md", "guides/judges.md", "verifiers.md")
DOCS = "".join((ROOT / "docs" / page).read_text(encoding="utf-8") for page in PAGES)


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", DOCS, re.DOTALL)


def score_recipe(name, folder):
    recipe, out = ROOT / "recipes/rewards" / name, folder / "out.jsonl"
    assert main(["score", f"{recipe}.jsonl", "--config", f"{recipe}.yaml", "-o", str(out)]) == 0
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    assert {row["status"] for row in rows} == {"ok"}
    return rows


@pytest.mark.slow
def test_the_mixed_recipe(tmp_path):
    rows = score_recipe("mixed", tmp_path)
    assert [row["reward"] for row in rows] == pytest.approx([1.1, -0.9, 1, 1, 0.8, 0, 1, 0])
    assert [row["acc"] for row in rows] == pytest.approx([1, 0, 1, 1, 0.8, 1, 1, 0])


@pytest.mark.slow
def test_the_post_training_mix_is_the_same_in_score_and_in_verls_reward_loop(tmp_path, tokenizer):
    from verl.experimental.reward_loop.reward_loop import RewardLoopWorker

    from tests.support.batches import make_batch

    rows = score_recipe("post_training", tmp_path)
    rewards = [row["reward"] for row in rows]
    assert rewards == pytest.approx([1, 0.58, 1, 1, 0, 0.5, 1, 1, 1, 1, 1, 0, 1], abs=0.005)

    with hydra.initialize_config_module("verl.trainer.config", version_base=None):
        overrides = ["+reward_manager=naive", f"actor_rollout_ref.model.path={tokenizer.name_or_path}"]
        config = hydra.compose("ppo_trainer", overrides)
    with open_dict(config):
        config.merge_with(OmegaConf.load(ROOT / "recipes/rewards/post_training.yaml"))
    keys = ("response", "ground_truth", "data_source", "extra_info")
    responses, truths, sources, infos = ([row.get(key) for row in rows] for key in keys)
    batch = make_batch(tokenizer, responses, truths=truths, sources=sources, extra_info=infos)

    async def in_the_loop():
        worker = RewardLoopWorker(config)
        with worker.reward_manager:
            return await worker.compute_score_batch(batch)

    results = asyncio.run(in_the_loop())
    assert [result["reward_score"] for result in results] == pytest.approx(rewards)
    assert len({tuple(result["reward_extra_info"]) for result in results}) == 1


@pytest.mark.slow
def test_the_post_training_mix_passes_its_audit():
    recipe = ROOT / "recipes/rewards/post_training"
    report = audit_reward(f"{recipe}.jsonl", f"{recipe}.yaml")
    assert report.passed and len(report.sources) == 8, report


def test_the_judged_recipe(tmp_path, server, monkeypatch):
    monkeypatch.setenv("JUDGE_URL", server.url)
    monkeypatch.setenv("JUDGE_MODEL", "grader")
    server.script = [lambda request: verdict("correct" if "Tejo" in request.material else 3)(request)]
    assert [row["reward"] for row in score_recipe("judged", tmp_path)] == [1, 1, 0.75]
    assert len(server.requests) == 2
    assert any("Why does ice float?" in request.material for request in server.requests)


def model_reply(request):
    if request.path == "/classify":
        return Reply({"data": [{"probs": [1.0]}]})
    return Reply({"choices": [{"message": {"content": json.dumps({"verdict": "correct"})}}]})


RIGHT = r"<think>So.</think>\boxed{6} <answer>6</answer>", "6"
RIGHT_FOR = {
    "geography": ("Oslo.", "Oslo"),
    "quiz": (RIGHT[0], {"number": "6"}),
    "rlla": ("<think>So.</think>[f(x=1)]", ["f(x=1)"]),
}


@pytest.mark.parametrize(
    "example",
    # The judges' own tests run those with a template, and the pairwise judge.
    [one for one in blocks("yaml") if not re.search("template|criteria|group_reward", one)],
    ids=lambda example: re.search(r"(?!reward|verifiers)(?<![\w.])[\w*]+(?=:)", example)[0],
)
def test_each_example_in_the_docs_rewards_a_right_answer(example, scorer_for, server, tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", "made-up")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_rewards.py").write_text(blocks("python")[0])
    server.script = [model_reply]
    config = OmegaConf.to_container(OmegaConf.create(re.sub(r"http://localhost:\d+", server.url, example)))
    options = config["reward"]["reward_kwargs"] if "reward" in config else config
    options = options if "verifiers" in options else {"verifiers": options}
    samples = [
        Sample("openai/gsm8k" if key == "*" else key.replace("*", "1"), *RIGHT_FOR.get(key, RIGHT), n_tokens=1)
        for key in options["verifiers"]
    ]
    results = scorer_for(None, **options).score(samples)
    # `cosine_length` takes 2e-8 for the one token of 8,192.
    assert [(result.status, result.score > 1 - 1e-7) for result in results] == [(Status.OK, True)] * len(samples)


def test_the_table_of_built_in_sources_is_complete():
    listed = {
        (name, source)
        for name, cell in re.findall(r"^\| \[?`(\w+)`\S* \| (.*) \| [−\d]", DOCS, re.MULTILINE)
        for source in re.findall("`(.*?)`", cell)
    }
    types = {name: target for name, target in registered_types().items() if is_built_in(target)}
    served = {(name, source) for name, target in types.items() for source in target.declaration.sources}
    unlisted = {source for _, source in served - listed}
    assert all(source.startswith(("numina_", "searchR1_", "toy/")) for source in unlisted)
    assert {pair for pair in listed - served if pair[0] in types} == {("math", "numina_")}


def test_the_group_rewards_in_the_docs():
    [example] = [one for one in blocks("yaml") if one.startswith("group_reward")]
    answers = [("1/2", 10), ("0.5", 20), ("3", 30)]
    group = [Sample("unlabelled_1", f"#### {text}", None, group_id=1, n_tokens=n) for text, n in answers]
    with Scorer(verifiers="math", **OmegaConf.to_container(OmegaConf.create(example))) as scorer:
        assert [result.reward for result in scorer.score(group)] == [1.25, 1, -0.25]


def test_the_override_in_the_docs(tmp_path):
    [override] = [block for block in blocks("sh") if block.startswith("'+")]
    (tmp_path / "my_rewards.py").write_text(blocks("python")[0])
    with Scorer.from_config(compose(shlex.split(override.replace("/shared", str(tmp_path))))) as scorer:
        assert scorer.score([Sample("geography", *RIGHT_FOR["geography"])])[0].score == 1
