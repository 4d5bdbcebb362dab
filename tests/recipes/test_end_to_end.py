"""verl's real `main_ppo` on the CPU. Starting it is slow and uses one core, so runs are shared and go two at a time."""

import ipaddress
import re
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import pytest

from recipes import toy_task
from reward_managers.ledger.reading import read_rollouts
from reward_managers.types import Status
from tests.support import verl_faults
from tests.support.verl_runs import STOCK_MAIN_PPO, Run, read_lines

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]

SMALL = ["data.train_batch_size=4", "actor_rollout_ref.actor.ppo_mini_batch_size=4", "trainer.logger=[console,file]"]
ROLLOUTS_A_STEP = 4 * 8


def recipe(name, *overrides):
    return ["-m", "recipes.train", name, "profile=cpu", *SMALL, *overrides]


def function(name):
    return [f"reward.custom_reward_function.path={verl_faults.__file__}", f"reward.custom_reward_function.name={name}"]


def run_demo(folder):
    shutil.rmtree(folder / "outputs")
    return Run(folder, ["-m", "recipes.demo"], metrics="outputs/demo/metrics.jsonl")


def run_ppo_twice(folder):
    """Ctrl-C after step 3, and a second start from the checkpoint of step 2."""
    first = Run(
        folder,
        recipe("ppo", "reward_manager=prime", "trainer.save_freq=2", "trainer.total_training_steps=100"),
        on_step=lambda run, step: step == 3 and run.press_ctrl_c(),
    )
    first.rollouts = list(read_rollouts(str(first.ledger)))
    resume = ["trainer.resume_mode=resume_path", "trainer.resume_from_path=outputs/checkpoints/ppo-cpu/global_step_2"]
    return first, Run(folder, recipe("ppo", "reward_manager=naive", "trainer.total_training_steps=3", *resume))


def run_faulty(folder):
    (folder / "agents.yaml").write_text("- {name: faulty, _target_: tests.support.verl_agents.FaultyLoop}")
    overrides = [
        "+profile=cpu",
        "+reward_manager=dapo",
        "+reward.reward_kwargs.ledger=outputs/ledger.db",
        "+reward.reward_kwargs.compute_score_timeout=5",
        "+reward.reward_kwargs.concurrency=6",
        *function("faulty_score"),
        *SMALL[:2],
        "trainer.logger=[console,file,tensorboard]",
        "trainer.total_training_steps=2",
        "trainer.test_freq=2",
        "trainer.val_before_train=false",
        "data.shuffle=false",
        "algorithm.adv_estimator=grpo",
        "algorithm.filter_groups.enable=true",
        "algorithm.filter_groups.metric=acc",
        "actor_rollout_ref.rollout.n=8",
        "actor_rollout_ref.rollout.val_kwargs.n=8",
        "actor_rollout_ref.rollout.agent.agent_loop_config_path=agents.yaml",
        "actor_rollout_ref.rollout.agent.default_agent_loop=faulty",
        "+actor_rollout_ref.rollout.agent.agent_loop_manager_class=tests.support.verl_agents.UsersManager",
    ]
    return Run(folder, ["-c", STOCK_MAIN_PPO, *overrides])


def run_broken(folder):
    overrides = ["trainer.v1.sampler.sync_refill_failed_groups=true", "reward.reward_kwargs.ledger=null"]
    # At most 15 failures get a reward before the manager raises, so verl can never fill a batch of 24 groups.
    overrides += ["data.train_batch_size=24", "actor_rollout_ref.rollout.n=1", "trainer.val_before_train=false"]
    return Run(folder, recipe("grpo", *function("always_raises"), *overrides))


def run_async_dapo(folder):
    """The reward function breaks after step 4."""
    overrides = ["trainer.v1.trainer_mode=colocate_async", "trainer.total_training_steps=100"]
    return Run(
        folder,
        recipe("dapo", *function("raises_when_told"), *overrides, "reward.reward_kwargs.max_failure_rate=0.1"),
        on_step=lambda run, step: step == 4 and (folder / "break-now").touch(),
    )


SCENARIOS = {
    "ppo": run_ppo_twice,
    "demo": run_demo,
    "faulty": run_faulty,
    "async_dapo": run_async_dapo,
    "broken": run_broken,
}


@pytest.fixture(scope="module")
def started(request, tmp_path_factory):
    """Starts the runs that the selected tests ask for."""
    toy = tmp_path_factory.mktemp("toy")
    toy_task.write(toy)
    wanted = {name for item in request.session.items if item.path == request.path for name in item.fixturenames}
    futures = {}
    with ThreadPoolExecutor(2) as pool:
        for name, scenario in SCENARIOS.items():
            if name in wanted:
                folder = tmp_path_factory.mktemp(name)
                shutil.copytree(toy, folder / "outputs/toy")
                futures[name] = pool.submit(scenario, folder)
        yield futures
        pool.shutdown(cancel_futures=True)


def finished(name):
    return pytest.fixture(scope="module", name=name)(lambda started: started[name].result())


_ppo, _demo, _faulty, _async_dapo, _broken = map(finished, SCENARIOS)


def succeeded(run):
    assert run.status == 0, run.output[-6000:]
    return run.steps


def check(run):
    command = [sys.executable, "-m", "reward_managers", "check", str(run.ledger)]
    return subprocess.run(command, capture_output=True, text=True)


def test_grpo_learns(demo):
    rewards = [metrics["critic/score/mean"] for step, metrics in succeeded(demo).items() if step]
    assert fmean(rewards[:2]) < 0.3
    # The best constant answer is right for a third of the problems.
    assert fmean(rewards[-3:]) > 0.4


def test_the_demo_prints_a_line_a_step_and_logs_the_rest(demo):
    lines = re.findall(r"^step +(\d+)  reward \d\.\d\d  graded (\d+)/\2 ", demo.output, re.MULTILINE)
    assert [int(step) for step, _ in lines] == list(succeeded(demo))[1:]
    assert len(demo.output.splitlines()) < len(lines) + 25
    assert "TaskRunner" in (demo.folder / "outputs/demo/verl.log").read_text()


def test_on_a_healthy_run_the_ledger_agrees_with_verl_and_check_passes(demo):
    for step, metrics in succeeded(demo).items():
        if step:
            assert metrics["training/reward"] == pytest.approx(metrics["critic/score/mean"])
            assert metrics["training/mean_response_length"] == pytest.approx(metrics["response_length/mean"])
    last = demo.steps[max(demo.steps)]
    assert last["val/reward"] == pytest.approx(last["val-core/toy/addition/acc/mean@1"])
    assert demo.steps[0]["val/n_rollouts"] == last["val/toy/addition/n_rollouts_w_reward"] == 9
    result = check(demo)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_generator_samples_from_the_weights_being_trained(demo):
    assert max(metrics.get("training/rollout_probs_diff_max", 0) for metrics in succeeded(demo).values()) < 1e-4
    assert "training/rollout_probs_diff_max" in demo.steps[2]


def test_ray_stays_on_loopback_and_leaves_nothing(demo):
    assert {"raylet", "gcs_server"} <= {name for name, _ in demo.listeners}
    assert [entry for entry in demo.listeners if not is_loopback(entry[1])] == []
    assert demo.survivors == []


def is_loopback(address):
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


def test_ppo_trains_a_critic(ppo):
    first, resumed = ppo
    for metrics in (first.steps[1], first.steps[3], succeeded(resumed)[3]):
        assert metrics["critic/grad_norm"] > 0
        assert metrics["actor/grad_norm"] > 0
        assert metrics["training/n_rollouts_w_reward"] == ROLLOUTS_A_STEP


def test_ctrl_c_leaves_no_process(ppo):
    first, _ = ppo
    assert first.status == 130, first.output[-6000:]
    assert "raylet" in first.process_names
    assert first.survivors == []


def test_a_resumed_run_does_not_double_the_step_it_repeats(ppo):
    first, resumed = ppo
    succeeded(resumed)

    def ids(rollouts, step):
        return {row["rollout_id"] for row in rollouts if (row["step"], row["split"]) == (step, "train")}

    now = list(read_rollouts(str(resumed.ledger)))
    assert len(ids(first.rollouts, 3)) == len(ids(now, 3)) == resumed.steps[3]["training/n_rollouts"] == ROLLOUTS_A_STEP
    assert ids(now, 3).isdisjoint(ids(first.rollouts, 3))
    assert ids(now, 2) == ids(first.rollouts, 2)


def test_stock_main_ppo_uses_our_manager_and_the_users_agent_loop_manager(faulty):
    assert 0 < succeeded(faulty)[2]["val-aux/toy/addition/has_reward/mean@6"] < 1
    prompts = sum(call["prompts"] for call in read_lines(faulty.folder / "users_manager.jsonl"))
    assert prompts * 8 == len(read_lines(faulty.folder / "injected.jsonl"))


def test_faults_do_not_stop_training(faulty):
    assert [step for step, metrics in succeeded(faulty).items() if metrics["actor/grad_norm"] > 0] == [1, 2]
    assert faulty.survivors == []


@pytest.mark.parametrize(("split", "step"), [("training", 1), ("training", 2), ("val", 2)])
def test_every_rollout_issued_is_counted_under_the_fault_injected(faulty, split, step):
    metrics = succeeded(faulty)[step]
    rows = read_lines(faulty.folder / "injected.jsonl")
    injected = Counter(row["status"] for row in rows if (row["split"], row["step"]) == (split, step))
    assert set(injected) == {status.value for status in Status}
    assert {status: metrics[f"{split}/status/{status}"] for status in injected} == injected
    assert metrics[f"{split}/n_rollouts"] == metrics[f"{split}/toy/addition/n_rollouts"] == injected.total()
    assert metrics[f"{split}/n_rollouts_w_reward"] == injected["ok"]
    assert metrics[f"{split}/n_rollouts_w_trace"] == injected.total() - injected["empty"] - injected["missing"]
    assert metrics[f"{split}/reward_component/style"] == 0.5
    assert metrics[f"{split}/zero_variance_group_share"] > 0


def test_the_group_filter_drops_groups_which_are_not_counted_as_lost(faulty):
    for metrics in succeeded(faulty).values():
        dropped = metrics["training/filter_groups/evicted_samples"]
        surplus = metrics.get("training/filter_groups/discarded_surplus_samples", 0)
        assert dropped > 0
        assert metrics["training/n_rollouts"] == ROLLOUTS_A_STEP + 8 * (dropped + surplus)


def test_the_counts_reach_the_console_and_tensorboard(faulty):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    missing = succeeded(faulty)[2]["training/status/missing"]
    assert re.search(rf"step:2 .* training/status/missing:{missing} ", faulty.output)
    (file,) = faulty.folder.glob("tensorboard_log/**/events.*")
    events = EventAccumulator(str(file)).Reload().Scalars("training/status/missing")
    assert (events[-1].step, events[-1].value) == (2, missing)


def test_check_fails_the_faulty_run(faulty):
    result = check(faulty)
    assert result.returncode == 1
    assert "toy/addition" in result.stdout + result.stderr


def assert_ended_with_the_traceback(run):
    assert run.status == 1, run.output[-6000:]
    ending = run.output.rpartition("Error executing job")[2]
    assert re.search(r"ScoringError: Scoring failed.*in always_raises.*the grader has no key", ending, re.DOTALL), (
        ending
    )
    assert run.survivors == []


def test_a_function_that_always_raises_ends_a_run_that_would_refill_for_ever(broken):
    assert_ended_with_the_traceback(broken)
    assert broken.steps == {}
    assert not broken.ledger.exists()


def test_a_function_that_breaks_ends_an_async_run(async_dapo):
    assert_ended_with_the_traceback(async_dapo)
    assert 4 <= max(async_dapo.steps) < 20


def test_rollouts_under_way_in_an_async_run_are_not_counted_as_lost(async_dapo):
    reports = [metrics for step, metrics in async_dapo.steps.items() if step <= 4 and "training/n_rollouts" in metrics]
    assert reports[0]["training/issued_at_step"] == 1
    # Step 1 also issues the warm-up batch, so the trainer is still in the mode that was asked for.
    assert reports[0]["training/n_rollouts"] >= 2 * ROLLOUTS_A_STEP
    assert all(metrics["training/n_rollouts"] == metrics["training/status/ok"] for metrics in reports)


def test_the_dapo_recipe_filters_groups_and_penalises_length(async_dapo):
    steps = async_dapo.steps.values()
    assert sum(metrics.get("training/filter_groups/evicted_samples", 0) for metrics in steps) > 0
    report = next(metrics for metrics in steps if "training/n_rollouts" in metrics)
    penalty = report["training/reward_component/overlong_reward"]
    assert penalty < 0
    assert report["training/reward"] == pytest.approx(report["training/reward_component/score"] + penalty)
