"""Between SI units and the numbers that a model reads and writes."""

import math

import numpy as np

from airvla_ros.spec.bundle import Normalisation
from airvla_ros.spec.conventions import UAV_SIZE, Conventions
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.signals import Array
from airvla_ros.transforms.frames import rotate_about_z

# Keeps a dimension that hardly moves in the data from magnifying noise.
_LEAST_SCALE = 0.01


def fit_normalisation(rows: Array) -> Normalisation:
    """Map the 1st to 99th percentile of each column onto -1 to 1."""
    low, high = np.quantile(rows.astype(np.float64), (0.01, 0.99), axis=0)
    return Normalisation(centre=tuple((low + high) / 2), scale=tuple(np.maximum((high - low) / 2, _LEAST_SCALE)))


def normalise(values: Array, statistics: Normalisation) -> Array:
    return np.asarray((values - np.array(statistics.centre)) / statistics.scale, dtype=np.float32)


def denormalise(values: Array, statistics: Normalisation) -> Array:
    return np.asarray(values * np.array(statistics.scale) + statistics.centre)


def _gripper_line(conventions: Conventions) -> tuple[float, float]:
    """Slope and intercept from the model's gripper value to the finger's position."""
    scale = conventions.gripper
    slope = (scale.open_position - scale.closed_position) / (scale.open - scale.closed)
    return slope, scale.closed_position - slope * scale.closed


def state_from_si(state: Array, conventions: Conventions) -> Array:
    slope, intercept = _gripper_line(conventions)
    return np.append(state[:-1], (state[-1] - intercept) / slope)


def _uav_factors(conventions: Conventions) -> Array:
    per_second = conventions.step_rate if conventions.uav_action == "displacement" else 1
    return per_second * np.array([1, 1, 1, math.radians(1) if conventions.yaw_unit == "deg" else 1])


def _headings(yaw_rates: Array, yaw: float | None, conventions: Conventions) -> Array:
    """The yaw at the start of each step, if the chunk is flown."""
    if yaw is None:
        raise InputError("this model's UAV actions are in the world frame, so it needs odometry")
    return np.asarray(yaw + (np.cumsum(yaw_rates) - yaw_rates) / conventions.step_rate)


def actions_to_si(actions: Array, state: Array, yaw: float | None, conventions: Conventions) -> Array:
    """To rows of heading-frame velocities, absolute joints and the finger's position. `state` is in SI units."""
    uav, joints, gripper = np.split(actions, [UAV_SIZE, -1], axis=1)
    uav = uav * _uav_factors(conventions)
    if conventions.uav_frame == "world":
        uav = rotate_about_z(uav, -_headings(uav[:, 3], yaw, conventions))
    if conventions.joint_action == "relative":
        joints = joints + state[:-1]
    slope, intercept = _gripper_line(conventions)
    return np.hstack([uav, joints, slope * gripper + intercept])


def actions_from_si(rows: Array, state: Array, yaw: float | None, conventions: Conventions) -> Array:
    uav, joints, gripper = np.split(rows, [UAV_SIZE, -1], axis=1)
    if conventions.uav_frame == "world":
        uav = rotate_about_z(uav, _headings(uav[:, 3], yaw, conventions))
    if conventions.joint_action == "relative":
        joints = joints - state[:-1]
    slope, intercept = _gripper_line(conventions)
    return np.hstack([uav / _uav_factors(conventions), joints, (gripper - intercept) / slope])
