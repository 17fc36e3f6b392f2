"""How a task is going, by what the model says and does: done, stuck, or waiting."""

import math
from collections import deque

import numpy as np

from airvla_ros.spec.conventions import UAV_SIZE
from airvla_ros.spec.robot import RobotConfig
from airvla_ros.spec.signals import ActionChunk, Array

_DONE_FOR = 0.5 - 1e-6  # seconds between observations, so it takes at least two chunks
_SMOOTHING = 1.0  # seconds
_LEAST_RISE = 0.02  # less is noise
_WAITING_FOR = 2.0
_SAMPLES = 8  # of the motion, in that time
_LEAST_MOTION = 0.04  # metres or radians, in that time
_LEAST_GRIP = 0.25  # of the gripper's travel


class Headway:
    """For one attempt at one instruction. Only time spent flying counts."""

    def __init__(self, config: RobotConfig) -> None:
        self._patience = config.timing.no_headway_after
        least_grip = _LEAST_GRIP * abs(config.gripper.open - config.gripper.closed)
        self._least_motion = np.append(np.full(UAV_SIZE + len(config.arm.joints), _LEAST_MOTION), least_grip)
        self.restart()

    def restart(self) -> None:
        self.progress: float | None = None  # the model's latest estimate
        self._smoothed = self._best = 0.0
        self._flown = self._rose_at = self._added_at = 0.0
        self._path = np.zeros(UAV_SIZE)
        self.interrupt()

    def interrupt(self) -> None:
        """What must be unbroken to count starts again."""
        self.done = self._waiting = False
        self._done_since = math.inf
        self._poses: deque[Array] = deque(maxlen=_SAMPLES + 1)
        self._sampled_at = -math.inf

    def add(self, chunk: ActionChunk) -> None:
        self.progress = chunk.progress
        self._done_since = min(self._done_since, chunk.stamp) if chunk.progress == 1 else math.inf
        self.done = chunk.stamp - self._done_since >= _DONE_FOR
        if chunk.progress is None:
            return
        self._smoothed += (chunk.progress - self._smoothed) * -math.expm1((self._added_at - self._flown) / _SMOOTHING)
        self._added_at = self._flown
        # Against the best so far, or missing the same grasp over and over would count as headway.
        if self._smoothed >= self._best + _LEAST_RISE:
            self._best, self._rose_at = self._smoothed, self._flown

    def fly(self, row: Array, dt: float) -> None:
        """`row` is what the model asks for now."""
        self._flown += dt
        self._path += row[:UAV_SIZE] * dt
        if self._flown - self._sampled_at >= _WAITING_FOR / _SAMPLES:
            self._sampled_at = self._flown
            self._poses.append(np.append(self._path, row[UAV_SIZE:]))
            self._waiting = len(self._poses) > _SAMPLES and bool((np.ptp(self._poses, 0) < self._least_motion).all())

    @property
    def stalled(self) -> bool:
        """Never while the model says that it is done."""
        return self.progress not in (None, 1) and self._flown - self._rose_at >= self._patience

    @property
    def remark(self) -> str:
        """Empty while the model gets on with its task."""
        if self.done:
            return "the model judges the task done"
        if self.stalled:
            return f"no headway for {self._patience:g} s: the model got {self._best:.0%} of the way"
        return "the model is waiting: it commands no motion" if self._waiting else ""
