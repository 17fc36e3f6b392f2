"""The shipped model's stem, the labels that it learns from, and the release's model beside it."""

import math
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from airvla_ros.sim.labels import ANNOTATIONS, caption
from released import unpack_release

from airvla_ros import Policy
from airvla_ros.data.annotations import ANNOTATIONS_FILE
from airvla_ros.data.datasets import open_dataset
from airvla_ros.model.weights import load_network
from airvla_ros.sim.collect import collect, record
from airvla_ros.sim.suites import FIRST_TRAINING_SEED, make_task, pick_and_place
from airvla_ros.sim.tasks import OPEN_DRAWER, WAIT, Step
from airvla_ros.sim.workers import shared_simulator
from airvla_ros.sim.world import CALM
from airvla_ros.spec.bundle import WEIGHTS_FILE, Bundle
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.signals import Command
from airvla_ros.training.recipes import choose_recipe
from airvla_ros.transforms.prompt import load_tokenizer


@pytest.fixture(scope="module")
def read():
    bundle = Bundle.open("nano")
    reader = load_network(bundle.manifest.network, bundle.file(WEIGHTS_FILE)).vision.reader

    def logits(text, padding=0):
        tokens = torch.tensor([[*load_tokenizer(bundle).encode(text), *[5] * padding]])
        return reader(tokens, (torch.arange(tokens.shape[1]) < tokens.shape[1] - padding)[None])

    return logits


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("Put the GREEN can on the plate.", [Step("place", "green", "plate")]),
        ("red cube to box", [Step("place", "red", "box")]),
        ("put the cube nearest the plate in the box", [Step("place", "nearest plate", "box")]),
        ("put the red cube in the drawer", [OPEN_DRAWER, Step("place", "red", "drawer")]),
        ("turn the blue can, then put the ball in the box", [Step("rotate", "blue"), Step("place", "ball", "box")]),
        ("put the ball in the box, then turn the blue can", [Step("place", "ball", "box"), Step("rotate", "blue")]),
        ("put the red cube", [WAIT]),
        ("take the red cube out of the box", [WAIT]),
        ("turn the can, then open the drawer, then put the ball in the box", [WAIT]),
    ],
)
def test_an_instruction_is_read_as_its_steps(read, text, steps):
    answers = torch.stack([logits[0].argmax(-1) for logits in read(text)], 1)
    assert tuple(map(tuple, answers.tolist())) == caption(text, steps).steps


def test_padding_changes_no_reading(read):
    torch.testing.assert_close(read("open the drawer", padding=9), read("open the drawer"), rtol=0, atol=1e-3)


def fly(policy, instruction, seconds):
    world, cameras = shared_simulator()
    for step in range(round(10 * seconds)):
        chunk = policy.infer(cameras.views(), world.state, instruction, seed=step)
        world.apply(Command(chunk.uav[0], chunk.joints[0], chunk.gripper[0]))
        world.advance(0.1)


@pytest.mark.parametrize(
    "absent", ["put the red cube on the plate", "open the drawer", "put the green can in the drawer"]
)
def test_it_waits_for_what_is_not_there(absent):
    policy, (world, _) = Policy.load("nano"), shared_simulator()
    world.reset(pick_and_place(0))
    fly(policy, absent, 4)
    assert math.dist(world.position("base"), world.task.start[:3]) < 0.1


def test_it_keeps_its_load_while_it_waits():
    policy, (world, _) = Policy.load("nano"), shared_simulator()
    world.reset(pick_and_place(0))
    while world.position(world.task.target)[2] < 0.5:
        assert world.time < 20
        fly(policy, world.task.instruction, 0.1)
    fly(policy, "put the red cube on the plate", 3)
    assert world.holding(world.task.target)


def test_the_labels_follow_a_long_task():
    task = make_task("open_and_stow", FIRST_TRAINING_SEED + 1)
    labels = record(*shared_simulator(), task, CALM).labels
    assert [ANNOTATIONS.things[index] for index in labels["step"][[0, -1], 1]] == ["knob", task.steps[1].target]
    assert labels["finished"][[0, -1]].tolist() == [[False, False], [True, True]]
    in_the_room = np.isfinite(labels["things"][0, -1, :, 0])
    assert {*np.array(ANNOTATIONS.things)[in_the_room]} - {"hand"} == {*task.things, "knob", "cabinet"}


def test_a_waiting_episode_asks_for_something_absent_and_shows_no_motion():
    task = replace(pick_and_place(FIRST_TRAINING_SEED), instruction="")
    episode = record(*shared_simulator(), task, CALM, waiting=True)
    assert not any(name in episode.instruction.split() for name in task.objects)
    assert episode.instruction
    assert not episode.action[:, :4].any()


@pytest.fixture
def collected(tmp_path, monkeypatch):
    monkeypatch.setattr("airvla_ros.sim.collect._CAPTIONS", 10)
    assert collect(tmp_path, 1, 8, 1) == 1
    return tmp_path


def test_the_labels_are_used_however_the_dataset_is_named_and_only_if_all_are_there(collected):
    assert "detector" in choose_recipe(open_dataset(collected / "dataset.json"), None).schedules
    with h5py.File(collected / "episode_000008.hdf5", "a") as file:
        del file["labels/referents"]
    with pytest.raises(InputError, match="lack the simulator's labels"):
        choose_recipe(open_dataset(collected), None)


def test_episodes_with_other_labels_are_never_mixed_in(collected):
    (collected / ANNOTATIONS_FILE).unlink()
    with pytest.raises(InputError, match="collect into a new folder"):
        collect(collected, 2, 8, 1)


@pytest.mark.parametrize("engine", ["onnx", "torch"])
def test_the_last_releases_bundle_still_gives_its_reference_actions(tmp_path, engine):
    unpack_release("models", tmp_path)
    policy = Policy.load(tmp_path / "models/nano", engine=engine)  # which replays the reference
    world, _ = shared_simulator()
    world.reset(pick_and_place(0))
    start = math.dist(world.grasp_point, world.position(world.task.target))
    fly(policy, world.task.instruction, 2)
    assert math.dist(world.grasp_point, world.position(world.task.target)) < start - 0.2
