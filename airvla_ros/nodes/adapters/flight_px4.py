"""PX4 over uXRCE-DDS, in Offboard mode. Its world is north, east, down; ours is east, north, up."""

import math
from typing import Any

from px4_msgs.msg import OffboardControlMode, TrajectorySetpoint, VehicleControlMode, VehicleOdometry, VehicleStatus

from airvla_ros.control.watch import Watch
from airvla_ros.data.odometry import from_px4, swapped
from airvla_ros.nodes.adapters.base import FlightAdapter, ModeCallback, OdometryCallback
from airvla_ros.nodes.adapters.mode import TwoReports
from airvla_ros.nodes.shell import NEWEST, Shell
from airvla_ros.spec.robot import Flight
from airvla_ros.spec.signals import Array
from airvla_ros.transforms.frames import rotate_about_z

_STATUS_DEADLINE = 1.6  # three periods at 2 Hz
_ARMED, _OFFBOARD = 2, 14


def _status_problem(status: Any) -> str:
    if status.arming_state != _ARMED:
        return "PX4 is not armed"
    if not status.takeoff_time:  # on the ground, a climb in Offboard would be a take-off
        return "PX4 has not taken off"
    return "" if status.nav_state == _OFFBOARD else f"PX4 is not in Offboard mode (nav_state {status.nav_state})"


def _control_problem(control: Any) -> str:
    return "" if control.flag_control_offboard_enabled else "PX4 is not in Offboard mode"


class Adapter(FlightAdapter):
    def __init__(self, node: Shell, config: Flight) -> None:
        super().__init__(node, config)
        self.odometry_name = self._topic("out/vehicle_odometry", VehicleOdometry)
        self._status_name = self._topic("out/vehicle_status", VehicleStatus)
        self.mode_watch = Watch(self._status_name, _STATUS_DEADLINE)

    def _topic(self, name: str, kind: type) -> str:
        version = getattr(kind, "MESSAGE_VERSION", 0)
        return f"{self.config.topic}/{name}" + (f"_v{version}" if version else "")

    def subscribe_odometry(self, callback: OdometryCallback) -> None:
        self.listen(VehicleOdometry, self.odometry_name, lambda message: callback(*from_px4(message)))

    def subscribe_mode(self, callback: ModeCallback) -> None:
        # The status is capped at 5 Hz and the control mode at 50 Hz, so the latter tells of a takeover first.
        reports = TwoReports(callback, _status_problem, _control_problem)
        control_name = self._topic("out/vehicle_control_mode", VehicleControlMode)
        self.listen(VehicleStatus, self._status_name, reports.on_main)
        self.listen(VehicleControlMode, control_name, reports.on_other)

    def advertise(self) -> None:
        self._heartbeats, self._setpoints = (
            self.node.create_publisher(kind, self._topic(name, kind), NEWEST)
            for name, kind in (
                ("in/offboard_control_mode", OffboardControlMode),
                ("in/trajectory_setpoint", TrajectorySetpoint),
            )
        )
        # PX4 replaces a zero timestamp by the time of arrival, so no error of our clock can trip its failsafe.
        self._heartbeat = OffboardControlMode(velocity=True)
        self._setpoint = TrajectorySetpoint(yaw=math.nan)
        for unused in (self._setpoint.position, self._setpoint.acceleration, self._setpoint.jerk):
            unused[:] = math.nan  # a zero position would command the origin

    def send(self, uav: Array, yaw: float, time: float) -> None:
        self._setpoint.velocity[:] = swapped(rotate_about_z(uav, yaw))
        self._setpoint.yawspeed = -float(uav[3])
        self._setpoints.publish(self._setpoint)
        # PX4 watches only the heartbeat. Sent from a timer, it would keep a stale setpoint flying.
        self._heartbeats.publish(self._heartbeat)

    def stand_by(self, time: float) -> None:
        """No setpoint: outside Offboard it would collide with PX4's own."""
        self._heartbeats.publish(self._heartbeat)
