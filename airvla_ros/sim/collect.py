"""Record the demonstrator while it is pushed off course, so that the data shows how to recover."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from airvla_ros.data.annotations import ANNOTATIONS_FILE, CAPTIONS_FILE, Annotations, write_captions
from airvla_ros.data.episodes import DESCRIPTION_FILE, DatasetDescription, Episode, write_episode
from airvla_ros.sim.cameras import Cameras
from airvla_ros.sim.captions import captions
from airvla_ros.sim.demonstrator import demonstrate
from airvla_ros.sim.labels import ANNOTATIONS, Labeller, caption
from airvla_ros.sim.layouts import pick
from airvla_ros.sim.scene import CONVENTIONS, FINGER_TRAVEL
from airvla_ros.sim.score import Referee
from airvla_ros.sim.suites import FIRST_TRAINING_SEED, TASKS, make_task
from airvla_ros.sim.tasks import WAIT, Step, Task
from airvla_ros.sim.things import OBJECTS, TABLE_HEIGHT
from airvla_ros.sim.wordings import word
from airvla_ros.sim.workers import map_on_cores, shared_simulator
from airvla_ros.sim.world import CALM, Weather, World
from airvla_ros.spec.conventions import UAV_SIZE
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.files import read_document, write_document
from airvla_ros.spec.signals import Array, Command

_SECONDS_A_STEP = 25.0
_STEPS_AFTER_SUCCESS = 16  # to show how to back away and wait
_MIX = (*TASKS, "rotate")  # no other task shares its motion
_WAIT_EVERY = 9  # episodes; they are short
_CAPTIONS = 30_000


class _Mischief:
    """Now and then takes over for a few steps: a push, an arm twitch, a grab at nothing or a drop."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._chance = rng.uniform(0, 0.07)
        self._drift = rng.normal(0, 0.004, 4)
        self._steps_left = 0

    @property
    def active(self) -> bool:
        return self._steps_left > 0

    def spoil(self, action: Array, world: World) -> Command:
        rng, command = self._rng, Command.of(action)
        self._steps_left -= 1
        if not self.active and rng.random() < self._chance:
            self._steps_left = int(rng.integers(3, 8))
            strength = np.clip(0.04 + 0.8 * (world.grasp_point[2] - TABLE_HEIGHT), 0.04, 0.3)
            self._spoiled = Command(
                uav=rng.normal(0, strength, 4) * (1, 1, 0.7, 1) * (rng.random() < 0.8),
                joints=action[UAV_SIZE:-1] + rng.normal(0, 0.04, len(CONVENTIONS.joint_names)) * (rng.random() < 0.25),
                gripper=rng.choice([action[-1], 0, FINGER_TRAVEL], p=(0.7, 0.24, 0.06)),
            )
        return self._spoiled if self.active else replace(command, uav=action[:UAV_SIZE] + self._drift)


def _interrupt(world: World, rng: np.random.Generator) -> None:
    """Fly part of the task unrecorded, then ask for something that is not there."""
    for _ in range(rng.integers(70) * (rng.random() < 0.7)):
        world.apply(Command.of(demonstrate(world)))
        world.advance(1 / CONVENTIONS.step_rate)
    absent = Step("place", pick(rng, [name for name in OBJECTS if name not in world.task.things]), "plate")
    world.task = replace(world.task, instruction=word(rng, [absent], {}), steps=(WAIT,))


def record(world: World, cameras: Cameras, task: Task, weather: Weather, waiting: bool = False) -> Episode | None:
    """None if the demonstrator failed."""
    rng = np.random.default_rng([task.seed, 1])
    if task.steps[0].skill != "rotate" and rng.random() < 0.05:  # as a rotation leaves the wrist
        task = replace(task, start_joints=np.append(task.start_joints[:-1], rng.uniform(-1.8, 0.8)))
    world.reset(task, weather)
    referee, mischief, labeller = Referee(world), _Mischief(rng), Labeller(world)
    if waiting:
        _interrupt(world, rng)
    frames, labels, steps_done = [], [], 0
    while steps_done < _STEPS_AFTER_SUCCESS:
        if world.time > _SECONDS_A_STEP * len(task.steps):
            return None
        action = demonstrate(world)
        world.apply(mischief.spoil(action, world))
        frames.append((world.sensed_state, action, *cameras.views().values()))
        labels.append(labeller.labels() | {"disturbed": np.array(mischief.active)})
        world.advance(1 / CONVENTIONS.step_rate)
        referee.watch()
        steps_done += waiting or referee.success
    state, action, *views = map(np.array, zip(*frames, strict=True))
    images = dict(zip(CONVENTIONS.cameras, views, strict=True))
    columns = {name: np.array([row[name] for row in labels]) for name in labels[0]}
    return Episode(world.task.instruction, images, state, action, columns)


def _collect_one(folder: Path, tasks: Sequence[str], weather: Weather, number: int) -> bool:
    path = folder / f"episode_{number:06d}.hdf5"
    if not path.exists():
        task = make_task(tasks[number % len(tasks)], FIRST_TRAINING_SEED + number)
        if episode := record(*shared_simulator(), task, weather, waiting=(number + 1) % _WAIT_EVERY == 0):
            write_episode(episode, CONVENTIONS.step_rate, path)
    return path.exists()


def _add_captions(folder: Path) -> None:
    if not (folder / CAPTIONS_FILE).exists():
        write_captions([caption(text, steps) for text, steps in captions(_CAPTIONS)], folder)


def collect(
    folder: Path, episodes: int, seed: int, workers: int | None, task: str | None = None, weather: Weather = CALM
) -> int:
    """Return how many succeeded and were kept. Episodes already in the folder stay, so a run can resume."""
    if task is not None:
        make_task(task, 0)  # refuse a wrong name before anything is written
    description, path = DatasetDescription(conventions=CONVENTIONS), folder / DESCRIPTION_FILE
    if path.exists() and read_document(DatasetDescription, path) != description:
        raise InputError(f"{folder} holds a dataset with other conventions")
    annotations = folder / ANNOTATIONS_FILE
    if path.exists() and not (annotations.exists() and read_document(Annotations, annotations) == ANNOTATIONS):
        raise InputError(f"{folder} holds episodes with other labels; it still trains, but collect into a new folder")
    write_document(ANNOTATIONS, annotations)
    write_document(description, path)
    collect_one = functools.partial(_collect_one, folder, (task,) if task else _MIX, weather)
    numbers = range(seed, seed + episodes)
    return sum(map_on_cores(collect_one, numbers, workers, "Collecting", lambda: _add_captions(folder)))
