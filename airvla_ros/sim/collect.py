"""Record the demonstrator while it is pushed off course, so that the data shows how to recover."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from airvla_ros.data.episodes import DESCRIPTION_FILE, DatasetDescription, Episode, write_episode
from airvla_ros.sim.cameras import Cameras, project
from airvla_ros.sim.demonstrator import demonstrate
from airvla_ros.sim.scene import CONTAINER_RADIUS, CONVENTIONS, FINGER_TRAVEL, OBJECT_RADIUS, TABLE_HEIGHT
from airvla_ros.sim.score import Referee
from airvla_ros.sim.tasks import FIRST_TRAINING_SEED, pick_and_place
from airvla_ros.sim.workers import map_on_cores, shared_simulator
from airvla_ros.sim.world import World
from airvla_ros.spec.conventions import UAV_SIZE
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.files import read_document, write_document
from airvla_ros.spec.signals import Array, Command

_TIME_LIMIT = 25.0
_STEPS_AFTER_SUCCESS = 16  # to show how to back away and wait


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


def _keypoints(world: World) -> Array:
    points = np.array([world.position(world.task.target), world.position(world.task.container), world.grasp_point])
    radii = np.array([OBJECT_RADIUS, CONTAINER_RADIUS, OBJECT_RADIUS])
    return np.array([project(world, camera, points, radii) for camera in CONVENTIONS.cameras])


def record(world: World, cameras: Cameras, seed: int) -> Episode | None:
    """None if the demonstrator failed."""
    world.reset(pick_and_place(seed))
    referee, mischief = Referee(world), _Mischief(np.random.default_rng([seed, 1]))
    frames, steps_done = [], 0
    while steps_done < _STEPS_AFTER_SUCCESS:
        if world.time > _TIME_LIMIT:
            return None
        action = demonstrate(world)
        world.apply(mischief.spoil(action, world))
        frames.append((world.state, action, _keypoints(world), mischief.active, *cameras.views().values()))
        world.advance(1 / CONVENTIONS.step_rate)
        referee.watch()
        steps_done += referee.success
    state, action, keypoints, disturbed, *views = map(np.array, zip(*frames, strict=True))
    images = dict(zip(CONVENTIONS.cameras, views, strict=True))
    return Episode(
        world.task.instruction,
        images,
        state,
        action,
        {"keypoints": keypoints.astype(np.float32), "disturbed": disturbed},
    )


def _collect_one(job: tuple[Path, int]) -> bool:
    folder, seed = job
    path = folder / f"episode_{seed:06d}.hdf5"
    if not path.exists() and (episode := record(*shared_simulator(), FIRST_TRAINING_SEED + seed)):
        write_episode(episode, CONVENTIONS.step_rate, path)
    return path.exists()


def collect(folder: Path, episodes: int, seed: int, workers: int | None) -> int:
    """Return how many succeeded and were kept. Episodes already in the folder stay, so a run can resume."""
    description, path = DatasetDescription(conventions=CONVENTIONS), folder / DESCRIPTION_FILE
    if path.exists() and read_document(DatasetDescription, path) != description:
        raise InputError(f"{folder} holds a dataset with other conventions")
    write_document(description, path)
    jobs = [(folder, number) for number in range(seed, seed + episodes)]
    return sum(map_on_cores(_collect_one, jobs, workers, "Collecting"))
