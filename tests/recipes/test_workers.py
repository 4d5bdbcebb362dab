"""The script of `test_stages` on two FSDP2 workers and in `separate_async`, against the numbers of one worker."""

import math
from collections import Counter
from statistics import fmean

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForTokenClassification

from reward_managers import read_ledger
from tests.recipes.test_end_to_end import is_loopback
from tests.recipes.test_stages import STEPS, row_of, trained_on, turn_ends
from tests.support import verl_script as script
from tests.support.same_verdicts import GROUP_SIZE
from tests.support.shards import load_whole
from tests.support.verl_scenarios import SGD_RATE

# Naming `sync` keeps all these tests in the process that makes that run, so that no run is made twice.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400), pytest.mark.usefixtures("sync")]

ROWS = 24
CLIP, VALUE_CLIP, ENTROPY = 0.2, 0.5, 0.05


def finished(started, name):
    run = started[name].result()
    assert run.status == 0, run.output[-6000:]
    return run


@pytest.fixture(scope="module")
def sync(started):
    return finished(started, "sync")


@pytest.fixture(scope="module")
def two_workers(started):
    return finished(started, "two_workers")


@pytest.fixture(scope="module")
def separate_async(started):
    return finished(started, "separate_async")


def by_rollout(run, step, name):
    batch = trained_on(run, step)
    return dict(zip(map(tuple, batch["scripts"]), batch[name], strict=True))


def assert_same_rows(run, one_worker, step, names):
    for name in names:
        torch.testing.assert_close(by_rollout(run, step, name), by_rollout(one_worker, step, name), atol=1e-5, rtol=0)


def mini_batches(batch, ranks):
    """The surviving rows of each mini-batch that has any. Each rank gives a slice of its own stretch of rows."""
    rows = torch.arange(ROWS).view(ranks, -1, GROUP_SIZE // ranks).transpose(0, 1).flatten(1).tolist()
    return [kept for each in rows if (kept := [row for row in each if row in batch["kept"]])]


def checkpoint(run, step, role):
    (folder,) = run.folder.glob(f"checkpoints/**/global_step_{step}/{role}")
    return load_whole(folder, "model")


def load(run, role, step=0):
    if role == "actor":
        model = AutoModelForCausalLM.from_pretrained(run.folder / "script/model")
    else:
        model = AutoModelForTokenClassification.from_pretrained(run.folder / "script/model", num_labels=1)
    if step:
        model.load_state_dict(checkpoint(run, step, role))
    return model


def train_plainly(model, role, batch, tokens, updates, rate):
    """PPO in one process that never sees an excluded row. Returns the mean norm of its gradients."""

    def outputs(row):
        prompt, response = tokens[row]
        logits = model(torch.tensor([prompt + response])).logits[0, len(prompt) - 1 : -1]
        if role == "critic":
            return logits[:, 0], None
        policy = torch.distributions.Categorical(logits=logits)
        return policy.log_prob(torch.tensor(response)), policy.entropy()

    def token_losses(row):
        new, entropy = outputs(row)
        mask, advantages, returns = (batch[key][row, : len(new)] for key in ("response_mask", "advantages", "returns"))
        if role == "critic":
            clipped = old[row] + (new - old[row]).clamp(-VALUE_CLIP, VALUE_CLIP)
            return torch.maximum((new - returns) ** 2, (clipped - returns) ** 2)[mask.bool()] / 2
        ratio = (new - old[row]).exp()
        gain = torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
        return -(gain + ENTROPY * entropy)[mask.bool()]

    old = {row: outputs(row)[0].detach() for row in batch["kept"]}
    optimizer, norms = torch.optim.SGD(model.parameters(), lr=rate, weight_decay=0.01), []
    for rows in updates:
        optimizer.zero_grad()
        torch.cat([token_losses(row) for row in rows]).mean().backward()
        norms.append(float(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)))
        optimizer.step()
    return fmean(norms)


@pytest.mark.parametrize("step", STEPS)
def test_two_workers_have_one_workers_rewards_masks_and_advantages(two_workers, sync, step):
    # GAE's advantages depend on the critic, whose head is random.
    own = [] if script.ESTIMATORS[step - 1] == "gae" else ["advantages", "returns"]
    assert_same_rows(two_workers, sync, step, ["rm_scores", "response_mask", *own])
    for name in ("n_rollouts", "n_lone_survivors", "skipped_update"):
        assert two_workers.steps[step][f"training/excluded/{name}"] == sync.steps[step][f"training/excluded/{name}"]
    assert all(map(math.isfinite, two_workers.steps[step].values()))


def test_the_plain_training_has_one_workers_gradients(two_workers, sync):
    batch = trained_on(sync, 1)
    scripts = map(tuple, trained_on(two_workers, 1)["scripts"])
    known = dict(zip(scripts, torch.load(two_workers.folder / "tokens1.pt"), strict=True))
    tokens = [known[tuple(each)] for each in batch["scripts"]]
    norm = train_plainly(load(sync, "actor"), "actor", batch, tokens, mini_batches(batch, ranks=1), rate=0)
    assert sync.steps[1]["actor/grad_norm"] == pytest.approx(norm, rel=1e-4)


@pytest.mark.parametrize("role", ["actor", "critic"])
@pytest.mark.parametrize("step", [script.IDLE_RANK, 3, 4, script.CONSTANT])
def test_two_workers_update_the_weights_as_the_plain_training_does(two_workers, step, role):
    batch, tokens = trained_on(two_workers, step), torch.load(two_workers.folder / f"tokens{step}.pt")
    if step == script.IDLE_RANK:
        assert batch["kept"] == list(range(ROWS // 2))
    model = load(two_workers, role, step - 1)
    norm = train_plainly(model, role, batch, tokens, mini_batches(batch, ranks=2), SGD_RATE)
    before, after, expected = (
        torch.cat([weights[name].flatten() for name in model.state_dict()])
        for weights in (
            checkpoint(two_workers, step - 1, role),
            checkpoint(two_workers, step, role),
            model.state_dict(),
        )
    )
    assert (after - expected).norm() < 1e-3 * (after - before).norm()
    assert two_workers.steps[step][f"{role}/grad_norm"] == pytest.approx(norm, rel=1e-3)


@pytest.mark.parametrize("role", ["actor", "critic"])
def test_a_step_with_no_row_left_moves_no_shard(two_workers, role):
    before, after = (checkpoint(two_workers, step, role) for step in (script.ALL_FAIL - 1, script.ALL_FAIL))
    torch.testing.assert_close(after, before, atol=0, rtol=0)


def test_gae_reads_the_sharded_critic_and_each_turns_reward(two_workers):
    batch, tokens = trained_on(two_workers, 4), torch.load(two_workers.folder / "tokens4.pt")
    critic, raw = load(two_workers, "critic", 3), []
    for row in batch["kept"]:
        prompt, response = tokens[row]
        own = batch["response_mask"][row].nonzero()[:, 0]
        values = critic(torch.tensor([prompt + response])).logits[0, len(prompt) - 1 + own, 0].detach()
        raw.append(batch["rm_scores"][row, own].flip(0).cumsum(0).flip(0) - values)
    raw = torch.cat(raw)
    found = batch["advantages"][batch["response_mask"].bool()]
    torch.testing.assert_close(found, (raw - raw.mean()) / raw.std(), atol=1e-4, rtol=0)
    turns = row_of(batch, script.TURN_REWARDS)
    assert turns["returns"][turn_ends(turns["response_mask"])].tolist() == pytest.approx([1.75, 1.5], abs=1e-5)


def test_two_workers_stay_on_loopback_and_leave_nothing(two_workers):
    assert any("WorkerDict" in name for name, _ in two_workers.listeners)
    assert [entry for entry in two_workers.listeners if not is_loopback(entry[1])] == []
    assert two_workers.survivors == []


@pytest.mark.parametrize("step", STEPS)
def test_separate_async_excludes_and_counts_as_sync_does(separate_async, sync, step):
    # The other estimators whiten, which this trainer does for each mini-batch.
    own = ["advantages"] if script.ESTIMATORS[step - 1] in ("grpo", "rloo") else []
    assert_same_rows(separate_async, sync, step, ["rm_scores", "response_mask", *own])
    metrics = separate_async.steps[step]
    for name in ("training/n_rollouts", "training/excluded/n_rollouts", "critic/score/mean"):
        assert metrics.get(name) == pytest.approx(sync.steps[step].get(name))
    assert [name for name, value in metrics.items() if not math.isfinite(value)] == []
    assert (metrics.get("actor/grad_norm", 0) > 0) == (step != script.ALL_FAIL)


def test_separate_async_writes_the_ledger_that_sync_does(separate_async, sync):
    def recorded(run):
        keys = ("split", "step", "prompt_id", "status", "reward", "excluded")
        return Counter(tuple(row[key] for key in keys) for row in read_ledger(run.ledger).rollouts())

    assert recorded(separate_async) == recorded(sync)
    assert [separate_async.notes[-1]["train", step] for step in STEPS] == [(1, ROWS, 0)] * len(STEPS)
