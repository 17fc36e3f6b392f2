"""A scripted pilot. It reads the simulator's state and keeps none of its own, so it can take over at any moment."""

import math

import numpy as np

from airvla_ros.sim.scene import FINGER_TRAVEL, STOWED
from airvla_ros.sim.tasks import WAIT, Step
from airvla_ros.sim.things import CONTAINER_RADIUS, DRAWER_TRAVEL, TABLE_HEIGHT
from airvla_ros.sim.world import World
from airvla_ros.spec.conventions import UAV_SIZE
from airvla_ros.spec.signals import Array
from airvla_ros.transforms.frames import rotate_about_z

REACHING = np.array([0, -1.6, 0, -2.1, 0, 0.5 + math.pi, math.pi / 4])  # the hand points straight down
_GRASP_POINT = np.array([-0.0694, 0, -0.7628])  # from the base, when reaching
_CRUISE_HEIGHT = 0.38  # of the hand; the whole table is in view from here
_SPEED, _CLIMB_SPEED, _YAW_RATE = 0.35, 0.3, 0.3
JOINT_STEP = 0.08
_TURNED = REACHING - np.array([0, 0, 0, 0, 0, 0, 2.5])  # far past 75°, since closing on a cube can turn it back by 45°
_PULL_SPEED, _OPEN_ENOUGH = 0.18, 0.355


def finished(world: World, step: Step) -> bool:
    """Judged by what a camera or a joint could tell too, so that a policy without memory can learn it."""
    if step == WAIT:
        return False
    target = world.position(step.target)
    if world.holding(step.target) or (
        world.state[-1] < 0.8 * FINGER_TRAVEL and math.dist(target, world.grasp_point) < 0.04
    ):
        return False
    return _far_enough(world, step)


def _far_enough(world: World, step: Step) -> bool:
    """Whether all that is left of the step is to let go."""
    if step.skill == "rotate":
        return bool(world.state[-2] < _TURNED[-1] + 0.4)
    if step.skill == "open":
        return world.drawer_opening > _OPEN_ENOUGH - 0.03
    target = world.position(step.target)
    return (
        math.dist(target[:2], world.position(step.container)[:2]) < 0.7 * CONTAINER_RADIUS
        and target[2] < TABLE_HEIGHT + 0.1
    )


def current_step(world: World) -> Step:
    """The first that is not finished, or else the last."""
    *earlier, last = world.task.steps
    return next((step for step in earlier if not finished(world, step)), last)


def demonstrate(world: World) -> Array:
    """One action, in the simulator's conventions."""
    action, joints = intend(world), world.state[:-1]
    action[UAV_SIZE:-1] = joints + np.clip(action[UAV_SIZE:-1] - joints, -JOINT_STEP, JOINT_STEP)
    return action


def intend(world: World) -> Array:
    """An action whose joints are the pose that the arm should reach, however far that is."""
    step, yaw = current_step(world), world.odometry.yaw
    if step == WAIT:
        return np.hstack([np.zeros(4), world.state[:-1], FINGER_TRAVEL * (world.state[-1] > 0.85 * FINGER_TRAVEL)])
    hand, target = world.position("base") + rotate_about_z(_GRASP_POINT, yaw), world.position(step.target)
    holding = world.holding(step.target)
    if finished(world, step) or (step.skill == "place" and not holding and _far_enough(world, step)):
        return _withdraw(world, step, hand[2] - TABLE_HEIGHT)
    offset = rotate_about_z(target - hand, -yaw)
    if step.skill == "rotate" and (holding or _far_enough(world, step)):
        turning = holding and world.state[-2] > _TURNED[-1] + 0.2
        return np.hstack([offset, 0, _TURNED, 0 if turning else FINGER_TRAVEL])
    if step.skill == "open" and (holding or _far_enough(world, step)):
        outward = rotate_about_z(world.data.body("drawer").xmat[::3], -yaw)
        speed = np.clip(1.5 * (DRAWER_TRAVEL + 0.02 - world.drawer_opening), 0, _PULL_SPEED)
        pulling = holding and world.drawer_opening < _OPEN_ENOUGH
        return np.hstack([offset + pulling * speed * outward, 0, REACHING, 0 if pulling else FINGER_TRAVEL])
    if holding:
        return _carry(world, rotate_about_z(world.position(step.container) + np.array([0, 0, 0.05]) - hand, -yaw))
    return _grasp(world, offset, np.abs(target - world.grasp_point))


def _withdraw(world: World, step: Step, height: float) -> Array:
    pose = (STOWED if height > 0.2 else REACHING).copy()
    if step.skill == "rotate":  # the wrist stays turned: it is all that shows that the work is done
        pose[-1] = _TURNED[-1]
    climb = np.clip(2 * (_CRUISE_HEIGHT - height), -_CLIMB_SPEED, _CLIMB_SPEED)
    return np.hstack([0, 0, climb, 0, pose, FINGER_TRAVEL])


def _carry(world: World, offset: Array) -> Array:
    distance, height = math.hypot(*offset[:2]), -offset[2]
    wanted_height = np.interp(distance, (0.04, 0.1, 0.3), (0, 0.15, _CRUISE_HEIGHT))
    arrived = distance < 0.055 and height < 0.035
    return np.hstack([_fly_toward(offset, float(wanted_height)), REACHING, FINGER_TRAVEL * arrived])


def _grasp(world: World, offset: Array, miss: Array) -> Array:
    distance, height, finger = math.hypot(*offset[:2]), -offset[2], world.state[-1]
    # Once the fingers have started to move, finish the grasp unless it has clearly missed.
    slack = 1.6 if finger < 0.9 * FINGER_TRAVEL else 1
    close = finger > 0.3 * FINGER_TRAVEL and math.hypot(*miss[:2]) < 0.018 * slack and miss[2] < 0.016 * slack
    # A finger that rests on the object holds the hand back while the base lines up.
    misalignment = max(distance, math.hypot(*miss[:2]) if height < 0.06 else 0)
    wanted_height = np.interp(0 if close else misalignment, (0.011, 0.025, 0.2), (0, 0.06, _CRUISE_HEIGHT))
    # Folding the arm while low would sweep the table.
    reach = np.clip(max((0.45 - distance) / 0.2, (0.25 - height) / 0.1), 0, 1)
    pose = STOWED + reach * (REACHING - STOWED)
    return np.hstack([_fly_toward(offset, float(wanted_height)), pose, 0 if close else FINGER_TRAVEL])


def _fly_toward(offset: Array, wanted_height: float) -> Array:
    """Slowly while low, so that the hand climbs before it moves far."""
    distance, height = math.hypot(*offset[:2]), -offset[2]
    speed_limit = _SPEED * np.clip(height / 0.2, 0.12, 1)
    horizontal = offset[:2] * min(1.1, speed_limit / max(distance, 1e-6))
    climb = np.clip(1.5 * (wanted_height - height), -_CLIMB_SPEED, _CLIMB_SPEED)
    turn = np.clip(offset[1], -_YAW_RATE, _YAW_RATE) * min(distance / 0.3, 1)
    return np.array([*horizontal, climb, turn])
