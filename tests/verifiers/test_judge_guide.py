"""The manual's guide to judges, step by step, and a replay of recorded verdicts."""

import doctest
import json
import re
import shlex
import subprocess
import sys

import pytest

from benchmarks.judges import replay_llmbar
from recipes.scripted_judge import scripted_judge
from reward_managers import DataFile, Sample, Scorer, score_file
from tests.support.cli import run_in_process
from tests.support.judge_guide import LABELLED, PAGE, ROOT, guide_spec


def contains_the_reference(message):
    reference, response = re.search(r"Reference: (.*?)\nStudent: (.*?)\n\n", message, re.DOTALL).groups()
    return f"Final Decision: {'Yes' if reference.lower() in response.lower() else 'No'}"


def test_the_guides_own_prompt():
    with scripted_judge(contains_the_reference) as url:
        labelled = DataFile(LABELLED, label_column="correct")
        summary = score_file(labelled, verifiers={"trivia": guide_spec() | {"url": url}}).summary
    # It accepts "not Jupiter" and a hedge, and rejects four answers in other words and "Mary Wollstonecraft Shelley".
    figures = [summary.sources["trivia"][name] for name in ("false_accepts", "false_rejects", "agreement")]
    assert (figures, summary.judge["calls"]) == ([2, 5, 17 / 24], 24)


def test_the_guides_forms_of_a_criterion():
    criteria = [json.loads(line) for line in re.search(r"```json\n(.*?)```", PAGE, re.DOTALL)[1].splitlines()]
    with (
        scripted_judge(lambda _: '{"verdict": "yes"}') as url,
        Scorer(verifiers={"advice": {"type": "rubric", "url": url, "model": "any"}}) as scorer,
    ):
        (verdict,) = scorer.score([Sample("advice", "Rest.", {"rubrics": criteria})])
    assert [(one.points, one.met) for one in verdict.criteria] == [(5, 1), (3, 1), (1, 0), (1, 1)]


@pytest.fixture
def practice_judge(monkeypatch):
    command = re.search(r"^python (-m .*)", PAGE, re.MULTILINE)[1].split()
    with subprocess.Popen([sys.executable, *command], cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            monkeypatch.setenv(*server.stdout.readline().strip().removeprefix("export ").split("="))
            yield
        finally:
            server.terminate()


@pytest.mark.slow
def test_the_guides_calibration(practice_judge, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recipes").symlink_to(ROOT / "recipes")
    config, penalty = re.findall(r"```yaml\n(.*?)```", PAGE.partition("## Calibrate")[2], re.DOTALL)[:2]
    score, audit = re.findall(r"```console\n\$ reward-managers (.*?)\n(.*?)```", PAGE, re.DOTALL)

    def run(command, shown, status=0):
        result = run_in_process(capsys, *shlex.split(command, comments=True))
        assert result.status == status, result.err
        assert doctest.OutputChecker().check_output(shown, result.out, doctest.ELLIPSIS), result.out

    (tmp_path / "rubric.yaml").write_text(config)
    run(*score)
    (tmp_path / "rubric.yaml").write_text(config + penalty)
    kappa = re.search(r"no false accepts, and a kappa of (\d\.\d+)", PAGE)[1]
    run(score[0], f"...0.9167                0                1   {kappa}...")
    run(*audit, status=1)


def test_a_replay_of_recorded_preferences_gives_their_agreement(capsys):
    recorded = [(True, True), (True, False), (False, True), (False, False), (True, True)]
    rows = [
        {"group": str(at), "prompt": "?", "response": text, "label": label, "prefers": [won == label for won in wins]}
        for at, wins in enumerate(recorded)
        for text, label in (("Worse.", False), ("Better.", True))
    ]
    replay_llmbar(rows, "prefers")
    assert "60.00% of its comparisons in the replay, and 60.00% in the file. 0 pairs differ" in capsys.readouterr().out
