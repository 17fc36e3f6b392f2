"""Score an episode that someone else flies, and keep its poses so that it can be filmed afterwards."""

from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from airvla_ros.sim.score import Referee, Score
from airvla_ros.sim.world import World
from airvla_ros.spec.files import atomic
from airvla_ros.spec.signals import Array

_START_UP_LIMIT = 60.0
_SECONDS_AFTER_SUCCESS = 1.0


class Outcome(NamedTuple):
    score: Score
    times: Array  # from the first command on
    poses: Array

    @classmethod
    def load(cls, path: Path) -> "Outcome":
        with np.load(path) as arrays:
            score = Score(**{name: arrays[name].item() for name in arrays if name not in cls._fields})
            return cls(score, arrays["times"], arrays["poses"])


class FlightLog:
    def __init__(self, world: World) -> None:
        self._world, self._referee = world, Referee(world)
        self._times: list[float] = []
        self._poses: list[Array] = []
        self._score: Score | None = None
        self._ends_at = _START_UP_LIMIT

    def watch(self) -> bool:
        """Whether the episode is over. Its time limit runs from the first command to move."""
        world = self._world
        self._referee.watch()
        if self._times or world.moving_on_command:
            if not self._times:
                self._ends_at = world.time + world.task.time_limit
            self._times.append(world.time)
            self._poses.append(world.data.qpos.copy())
        if self._score is None and self._referee.success:
            self._score, self._ends_at = self._referee.score(), world.time + _SECONDS_AFTER_SUCCESS
        return world.time >= self._ends_at

    def save(self, path: Path) -> None:
        with atomic(path) as draft, draft.open("wb") as file:
            np.savez(file, times=self._times, poses=self._poses, **asdict(self._score or self._referee.score()))
