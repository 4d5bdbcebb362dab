"""Which workers PRIME starts, and what each is given. verl's configs are real here, and no worker runs."""

import pickle
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
from verl.utils import fs
from verl.utils.torch_dtypes import PrecisionType
from verl.workers.engine_workers import TrainingWorker

from recipes import toy_task, train
from reward_managers import ConfigError
from reward_managers.config.process_reward import ProcessRewardOptions
from reward_managers.integrations.verl.prime import model

pytestmark = pytest.mark.slow

POLICY = "actor_rollout_ref"
KL = f"{POLICY}.actor.use_kl_loss=true"
LORA = f"{POLICY}.model.lora_rank=32"
BF16_POLICY, BF16_REFERENCE = (f"{POLICY}.{role}.fsdp_config.model_dtype=bf16" for role in ("actor", "ref"))


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    toy_task.write(folder)
    return folder / "model"


@pytest.fixture
def describe(weights, monkeypatch):
    """Returns the descriptions of the workers that PRIME starts in a run with these overrides."""
    monkeypatch.setattr(model, "RayWorkerGroup", MagicMock())
    monkeypatch.setattr(model, "create_colocated_worker_cls", colocate := MagicMock())

    def describe(*overrides, **options):
        trainer = SimpleNamespace(
            config=train.compose("prime", ["profile=cpu", f"{POLICY}.model.path={weights}", *overrides]),
            tokenizer=toy_task.build_tokenizer(),
            use_reference_policy=KL in overrides,
            ref_in_actor=LORA in overrides,
            resource_pool_manager=MagicMock(),
        )
        model.ProcessRewardModel(trainer, ProcessRewardOptions(enable=True, **options))
        return list(colocate.call_args.args[0].values())

    return describe


@pytest.fixture
def build(monkeypatch):
    """Returns the config that verl's worker gets, once a description has travelled to its node."""
    monkeypatch.setattr(TrainingWorker, "__init__", lambda worker, config: setattr(worker, "config", config))
    return lambda described: described.cls.__ray_actor_class__(**pickle.loads(pickle.dumps(described.kwargs))).config


@pytest.mark.parametrize(
    ("overrides", "n_workers"),
    [
        ([BF16_POLICY], 2),
        ([KL], 1),
        ([KL, LORA], 1),
        ([KL, BF16_POLICY], 1),
        ([KL, BF16_REFERENCE], 2),
        ([KL, LORA, BF16_POLICY], 2),
        ([KL, f"+{POLICY}.actor.fsdp_config.mixed_precision.param_dtype=fp16"], 2),
        ([f"{POLICY}.actor.fsdp_config.qat.enable=true"], 2),
    ],
)
def test_the_reward_model_and_its_reference_hold_all_weights_in_float32(describe, build, overrides, n_workers):
    configs = list(map(build, describe(*overrides)))
    assert [config.engine_config.forward_only for config in configs] == [False, True][:n_workers]
    for config in configs:
        assert PrecisionType.to_dtype(config.engine_config.model_dtype) == torch.float32
        assert not config.model_config.lora_rank and not config.engine_config.qat.enable


@pytest.mark.parametrize("way", ["hdfs", "hdfs of its own", "use_shm"])
def test_each_node_copies_the_weights_for_itself(describe, build, weights, tmp_path, monkeypatch, way):
    def move_to(node):
        (tmp_path / node).mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / node))

    # A node's temporary folder stands for its disk and its shared memory. No HDFS client runs.
    monkeypatch.setattr(fs, "copy", lambda _, local: shutil.copytree(weights, local))
    monkeypatch.setattr(
        fs, "copy_to_shm", lambda path: shutil.copytree(path, f"{tempfile.gettempdir()}/shm", dirs_exist_ok=True)
    )
    move_to("trainer")
    overrides = {"hdfs": [f"{POLICY}.model.path=hdfs://toy/model"], "use_shm": [f"{POLICY}.model.use_shm=true"]}
    workers = describe(*overrides.get(way, []), path=None if way in overrides else "hdfs://toy/reward")
    shutil.rmtree(tmp_path / "trainer")
    move_to("worker")
    assert len(workers) == 2
    for config in map(build, workers):
        assert Path(config.model_config.local_path).is_relative_to(tmp_path / "worker")
        assert Path(config.model_config.local_path, "model.safetensors").exists()


def test_a_model_that_cannot_serve_stops_the_run_before_a_worker_starts(describe, tmp_path):
    with pytest.raises(ConfigError, match=f"cannot load the model at {tmp_path}"):
        describe(path=str(tmp_path))
    words = [*toy_task.WORDS, "more"]
    toy_task.save(tmp_path, toy_task.build_tokenizer(words), toy_task.build_model(words))
    with pytest.raises(ConfigError, match="the policy's vocabulary"):
        describe(reference_path=str(tmp_path / "model"))
    model.RayWorkerGroup.assert_not_called()
