"""The values that travel from the sensors to the controllers. SI units, times in seconds."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Odometry:
    position: Array  # world frame, z up
    yaw: float  # counter-clockwise from the world's x axis


@dataclass(frozen=True)
class Observation:
    stamp: float
    images: dict[str, Array]  # RGB, uint8
    state: Array  # the joints, then the gripper
    instruction: str
    odometry: Odometry | None = None


@dataclass(frozen=True)
class ActionChunk:
    """One row a step. Row k is meant for the time `stamp + k * step`."""

    uav: Array  # forward, left, up (m/s) and yaw rate (rad/s), in the heading frame
    joints: Array  # absolute positions
    gripper: Array  # the finger joint's position
    expert_weights: Array
    joint_names: tuple[str, ...]
    step: float
    instruction: str
    stamp: float = 0.0  # of the observation that it answers


@dataclass(frozen=True)
class Command:
    uav: Array
    joints: Array
    gripper: float | None  # None leaves the gripper as it is
