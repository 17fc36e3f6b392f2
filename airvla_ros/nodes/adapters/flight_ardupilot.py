"""ArduCopter over its own DDS client, in Guided mode."""

import math
from collections import deque
from typing import Any

import numpy as np
from ardupilot_msgs.msg import Status
from geometry_msgs.msg import PoseStamped, TwistStamped
from rclpy.qos import DurabilityPolicy, QoSProfile

from airvla_ros.control.watch import Watch
from airvla_ros.data.messages import odometry_of, quaternion, seconds, vector
from airvla_ros.nodes.adapters.base import FlightAdapter, ModeCallback, OdometryCallback
from airvla_ros.nodes.messages import header, twist
from airvla_ros.nodes.shell import NEWEST, Shell
from airvla_ros.spec.robot import Flight
from airvla_ros.spec.signals import Array
from airvla_ros.transforms.frames import rotate_about_z

_LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_STATUS_DEADLINE = 1.0
_POSES_TO_ALIGN = 60  # two seconds of them
_COPTER, _GUIDED = 2, 4
_FAILSAFES = {21: "radio", 22: "battery", 23: "ground station", 24: "EKF"}


def _status_problem(status: Any) -> str:
    if status.vehicle_type != _COPTER:  # the others number their modes differently
        return f"the vehicle is not an ArduCopter (vehicle_type {status.vehicle_type})"
    if status.failsafe:
        return f"ArduPilot's {_FAILSAFES.get(status.failsafe[0], status.failsafe[0])} failsafe is active"
    if not status.armed:
        return "ArduPilot is not armed"
    if not status.flying:
        return "ArduPilot has not taken off"
    if not status.external_control:
        return "ArduPilot has external control switched off"
    return "" if status.mode == _GUIDED else f"ArduPilot is not in Guided mode (mode {status.mode})"


class Adapter(FlightAdapter):
    def __init__(self, node: Shell, config: Flight) -> None:
        super().__init__(node, config)
        self.odometry_name = f"{config.topic}/pose/filtered"
        self._status_name = f"{config.topic}/status"
        self.mode_watch = Watch(self._status_name, _STATUS_DEADLINE)
        self._velocity, self._velocity_stamp = np.zeros(3), -math.inf
        self._offsets: deque[float] = deque(maxlen=_POSES_TO_ALIGN)
        self._problem: str | None = None

    def subscribe_odometry(self, callback: OdometryCallback) -> None:
        def on_twist(message: Any) -> None:
            # Labelled base_link, but east, north, up.
            self._velocity, self._velocity_stamp = vector(message.twist.linear), seconds(message.header.stamp)

        def on_pose(message: Any) -> None:
            stamp, pose = seconds(message.header.stamp), message.pose
            paired = abs(stamp - self._velocity_stamp) <= self.config.odometry_deadline
            velocity = self._velocity if paired else np.full(3, np.nan)
            odometry = odometry_of(vector(pose.position), quaternion(pose.orientation), velocity, in_body=False)
            callback(self._on_our_clock(stamp), odometry)

        self.listen(TwistStamped, f"{self.config.topic}/twist/filtered", on_twist)
        self.listen(PoseStamped, self.odometry_name, on_pose)

    def _on_our_clock(self, stamp: float) -> float:
        """ArduPilot stamps with GPS time or the time since boot. Its quickest recent message gives the offset."""
        self._offsets.append(self.node.now().ros - stamp)
        return stamp + min(self._offsets)

    def subscribe_mode(self, callback: ModeCallback) -> None:
        def on_status(status: Any) -> None:
            self._problem = _status_problem(status)
            callback(self._problem)

        def repeat(_: bytes) -> None:
            if self._problem is not None:
                callback(self._problem)

        self.listen(Status, self._status_name, on_status, _LATCHED)
        # Older firmware sends its status only when it changes. The last one stands for as long as poses come.
        self.listen(PoseStamped, self.odometry_name, repeat, raw=True)

    def advertise(self) -> None:
        self._publisher = self.node.create_publisher(TwistStamped, f"{self.config.topic}/cmd_vel", NEWEST)

    def send(self, uav: Array, yaw: float, time: float) -> None:
        # Never base_link, where ArduPilot flies +y to the right and tilts the velocity with the airframe.
        self._publisher.publish(TwistStamped(header=header(time, "map"), twist=twist(rotate_about_z(uav, yaw))))
