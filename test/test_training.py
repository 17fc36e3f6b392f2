"""nano: the cached stages, the variants, and taking over another run's stages."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from released import unpack_release
from safetensors.torch import load_file
from training_data import checkpoints, curve, weights, write_demonstrations

from airvla_ros.data.datasets import Dataset, open_dataset
from airvla_ros.spec.bundle import Bundle
from airvla_ros.spec.errors import InputError
from airvla_ros.training import stages
from airvla_ros.training.frames import Frames
from airvla_ros.training.machine import Machine, Resources
from airvla_ros.training.train import Settings, train
from airvla_ros.transforms.actions import denormalise
from airvla_ros.transforms.prompt import WordTokenizer

SHORT = Settings(length=0.0006, export=False)
# Trains with the last release, and keeps the checkpoints as they were one step into stage 1.
RELEASED_RUN = f"""
import pathlib, shutil, torch
from airvla_ros.training import stages, train
assert pathlib.Path.cwd() in pathlib.Path(train.__file__).parents
torch.set_num_threads(1)
save, stages._CHECKPOINT_STEPS = stages._save, 1
def save_and_copy(path, step, *rest):
    save(path, step, *rest)
    if (path.stem, step) == ("stage1", 1):
        shutil.copytree(path.parent, "resumed.checkpoints")
stages._save = save_and_copy
train.train(pathlib.Path("data"), pathlib.Path("whole"), {SHORT.length})
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_demonstrations(tmp_path_factory.mktemp("data"), labels=True)


@pytest.fixture(scope="module")
def full(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("runs") / "full", SHORT)[0].folder


def trained_stages(out):
    return sorted(path.name for path in (checkpoints(out) / "curves").iterdir())


def test_stage_one_leaves_the_locator_and_stage_two_all_but_the_decoders(full):
    final, first = weights(full), load_file(checkpoints(full) / "stage1.safetensors")
    changed = {name for name, tensor in final.items() if not torch.equal(tensor, first[f"{name}:value"])}
    assert changed == {name for name in final if name.startswith("decoders.")}
    for key, tensor in load_file(checkpoints(full) / "locator.safetensors").items():
        assert not key.endswith(":value") or torch.equal(tensor, final[f"vision.locator.{key[:-6]}"])


def test_the_curves_hold_every_step_and_the_held_out_loss(full):
    assert list(curve(full, "stage1", "loss")) == [1, 2, 3]
    assert 0 < curve(full, "stage1", "held_out_loss")[3] < 3


@pytest.mark.parametrize(
    ("changes", "trained", "experts"),
    [
        ({"variant": "f"}, ["stage2"], 1),
        ({"experts": 4}, ["stage2"], 4),
        ({"variant": "single-head"}, ["stage1", "stage2"], 1),
    ],
)
def test_reuse_trains_only_what_differs_and_reads_no_image(
    data, full, tmp_path, monkeypatch, changes, trained, experts
):
    read, images_read = Dataset.read, []

    def counted(*arguments, **options):
        episode = read(*arguments, **options)
        images_read.extend(episode.images.get("drone", ()))
        return episode

    monkeypatch.setattr(Dataset, "read", counted)
    bundle = train(data, tmp_path / "out", replace(SHORT, reuse=checkpoints(full), **changes))[0]
    assert trained_stages(bundle.folder) == trained
    assert bundle.manifest.network.experts == experts
    assert len(images_read) == 4  # the bundle's reference
    for stage in trained:
        assert curve(bundle.folder, stage, "learning_rate") == curve(full, stage, "learning_rate")


def test_reuse_gives_what_training_from_the_start_does(data, full, tmp_path):
    settings = replace(SHORT, experts=2)
    reused = train(data, tmp_path / "reused", replace(settings, reuse=checkpoints(full)))
    fresh = train(data, tmp_path / "fresh", settings)
    assert (reused[0].manifest, reused[1]) == (fresh[0].manifest, fresh[1])


def test_other_data_or_settings_are_refused_by_name(data, full, tmp_path):
    other, reusing = (
        write_demonstrations(tmp_path / "other", labels=True, seed=1),
        replace(SHORT, reuse=checkpoints(full)),
    )
    with pytest.raises(InputError, match=r"\(data\); it cannot be reused"):
        train(other, tmp_path / "out", reusing)
    for name, value in {"seed": 1, "length": 0.001, "precision": "bf16"}.items():
        with pytest.raises(InputError, match=rf"\(--{name}\); it cannot be reused"):
            train(data, tmp_path / "out", replace(reusing, **{name: value}))
    (begun := checkpoints(tmp_path / "begun")).mkdir()
    shutil.copy(checkpoints(full) / "run.json", begun)
    with pytest.raises(InputError, match=r"\(--variant or --experts\); remove it"):
        train(data, tmp_path / "begun", replace(SHORT, experts=2))
    with pytest.raises(InputError, match="has finished no stage"):
        train(data, tmp_path / "out", replace(SHORT, reuse=begun))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"variant": "g"}, "'g' is not one of single-head"),
        ({"variant": "single-head", "experts": 2}, "has no experts"),
        ({"experts": 1000}, "--experts"),
        ({"preset": "paper"}, "give it as --start"),
        ({"reuse": Path("absent")}, "absent has no run.json"),
    ],
)
def test_a_setting_that_cannot_be_met_is_refused(data, tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        train(data, tmp_path / "out", replace(SHORT, **changes))


def test_a_run_interrupted_in_its_warm_up_resumes_to_the_same_bundle(data, full, tmp_path, monkeypatch):
    rate, stops = stages.Schedule.rate, {16, 256}  # the batches of the locator and the summary

    def rate_or_stop(schedule, step):
        if step == 1 and schedule.batch in stops:
            stops.remove(schedule.batch)
            raise KeyboardInterrupt
        return rate(schedule, step)

    monkeypatch.setattr(stages.Schedule, "rate", rate_or_stop)
    for stage in ("locator", "summary"):
        with pytest.raises(KeyboardInterrupt):
            train(data, tmp_path / "out", SHORT, Machine(Resources(save_every=1)))
        assert load_file(checkpoints(tmp_path / "out") / f"{stage}.safetensors")["step"] == 1
    assert train(data, tmp_path / "out", SHORT)[0].manifest == Bundle.open(full).manifest


def test_the_last_releases_checkpoints_resume_to_its_own_result(data, tmp_path):
    unpack_release("airvla_ros", tmp_path)
    shutil.copytree(data, tmp_path / "data")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", RELEASED_RUN], cwd=tmp_path, env=environment, check=True, timeout=200)
    resumed = train(tmp_path / "data", tmp_path / "resumed", SHORT)[0]
    assert list(curve(resumed.folder, "stage1", "loss")) == [2, 3]
    assert resumed.manifest.action_normalisation == Bundle.open(tmp_path / "whole").manifest.action_normalisation
    torch.testing.assert_close(weights(resumed.folder), weights(tmp_path / "whole"), rtol=0, atol=1e-5)


def test_a_chunk_counts_only_up_to_a_disturbance_or_the_episodes_end(data, full, tmp_path):
    dataset, manifest = open_dataset(data), Bundle.open(full).manifest
    frames = Frames(dataset, manifest, WordTokenizer([]), tmp_path)
    actions, counted = frames.chunks(torch.tensor([0, 4, 18]))
    assert counted.sum((1, 2)).tolist() == [4, 10, 2]
    expected = dataset.read(0, images=False).action[4:14]
    assert denormalise(actions[1].numpy(), manifest.action_normalisation) == pytest.approx(expected, abs=1e-5)
    calm = np.delete(np.arange(60), [3, 23, 43]).tolist()
    assert (frames.held_out_rows.tolist(), frames.training_rows.tolist()) == (calm[:19], calm[19:])
