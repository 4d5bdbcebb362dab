import pytest

from reward_managers.cli.main import main
from tests.support.ledger import add, announced, reserved_port, scored, serving


def healthy(steps=(1, 2, 3), n=100):
    return [
        scored(i, float(i % 2), step=step, group_id=str(i // 4), data_source="gsm8k")
        for step in steps
        for i in range(n)
    ]


@pytest.fixture
def check(store, capsys):
    def run(*words, ledger=store.path):
        status = main(["check", str(ledger), *words])
        return status, "".join(capsys.readouterr())

    return run


def test_a_healthy_run_passes_by_path_and_by_url(store, check):
    add(store, *healthy(), run="a/b c")
    with serving(store) as url:
        assert check() == check("--run", "a/b c", ledger=url) == (0, "OK: run 'a/b c': 300 rollouts, steps 1 to 3\n")


def test_a_steady_loss_of_half_fails_at_every_step(store, check):
    add(store, *healthy(), *(announced(f"x{i}", step=s, data_source="gsm8k") for s in (1, 2, 3) for i in range(100)))
    status, output = check()
    assert status == 1
    for step in (1, 2, 3):
        assert f"step {step} (train), source 'gsm8k': 100 of 200 rollouts (50.0%) have no reward: 100 missing" in output


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"status": "timeout"}, "(train), source 'code': 2 of 2 rollouts (100.0%) have no reward: 2 timeout"),
        ({"traces": []}, "(train), source 'code': 2 of 2 rollouts (100.0%) have no trace"),
        ({"reward": None, "split": "val", "data_source": None}, "(val), source (none): 2 of 2 rollouts"),
    ],
)
def test_a_small_source_lost_at_one_middle_step_fails(store, check, fields, message):
    add(store, *healthy(), *(scored(name, **{"step": 2, "data_source": "code", **fields}) for name in "ab"))
    status, output = check()
    assert (status, len(output.splitlines())) == (1, 2)
    assert f"step 2 {message}" in output
    assert check("--through-step", "1")[0] == 0


def test_the_tolerance_is_inclusive(store, check):
    add(store, *healthy([1], 95), *(announced(f"x{i}", data_source="gsm8k") for i in range(5)))
    assert [check(*words)[0] for words in ([], ["--tolerance", "0.049"], ["--tolerance", "5"])] == [0, 1, 2]


def test_a_step_that_a_resumed_run_repeated_is_judged_by_the_repeat(store, check):
    add(store, *(announced(f"crashed{i}") for i in range(100)), *(r | {"attempt": 1} for r in healthy()))
    assert check()[0] == 0


def test_groups_that_never_vary_fail_though_they_differ_from_each_other(store, check):
    add(store, *(record | {"reward": int(record["group_id"]) % 2} for record in healthy()))
    add(store, *(record | {"split": "val"} for record in healthy([3])))
    status, output = check()
    assert status == 1
    assert "steps 1 to 3, source 'gsm8k': no group has any reward variance" in output
    add(store, *healthy([4]))
    assert check()[0] == 0


@pytest.mark.parametrize(("rewards", "status"), [((0, 1, 1), 0), ((0, 0, 0), 1)])
def test_one_rollout_a_prompt_is_judged_across_prompts(store, check, rewards, status):
    add(store, *(scored(i, reward, group_id=str(i)) for i, reward in enumerate(rewards)))
    assert check()[0] == status


def test_every_run_is_checked_unless_one_is_named(store, check):
    add(store, *(announced("a", step=step) for step in range(100)), run="bad")
    add(store, *healthy(), run="good")
    status, output = check()
    assert (status, check("--run", "good")[0]) == (1, 0)
    assert "and 160 more" in output


def test_an_absent_or_empty_run_fails(store, check, tmp_path):
    assert check() == (1, f"FAILED: the ledger {store.path} is empty\n")
    add(store, *healthy(), run="grpo")
    assert check("--run", "grop") == (1, "FAILED: the ledger has no run 'grop'. Did you mean 'grpo'?\n")
    assert check("--through-step", "0")[0] == 1
    assert check(ledger=tmp_path / "absent.db")[0] == 1
    assert not (tmp_path / "absent.db").exists()


def test_an_unreachable_daemon_fails_and_a_foreign_file_is_bad_input(check, tmp_path):
    with reserved_port() as (_, url):
        status, output = check(ledger=url)
    assert status == 1
    assert f"cannot reach the daemon at {url}" in output
    (tmp_path / "rows.jsonl").write_text("{}\n")
    assert check(ledger=tmp_path / "rows.jsonl")[0] == 2
