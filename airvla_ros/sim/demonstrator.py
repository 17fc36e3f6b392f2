"""A scripted pilot. It reads the simulator's state and keeps none of its own, so it can label any moment."""

import math

import numpy as np

from airvla_ros.sim.scene import CONTAINER_RADIUS, FINGER_TRAVEL, STOWED, TABLE_HEIGHT
from airvla_ros.sim.world import World
from airvla_ros.spec.signals import Array
from airvla_ros.transforms.frames import rotate_about_z

REACHING = np.array([0, -1.6, 0, -2.1, 0, 0.5 + math.pi, math.pi / 4])  # the hand points straight down
_GRASP_POINT = np.array([-0.0694, 0, -0.7628])  # from the base, when reaching
_CRUISE_HEIGHT = 0.38  # of the hand; the whole table is in view from here
_SPEED, _CLIMB_SPEED, _YAW_RATE = 0.35, 0.3, 0.3
_JOINT_STEP = 0.08


def demonstrate(world: World) -> Array:
    """One action, in the simulator's conventions."""
    task, yaw, finger = world.task, world.odometry.yaw, world.state[-1]
    target, container = world.position(task.target), world.position(task.container)
    hand = world.position("base") + rotate_about_z(_GRASP_POINT, yaw)
    holding = {"finger1", "finger2"} <= world.touching(task.target)
    over_container = math.dist(target[:2], container[:2]) < 0.7 * CONTAINER_RADIUS

    if over_container and not holding and target[2] < TABLE_HEIGHT + 0.1:
        climb = np.clip(2 * (TABLE_HEIGHT + _CRUISE_HEIGHT - hand[2]), -_CLIMB_SPEED, _CLIMB_SPEED)
        clear = hand[2] > TABLE_HEIGHT + 0.2
        return np.hstack([0, 0, climb, 0, _toward(world, STOWED if clear else REACHING), FINGER_TRAVEL])

    goal = container + np.array([0, 0, 0.05]) if holding else target
    offset = rotate_about_z(goal - hand, -yaw)
    distance, height = math.hypot(*offset[:2]), -offset[2]
    if holding:
        close = not (distance < 0.055 and height < 0.035)
        wanted_height = np.interp(distance, (0.04, 0.1, 0.3), (0, 0.15, _CRUISE_HEIGHT))
    else:
        # Once the fingers have started to move, finish the grasp unless it has clearly missed.
        slack = 1.6 if finger < 0.9 * FINGER_TRAVEL else 1
        miss = np.abs(target - world.grasp_point)
        close = finger > 0.3 * FINGER_TRAVEL and math.hypot(*miss[:2]) < 0.018 * slack and miss[2] < 0.016 * slack
        # A finger that rests on the object holds the hand back while the base lines up.
        misalignment = max(distance, math.hypot(*miss[:2]) if height < 0.06 else 0)
        wanted_height = np.interp(0 if close else misalignment, (0.011, 0.025, 0.2), (0, 0.06, _CRUISE_HEIGHT))
    reach = 1 if holding else np.clip((0.45 - distance) / 0.2, 0, 1)
    return np.hstack(
        [
            _fly_toward(offset, float(wanted_height)),
            _toward(world, STOWED + reach * (REACHING - STOWED)),
            0 if close else FINGER_TRAVEL,
        ]
    )


def _fly_toward(offset: Array, wanted_height: float) -> Array:
    """Slowly while low, so that the hand climbs before it moves far."""
    distance, height = math.hypot(*offset[:2]), -offset[2]
    speed_limit = _SPEED * np.clip(height / 0.2, 0.12, 1)
    horizontal = offset[:2] * min(1.1, speed_limit / max(distance, 1e-6))
    climb = np.clip(1.5 * (wanted_height - height), -_CLIMB_SPEED, _CLIMB_SPEED)
    turn = np.clip(offset[1], -_YAW_RATE, _YAW_RATE) * min(distance / 0.3, 1)
    return np.array([*horizontal, climb, turn])


def _toward(world: World, pose: Array) -> Array:
    joints = world.state[:-1]
    return np.asarray(joints + np.clip(pose - joints, -_JOINT_STEP, _JOINT_STEP))
