"""The last stage: whatever is asked for, what leaves is within the config's limits."""

import math

import numpy as np

from airvla_ros.spec.conventions import UAV_SIZE
from airvla_ros.spec.robot import Fence, RobotConfig
from airvla_ros.spec.signals import Array, Odometry
from airvla_ros.transforms.frames import rotate_about_z

RESPONSE_TIME = 0.5  # allowed for old odometry and for the aircraft to follow a command
FENCE_MARGIN = 0.1  # inside the fence, where drift is pushed back


def _shortened(vector: Array, length: float) -> Array:
    norm = math.hypot(*vector)
    return vector if norm <= length else vector * (length / norm)


def stopping_distance(speed: float, config: RobotConfig) -> float:
    """How far the aircraft can travel if the splitter dies at this speed. Half the deceleration is kept in reserve."""
    return speed * (config.flight.command_timeout + RESPONSE_TIME) + speed**2 / config.limits.acceleration


def outside(fence: Fence, position: Array) -> str:
    for axis, value, low, high in zip("xyz", position, fence.min, fence.max, strict=True):
        if not low <= value <= high:
            return f"outside the fence: {axis} must be from {low:g} to {high:g} m"
    return ""


class Limiter:
    """Remembers the last command, since most limits are on change."""

    def __init__(self, config: RobotConfig) -> None:
        self._config = config
        joints = config.arm.joints.values()
        self._low, self._high, self._speed = np.transpose([(joint.min, joint.max, joint.speed) for joint in joints])
        self.forget()

    def forget(self) -> None:
        """Someone else may move the aircraft before the next command."""
        self.uav = np.zeros(UAV_SIZE)
        self.joints: Array | None = None
        self.gripper: float | None = None

    def fly(self, wanted: Array, odometry: Odometry | None, dt: float) -> None:
        limits = self._config.limits
        velocity = np.append(
            _shortened(wanted[:2], limits.speed), np.clip(wanted[2], -limits.climb_speed, limits.climb_speed)
        )
        if odometry and self._config.fence:
            velocity = self._fenced(velocity, odometry, self._config.fence)
            velocity[:2] = _shortened(velocity[:2], limits.speed)
        turn = np.clip(wanted[3], -limits.yaw_rate, limits.yaw_rate) - self.uav[3]
        self.uav = self.uav + np.append(
            _shortened(velocity - self.uav[:3], limits.acceleration * dt),
            np.clip(turn, -limits.yaw_acceleration * dt, limits.yaw_acceleration * dt),
        )

    def _fenced(self, velocity: Array, odometry: Odometry, fence: Fence) -> Array:
        room = np.array([odometry.position - fence.min, fence.max - odometry.position]) - FENCE_MARGIN
        # The inverse of stopping_distance, carried on through the margin as a push back.
        time, acceleration = self._config.flight.command_timeout + RESPONSE_TIME, self._config.limits.acceleration
        allowed = (np.sqrt(time**2 + 4 * room.clip(min=0) / acceleration) - time) * acceleration / 2
        allowed += np.maximum(room.clip(max=0), -self._config.limits.climb_speed)
        if outside(fence, odometry.position):  # its frame may be wrong, so never fly toward it unasked
            allowed = allowed.clip(min=0)
        world = np.clip(rotate_about_z(velocity, odometry.yaw), -allowed[0], allowed[1])
        return rotate_about_z(world, -odometry.yaw)

    def reach(self, wanted: Array, measured: Array, dt: float) -> None:
        last = measured.clip(self._low, self._high) if self.joints is None else self.joints
        self.joints = last + np.clip(wanted.clip(self._low, self._high) - last, -self._speed * dt, self._speed * dt)

    def beyond_range(self, measured: Array) -> str:
        """A joint so far out that the first command within its limits would be a jump."""
        for name, miss in zip(
            self._config.arm.joints, np.abs(measured - measured.clip(self._low, self._high)), strict=True
        ):
            if miss > 0.02:
                return f"{name} is outside its limits"
        return ""

    def grip(self, wanted: float, measured: float, dt: float) -> None:
        """Only opening is slowed, so that one stray step cannot drop the payload."""
        gripper = self._config.gripper
        travel = gripper.open - gripper.closed
        last = ((measured if self.gripper is None else self.gripper) - gripper.closed) / travel
        opening = min((wanted - gripper.closed) / travel, last + gripper.opening_speed * dt / abs(travel))
        self.gripper = gripper.closed + travel * min(max(opening, 0), 1)
