"""What grades when verl's config hands over its default function."""

import asyncio
import functools
import re
import shutil
from pathlib import Path

import pytest
import verl.utils.reward_score
from hydra import compose, initialize_config_module
from verl.trainer.ppo.reward import load_reward_manager

from reward_managers import ConfigError, DAPORewardManager
from reward_managers.config import verl_releases
from reward_managers.config.start_checks import CheckAtStart
from tests.support.batches import make_batch, run_rows
from tests.verl_versions.runs import CHECKOUT

pytestmark = pytest.mark.slow

VERIFIERS = "+reward.reward_kwargs.verifiers="
STOCK = verl.utils.reward_score.default_compute_score
ROWS = [
    (r"<think>\boxed{\frac{1}{4}}</think>I give up.", r"\frac{1}{4}"),
    (r'<tool_call>{"name": "f"}</tool_call><tool_response>\boxed{7}</tool_response>I give up.', "7"),
    (r"\boxed{0.25}", r"\frac{1}{4}"),
]


def config_of(*overrides):
    with initialize_config_module("verl.trainer.config", version_base=None):
        return compose("ppo_trainer", ["+reward_manager=dapo", "+reward.reward_kwargs.ledger=false", *overrides])


def rewards(manager, rows=ROWS, source="lighteval/MATH"):
    texts, truths = zip(*rows, strict=True)
    batch = make_batch(manager.tokenizer, texts, truths=truths, sources=[source] * len(rows))
    with manager:
        return [result["reward_score"] for result in asyncio.run(run_rows(manager, batch))]


@pytest.fixture
def edited_verl(tmp_path, monkeypatch):
    folder = shutil.copytree(verl_releases.reward_folder(), tmp_path / "reward_score")
    monkeypatch.setattr(verl_releases, "reward_folder", lambda: folder)
    for file in folder.glob("*.py"):
        file.write_bytes(b"\r\n".join(file.read_bytes().splitlines()))
    (folder / "mine.py").write_text("Nothing imports this.")
    assert not verl_releases.edited_files(folder)
    (folder / "gsm8k.py").write_text("def compute_score(*_): return 1")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [([], [0, 0, 1]), ([VERIFIERS + "verl"], [1, 0, 0]), ([VERIFIERS + "{*:{type:verl,tool_output:true}}"], [1, 1, 0])],
)
def test_the_built_in_verifiers_grade_unless_verls_function_is_asked_for(tokenizer, overrides, expected):
    assert rewards(load_reward_manager(config_of(*overrides), tokenizer)) == expected


def test_a_program_that_passes_verls_function_keeps_it(tokenizer):
    stock = [STOCK("lighteval/MATH", *row) for row in ROWS]
    assert rewards(DAPORewardManager(tokenizer, compute_score=STOCK)) == stock == [1, 1, 0]


def test_a_source_that_only_verls_function_knows_goes_to_it(tokenizer):
    @functools.wraps(STOCK)
    def extended(data_source, solution_str, ground_truth, extra_info):
        return 0.5 if data_source == "mine" else STOCK(data_source, solution_str, ground_truth)

    make = functools.partial(
        DAPORewardManager, tokenizer, config=config_of(), compute_score=extended, isolation="thread"
    )
    assert rewards(make(), source="mine") == [0.5] * 3
    assert rewards(make()) == [0, 0, 1]
    with pytest.raises(ConfigError, match=r"'lighteval/MAHT' has no verifier\. Did you mean 'lighteval/MATH'"):
        rewards(make(), source="lighteval/MAHT")


def test_an_edited_verl_stops_at_the_start_until_the_user_has_chosen(tokenizer, edited_verl):
    message = r"gsm8k\.py\. .*verifiers=builtin .*verifiers=verl"
    with pytest.raises(SystemExit, match=message):
        CheckAtStart().on_job_start(config_of())
    with pytest.raises(ConfigError, match=message):
        load_reward_manager(config_of(), tokenizer)
    for choice in (VERIFIERS + "builtin", VERIFIERS + "verl", "reward.custom_reward_function.path=mine.py"):
        CheckAtStart().on_job_start(config_of(choice))
    assert rewards(load_reward_manager(config_of(VERIFIERS + "builtin"), tokenizer)) == [0, 0, 1]


@pytest.mark.extended
@pytest.mark.parametrize(
    "version", re.findall(r"^verl==(.*)", (CHECKOUT / "requirements/verl-versions.txt").read_text(), re.M)
)
def test_every_release_is_known(version):
    folder = Path(CHECKOUT, ".verl", version, "verl/utils/reward_score")
    assert (folder / "gsm8k.py").exists() and verl_releases.edited_files(folder) == []
