"""PX4 in Offboard mode or ArduCopter in Guided mode, through MAVROS."""

from typing import Any

import numpy as np
from mavros_msgs.msg import ExtendedState, PositionTarget, State

from airvla_ros.control.watch import Watch
from airvla_ros.nodes.adapters.base import FlightAdapter, ModeCallback
from airvla_ros.nodes.adapters.mode import TwoReports
from airvla_ros.nodes.messages import header, twist
from airvla_ros.nodes.shell import NEWEST, RELIABLE, Shell
from airvla_ros.spec.conventions import UAV_SIZE
from airvla_ros.spec.robot import Flight
from airvla_ros.spec.signals import Array
from airvla_ros.transforms.frames import rotate_about_z

_STATE_DEADLINE = 2.5  # it comes with each MAVLink heartbeat, at 1 Hz
_LOCAL_FRAME = 1  # named NED, but MAVROS takes ENU and converts
_VELOCITY_AND_YAW_RATE = 0b0101_1100_0111  # ignore position, acceleration and yaw
_NOT_IN_FLIGHT = {1: "is on the ground", 3: "is taking off", 4: "is landing"}


def _state_problem(state: Any) -> str:
    if not state.connected:
        return "MAVROS is not connected to the autopilot"
    if not state.armed:
        return "the autopilot is not armed"
    return "" if state.mode in ("OFFBOARD", "GUIDED") else f"the mode is {state.mode}, not OFFBOARD or GUIDED"


def _ground_problem(state: Any) -> str:
    phase = _NOT_IN_FLIGHT.get(state.landed_state)
    return f"the aircraft {phase}" if phase else ""


class Adapter(FlightAdapter):
    def __init__(self, node: Shell, config: Flight) -> None:
        super().__init__(node, config)
        self._state_name = f"{config.topic}/state"
        self.mode_watch = Watch(self._state_name, _STATE_DEADLINE)
        self._guided = False

    def subscribe_mode(self, callback: ModeCallback) -> None:
        reports = TwoReports(callback, _state_problem, _ground_problem)

        def on_state(state: Any) -> None:
            self._guided = state.mode == "GUIDED"
            reports.on_main(state)

        # Volatile, or the ten old states that MAVROS keeps would be replayed as news.
        self.listen(State, self._state_name, on_state, RELIABLE)
        self.listen(ExtendedState, f"{self.config.topic}/extended_state", reports.on_other, RELIABLE)

    def advertise(self) -> None:
        # The raw topic, since the frame of setpoint_velocity is a parameter of MAVROS that we cannot see.
        self._publisher = self.node.create_publisher(PositionTarget, f"{self.config.topic}/setpoint_raw/local", NEWEST)

    def send(self, uav: Array, yaw: float, time: float) -> None:
        world = twist(rotate_about_z(uav, yaw))
        self._publisher.publish(
            PositionTarget(
                header=header(time, self.config.odometry_frame),
                coordinate_frame=_LOCAL_FRAME,
                type_mask=_VELOCITY_AND_YAW_RATE,
                velocity=world.linear,
                yaw_rate=world.angular.z,
            )
        )

    def stand_by(self, time: float) -> None:
        """PX4 refuses Offboard unless setpoints flow. In Guided, one would cut short the pilot's take-off."""
        if not self._guided:
            self.send(np.zeros(UAV_SIZE), 0, time)
