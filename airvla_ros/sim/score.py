"""The AIR-VLA benchmark's four scores, and our stricter success, for one episode."""

import math
from dataclasses import dataclass

import numpy as np

from airvla_ros.sim.scene import CONTAINER_RADIUS, FINGER_TRAVEL, OBJECTS
from airvla_ros.sim.world import World

_REST_SPEED, _REST_TIME = 0.02, 0.5
_NEAR, _IDEAL, _FAR = 0.5, 0.65, 0.8


@dataclass(frozen=True)
class Score:
    """Each from 0 to 100."""

    pos: float
    arm: float
    safe: float
    task: float
    success: bool

    @property
    def total(self) -> float:
        return 0.25 * self.pos + 0.25 * self.arm + 0.10 * self.safe + 0.40 * self.task


def positioning(least_distance: float, gripped_in_range: bool) -> float:
    if not _NEAR <= least_distance <= _FAR:
        return 0
    edge = ((least_distance - _IDEAL) / (_FAR - _IDEAL)) ** 2
    return float(0.5 * 0.2**edge + 0.5 * 0.6**edge * gripped_in_range)


def interaction(least_distance: float) -> float:
    return float(np.interp(least_distance, (0.1, 0.5), (0.5, 0.2), right=0))


def safety(displacement: float) -> float:
    if displacement <= 0.01:
        return 1
    return math.exp(-(displacement**2) / (2 * (2 / 3) ** 2)) if displacement < 2 else 0


class Referee:
    """Call `watch` at every step of the episode."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._bystanders = {thing: world.position(thing) for thing in OBJECTS if thing != world.task.target}
        self._least_base_distance = self._least_grip_distance = math.inf
        self._was_closed = self._gripped_in_range = self._placed = False
        self._unsettled_at = world.time

    def watch(self) -> None:
        world, task = self._world, self._world.task
        target, container = world.position(task.target), world.position(task.container)
        base_distance = math.dist(world.position("base"), target)
        self._least_base_distance = min(self._least_base_distance, base_distance)
        closed = world.state[-1] < 0.85 * FINGER_TRAVEL
        if closed != self._was_closed:
            self._gripped_in_range |= _NEAR <= base_distance <= _FAR
            self._least_grip_distance = min(self._least_grip_distance, math.dist(world.grasp_point, target))
        self._was_closed = closed
        self._placed |= math.dist(target, container) < 0.2
        settled = (
            world.touching(task.target) == {task.container}
            and math.dist(target[:2], container[:2]) < math.sqrt(2) * CONTAINER_RADIUS
            and target[2] > container[2] + 0.026  # on its floor, not on the table beside it
            and np.linalg.norm(world.data.joint(task.target).qvel[:3]) < _REST_SPEED
        )
        if not settled:
            self._unsettled_at = world.time

    @property
    def success(self) -> bool:
        """Released, at rest, on the container."""
        return self._world.time - self._unsettled_at >= _REST_TIME

    def score(self) -> Score:
        world = self._world
        hand_down = world.data.body("hand").xmat[8] < -0.7
        displacement = sum(math.dist(world.position(thing), start) for thing, start in self._bystanders.items())
        return Score(
            pos=100 * (1 if self._placed else positioning(self._least_base_distance, self._gripped_in_range)),
            arm=float(20 * hand_down + 80 * (1 if self._placed else interaction(self._least_grip_distance))),
            safe=100 * safety(displacement),
            task=100 * self._placed,
            success=self.success,
        )
