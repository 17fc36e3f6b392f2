import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from airvla_ros.data.episodes import Dataset
from airvla_ros.sim.collect import collect
from airvla_ros.spec.errors import InputError
from airvla_ros.training import stages
from airvla_ros.training.frames import Frames
from airvla_ros.training.train import train
from airvla_ros.transforms.actions import denormalise
from airvla_ros.transforms.prompt import WordTokenizer


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    collect(folder / "data", episodes=2, seed=0, workers=1)
    return folder, train(folder / "data", folder / "model", length=0.002)[0]


def test_stage_two_leaves_the_backbone_as_stage_one_left_it(run):
    folder, bundle = run
    final, first = (
        load_file(bundle.folder / "model.safetensors"),
        load_file(folder / "model.checkpoints/stage1.safetensors"),
    )
    changed = {name for name, tensor in final.items() if not torch.equal(tensor, first[f"{name}:value"])}
    assert changed == {name for name in final if name.startswith("decoders.")}


def test_an_interrupted_run_resumes_to_the_same_weights(run, monkeypatch):
    folder, bundle = run
    save = stages._save

    def save_then_die(path, step, *rest):
        save(path, step, *rest)
        if (path.stem, step) in (("summary", 4), ("stage1", 4)):
            raise KeyboardInterrupt

    monkeypatch.setattr(stages, "_CHECKPOINT_STEPS", 4)
    monkeypatch.setattr(stages, "_save", save_then_die)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(folder / "data", folder / "again", length=0.002)
    with pytest.raises(InputError, match="other data or settings"):
        train(folder / "data", folder / "again", length=0.003)
    assert train(folder / "data", folder / "again", length=0.002)[0].manifest.files == bundle.manifest.files


def test_a_chunk_counts_only_up_to_a_disturbance_or_the_episodes_end(run):
    folder, bundle = run
    dataset = Dataset(folder / "data")
    episodes = [dataset.read(index, images=False) for index in range(2)]
    episodes[0].disturbed[:] = np.arange(len(episodes[0].disturbed)) == 3
    frames = Frames(dataset, episodes, bundle.manifest, WordTokenizer([]))
    actions, weights = frames.chunks(torch.tensor([0, 4, len(episodes[0].action) - 2]))
    assert weights.sum((1, 2)).tolist() == [4, 10, 2]
    assert denormalise(actions[1].numpy(), bundle.manifest.action_normalisation) == pytest.approx(
        episodes[0].action[4:14], abs=1e-5
    )


def test_a_damaged_episode_is_named(run, tmp_path):
    (tmp_path / "dataset.json").write_bytes((run[0] / "data/dataset.json").read_bytes())
    (tmp_path / "episode_000007.hdf5").write_bytes(b"not HDF5")
    with pytest.raises(InputError, match=r"episode_000007\.hdf5 is damaged"):
        Dataset(tmp_path).read(0)
