import json
import shutil
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_models import (
    INSTRUCTION,
    PI05_TINY,
    SMALL,
    needs_pi05_tiny,
    random_inputs,
    random_network,
    write_sentencepiece,
)

from airvla_ros import Policy
from airvla_ros.data.episodes import DESCRIPTION_FILE, DatasetDescription, Episode, write_episode
from airvla_ros.engines.engine import Reference, relative_error
from airvla_ros.engines.torch_engine import TorchEngine
from airvla_ros.sim.scene import CONVENTIONS
from airvla_ros.spec.bundle import Bundle
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.files import write_document
from airvla_ros.spec.network import PI05
from airvla_ros.spec.signals import Odometry
from airvla_ros.training.checkpoints.importing import Choices, import_checkpoint
from airvla_ros.training.checkpoints.tensors import published_layout
from airvla_ros.training.export import export
from airvla_ros.transforms.actions import denormalise

PLAIN = SMALL.model_copy(update={"movement": None})
GEMMA = "paligemma_with_expert.paligemma.model.language_model."
DOWN = f"{GEMMA}layers.0.mlp.down_proj.weight"


def imported(checkpoint, tmp_path, robot="airvla", **choices):
    return import_checkpoint(str(checkpoint), tmp_path / "out", Choices(robot, **choices))


def edit_json(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def edit_tensors(folder, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(change(tensors), folder / "model.safetensors")


def assert_gives_lerobots_actions(policy):
    cases = np.load(PI05_TINY / "cases.npz")
    for case in range(3):
        actions = policy.sample(*(cases[f"{name}_{case}"] for name in ("images", "tokens", "noise")))
        assert relative_error(actions, cases[f"actions_{case}"]) < 1e-4


@pytest.fixture
def lerobot(tmp_path):
    if not PI05_TINY.is_dir():
        pytest.skip("../shared/data/pi05_tiny is absent")
    return shutil.copytree(PI05_TINY, tmp_path / "lerobot", copy_function=shutil.copyfile)


@pytest.fixture
def openpi(tmp_path):
    """Laid out as openpi's converter does it, at other sizes than pi05_tiny."""
    folder, ours, tensors = tmp_path / "openpi", random_network(PLAIN).state_dict(), {}
    (folder / "assets" / "drone").mkdir(parents=True)
    for name, parts in published_layout(PLAIN).items():
        pieces = ours[name].split([shape[0] for shape in parts.values()])
        tensors |= {part: piece.clone() for part, piece in zip(parts, pieces, strict=True)}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"action_dim": 16, "action_horizon": 6}))
    statistics = {"q01": [-1.0] * 16, "q99": [3.0] * 16}
    norm_stats = {"norm_stats": {"state": statistics, "actions": statistics}}
    (folder / "assets" / "drone" / "norm_stats.json").write_text(json.dumps(norm_stats))
    return folder


@needs_pi05_tiny
def test_the_command_gives_lerobots_actions_on_torch_and_onnx_runtime(tmp_path):
    command = [sys.executable, "-m", "airvla_ros", "import", PI05_TINY, tmp_path / "out", "--robot", "airvla", "--json"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert result["cameras"] == ["base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb"]
    policy = Policy.load(tmp_path / "out", engine="torch")
    assert_gives_lerobots_actions(policy)
    with pytest.raises(InputError, match=r"no tokenizer.*--tokenizer"):
        policy.infer({}, np.zeros(8), INSTRUCTION)
    export(Bundle.open(tmp_path / "out"), "fp32", threads=1)
    assert_gives_lerobots_actions(Policy.load(tmp_path / "out", engine="onnx"))


def test_the_dual_form_gives_the_same_actions(lerobot, tmp_path):
    bundle, _ = imported(lerobot, tmp_path, dual=True)
    assert bundle.manifest.network.movement.experts == 3
    assert_gives_lerobots_actions(Policy.load(bundle.folder))


@pytest.mark.parametrize(
    "renames",
    [
        {"model.paligemma_with": "paligemma_with", "model.action": "action", "model.time_mlp": "action_time_mlp"},
        {"paligemma.lm_head": "paligemma.model.language_model.embed_tokens", ".vision_model.": "."},
        {".paligemma.model.language_model.": ".paligemma.language_model.model.", "paligemma.model.": "paligemma."},
    ],
    ids=["no prefix", "new transformers", "old transformers"],
)
def test_other_key_layouts(lerobot, tmp_path, renames):
    for old, new in renames.items():
        edit_tensors(lerobot, lambda tensors, old=old, new=new: {k.replace(old, new): v for k, v in tensors.items()})
    assert_gives_lerobots_actions(Policy.load(imported(lerobot, tmp_path)[0].folder))


@pytest.mark.parametrize("mode", ["QUANTILES", "MEAN_STD", "MIN_MAX"])
def test_lerobots_statistics_follow_the_saved_mapping(lerobot, tmp_path, mode):
    path = lerobot / "policy_postprocessor.json"
    path.write_text(path.read_text().replace("QUANTILES", mode))
    saved = {k: v.numpy() for k, v in load_file(next(lerobot.glob("policy_post*.safetensors"))).items()}
    ones = {"QUANTILES": saved["action.q99"], "MIN_MAX": saved["action.max"]}
    expected = ones.get(mode, saved["action.mean"] + saved["action.std"])
    manifest = imported(lerobot, tmp_path)[0].manifest
    np.testing.assert_allclose(denormalise(np.ones(12), manifest.action_normalisation), expected, atol=1e-6)
    np.testing.assert_allclose(denormalise(-np.ones(8), manifest.state_normalisation), saved["observation.state.q01"])


@pytest.mark.parametrize("change", [{"type": "pi0"}, {"num_inference_steps": 5}, {"use_relative_actions": True}])
def test_a_setting_that_we_do_not_implement_is_refused(lerobot, tmp_path, change):
    edit_json(lerobot / "config.json", lambda config: config | change)
    with pytest.raises(InputError, match=f"{next(iter(change))} is"):
        imported(lerobot, tmp_path)


def test_an_openpi_checkpoint_flies_as_it_is(openpi, tmp_path):
    write_sentencepiece(openpi / "assets" / "paligemma_tokenizer.model")
    bundle, notes = imported(openpi, tmp_path, cameras=["drone", "wrist"])
    assert (bundle.manifest.network, bundle.manifest.resize_filter) == (PLAIN, "bilinear")
    assert bundle.manifest.state_normalisation.scale == pytest.approx([2] * 8)
    assert any("--prompt no-state" in note for note in notes)
    policy, inputs = Policy.load(bundle.folder), random_inputs()
    expected = TorchEngine(random_network(PLAIN)).run(inputs)[0]
    np.testing.assert_array_equal(policy.sample(inputs.images, inputs.tokens, inputs.noise), expected)

    def fly(state):
        images = dict.fromkeys(["drone", "wrist"], np.zeros((48, 64, 3), np.uint8))
        return policy.infer(images, state, INSTRUCTION, seed=0, odometry=Odometry(np.zeros(3), 0.0))

    assert (fly(np.zeros(8)).uav.shape, fly(np.zeros(8)).step) == ((6, 4), 0.05)
    assert not np.array_equal(fly(np.zeros(8)).joints, fly(np.ones(8)).joints)  # the state is in the prompt


def test_bf16_weights_stay_bf16_and_still_run_and_export_in_fp32(openpi, tmp_path):
    edit_tensors(openpi, lambda tensors: {name: tensor.bfloat16() for name, tensor in tensors.items()})
    bundle, _ = imported(openpi, tmp_path)
    assert load_file(bundle.folder / "model.safetensors")["prefix_layers.0.mlp.down.weight"].dtype == torch.bfloat16
    inputs, widened = random_inputs(), random_network(PLAIN).bfloat16().float()
    actions = Policy.load(bundle.folder).sample(inputs.images, inputs.tokens, inputs.noise)
    assert relative_error(actions, TorchEngine(widened).run(inputs)[0]) < 1e-6
    assert export(bundle, "fp32", threads=1) < 1e-5


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        (DOWN, None, "lacks the tensor"),
        ("action_out_proj.bias", None, "lacks the tensor"),
        (f"{GEMMA}layers.7.lora_a", torch.zeros(2), "surplus tensor"),
        (DOWN, torch.zeros(64, 81), "has shape"),
        (f"{GEMMA}layers.0.self_attn.k_proj.weight", torch.zeros(64, 64), "has shape"),
        ("action_in_proj.weight", torch.zeros(32, 17), "has shape"),
        (DOWN, torch.zeros(64, 80, dtype=torch.int8), "quantised"),
        (DOWN, torch.full((64, 80), torch.nan), "not finite"),
    ],
)
def test_a_wrong_tensor_is_named_and_nothing_is_written(openpi, tmp_path, name, value, reason):
    edit_tensors(openpi, lambda tensors: {k: v for k, v in (tensors | {name: value}).items() if v is not None})
    with pytest.raises(InputError, match=reason) as refusal:
        imported(openpi, tmp_path)
    assert name in str(refusal.value)
    assert [path.name for path in tmp_path.iterdir()] == ["openpi"]


def test_the_full_size_has_the_812_published_tensors():
    assert sum(map(len, published_layout(PI05).values())) == 812 - 1  # less the expert's unused language head


@pytest.mark.parametrize(
    ("statistics", "reason"),
    [({"q01": [0] * 14, "q99": [1] * 14}, "14 values; the robot has 8"), ({"q01": None}, "lack 'q01'")],
)
def test_statistics_that_do_not_fit_are_refused(openpi, tmp_path, statistics, reason):
    path = tmp_path / "norm_stats.json"
    path.write_text(json.dumps({"norm_stats": {"state": statistics, "actions": statistics}}))
    with pytest.raises(InputError, match=reason):
        imported(openpi, tmp_path, statistics=path)


def test_a_joint_that_never_moved_is_named(openpi, tmp_path):
    def still(tree):
        tree["norm_stats"]["state"]["q99"][2] = -1.0
        return tree

    edit_json(openpi / "assets" / "drone" / "norm_stats.json", still)
    assert any("state of panda_joint3 hardly moved" in note for note in imported(openpi, tmp_path)[1])


def test_what_is_missing_is_named(openpi, tmp_path):
    with pytest.raises(InputError, match="the robot 'ur5' is neither"):
        imported(openpi, tmp_path, robot="ur5")
    shutil.rmtree(openpi / "assets")
    with pytest.raises(InputError, match="--statistics"):
        imported(openpi, tmp_path)
    (openpi / "model.safetensors").unlink()
    with pytest.raises(InputError, match="pickled weights"):
        imported(openpi, tmp_path)
    (openpi / "params").mkdir()
    with pytest.raises(InputError, match=r"JAX checkpoint.*convert_jax_model_to_pytorch\.py"):
        imported(openpi, tmp_path)


def test_a_hub_id_is_downloaded_without_pickles(openpi, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *a, **k: asked.append((a, k)) or openpi)
    assert imported("lab/pi05-drone", tmp_path)[0].manifest.network == PLAIN
    (((name,), options),) = asked
    offered = ["model.safetensors", "config.json", "assets/a/norm_stats.json", "optimizer.pt", "pytorch_model.bin"]
    assert (name, list(huggingface_hub.utils.filter_repo_objects(offered, **options))) == (
        "lab/pi05-drone",
        offered[:3],
    )


def test_the_reference_can_come_from_the_users_recordings(openpi, tmp_path):
    data = tmp_path / "data"
    write_document(DatasetDescription(conventions=CONVENTIONS), data / DESCRIPTION_FILE)
    images = dict.fromkeys(CONVENTIONS.cameras, np.full((6, 16, 16, 3), 77, np.uint8))
    episode = Episode(INSTRUCTION, images, np.zeros((6, 8)), np.zeros((6, 12)))
    write_episode(episode, 10, data / "episode_0.hdf5")
    with pytest.raises(InputError, match="no camera 'base_0_rgb'"):
        imported(openpi, tmp_path, observations=data)
    bundle, _ = imported(openpi, tmp_path, observations=data, cameras=CONVENTIONS.cameras)
    assert bundle.manifest.reference_images == "recorded"
    assert all((inputs.images == 77).all() for inputs, _ in Reference.load(bundle.file("reference.safetensors")).cases)
