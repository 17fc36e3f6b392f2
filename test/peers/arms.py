"""Arm controllers."""

import numpy as np
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray
from trajectory_msgs.msg import JointTrajectory

from peers.aircraft import Aircraft, qos

JOINTS = [f"panda_joint{number}" for number in range(1, 8)]
_RELIABLE = qos(10, reliable=True)


def _in_order(names, positions):
    return np.array([positions[names.index(name)] for name in JOINTS])


class TrajectoryController(Aircraft):
    """joint_trajectory_controller with Jazzy's defaults."""

    def connect_arm(self):
        topic = "/joint_trajectory_controller/joint_trajectory"
        self.create_subscription(JointTrajectory, topic, self._on_arm, _RELIABLE)

    def _on_arm(self, message):
        self.arm_commands.append(message)
        points, stamp = message.points, message.header.stamp
        start = (stamp.sec + stamp.nanosec / 1e9 or self.world.time) - self.world.time
        times = [start + point.time_from_start.sec + point.time_from_start.nanosec / 1e9 for point in points]
        if (
            self.require(sorted(message.joint_names) == JOINTS, "the joints are not the controller's")
            and self.require(points and times[-1] > 0, "the trajectory is empty or ends in the past")
            and self.require((np.diff(times) > 0).all(), "the times do not increase")
            and self.require(all(len(point.positions) == len(JOINTS) for point in points), "wrong length")
            and self.require(not any(points[-1].velocities), "the trajectory ends in motion")
        ):
            self.world.follow(times, [_in_order(message.joint_names, point.positions) for point in points])


class ForwardController(Aircraft):
    """forward_command_controller: no names and no interpolation."""

    def connect_arm(self):
        self.create_subscription(Float64MultiArray, "/forward_position_controller/commands", self._on_arm, _RELIABLE)

    def _on_arm(self, message):
        self.arm_commands.append(message)
        if self.require(len(message.data) == len(JOINTS) and np.isfinite(message.data).all(), "a bad array"):
            self.world.move_arm(np.array(message.data))


class JointStateArm(Aircraft):
    def connect_arm(self):
        self.create_subscription(JointState, "/joint_command", self._on_arm, _RELIABLE)

    def _on_arm(self, message):
        self.arm_commands.append(message)
        if self.require(sorted(message.name) == JOINTS and len(message.position) == len(JOINTS), "wrong joints"):
            self.world.move_arm(_in_order(message.name, message.position))
