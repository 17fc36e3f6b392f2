"""MAVROS, in front of PX4 or of ArduCopter."""

import numpy as np
from mavros_msgs.msg import ExtendedState, PositionTarget, State
from nav_msgs.msg import Odometry

from peers.aircraft import Aircraft, qos, xyz

_LATCHED, _SENSOR = qos(10, reliable=True, latched=True), qos(5, reliable=False)
_IGNORE_POSITION, _IGNORE_ACCELERATION, _IGNORE_YAW = 1 + 2 + 4, 64 + 128 + 256, 1024


class Mavros(Aircraft):
    pilot_mode: str
    our_mode: str

    def connect_flight(self):
        self.mode, self.connected = self.pilot_mode, True
        self.in_failsafe = False
        self.odometry = self.create_publisher(Odometry, "/mavros/local_position/odom", _SENSOR)
        self.status = self.create_publisher(State, "/mavros/state", _LATCHED)
        self._extended = self.create_publisher(ExtendedState, "/mavros/extended_state", _LATCHED)
        self.create_subscription(PositionTarget, "/mavros/setpoint_raw/local", self._on_setpoint, _SENSOR)

    def take_over(self, failsafe=False):
        self.mode, self.in_failsafe = self.pilot_mode, failsafe
        self.stop(failsafe)

    def _on_setpoint(self, message):
        self.setpoints.append(message)
        self.heard_at = self.world.time
        self.require(message.type_mask == _IGNORE_POSITION + _IGNORE_ACCELERATION + _IGNORE_YAW, "wrong type_mask")
        frames = {1: np.eye(3), 8: self.enu_from_heading}
        if self.require(message.coordinate_frame in frames, "an unsupported frame") and self.mode == self.our_mode:
            self.target = np.append(frames[message.coordinate_frame] @ xyz(message.velocity), message.yaw_rate)

    def control(self):
        if self.mode == self.our_mode and not self.signal_is_fresh:
            self.on_timeout()
        if self.in_failsafe and self.signal_is_fresh:  # PX4's failsafe clears, whoever is at the sticks
            self.mode, self.in_failsafe = self.our_mode, False
        odometry = self.odometry_message()
        odometry.header.frame_id = "map"
        self.send(self.odometry, odometry, every=0.04)
        self.send(self._extended, ExtendedState(landed_state=1 + self.airborne), every=0.2)
        # A change waits for the next MAVLink heartbeat.
        state = State(connected=self.connected, armed=self.armed, mode=self.mode, system_status=4 + self.in_failsafe)
        self.send(self.status, state, every=1)


class MavrosPx4(Mavros):
    timeout, pilot_mode, our_mode = 1.0, "POSCTL", "OFFBOARD"

    def hand_over(self):
        if self.signal_is_fresh:
            self.mode = self.our_mode
        return self.mode == self.our_mode

    def on_timeout(self):
        self.take_over(failsafe=True)


class MavrosArduCopter(Mavros):
    timeout, pilot_mode, our_mode = 3.0, "LOITER", "GUIDED"

    def hand_over(self):
        self.mode = self.our_mode
        return True

    def on_timeout(self):
        self.stop(failsafe=self.target.any())
