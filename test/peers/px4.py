"""PX4's uXRCE-DDS client and its Offboard rules."""

import mujoco
import numpy as np
from px4_msgs.msg import (
    OffboardControlMode,
    TrajectorySetpoint,
    VehicleControlMode,
    VehicleLandDetected,
    VehicleOdometry,
    VehicleStatus,
)

from peers.aircraft import FLU_FROM_FRD, NED_FROM_ENU, Aircraft, qos

POSITION, OFFBOARD = 2, 14
_WRITER, _READER = qos(1, reliable=False, latched=True), qos(1, reliable=False)


class Px4(Aircraft):
    timeout = 1.0
    status_topic = "/fmu/out/vehicle_status_v1"

    def connect_flight(self):
        self.nav_state, self.heartbeats = POSITION, 0
        self.intention, self.landed = POSITION, False
        self.velocity_frame, self.odometry_fields = 1, {}
        self.odometry = self.create_publisher(VehicleOdometry, "/fmu/out/vehicle_odometry", _WRITER)
        self.status = self.create_publisher(VehicleStatus, self.status_topic, _WRITER)
        self.control_mode = self.create_publisher(VehicleControlMode, "/fmu/out/vehicle_control_mode", _WRITER)
        self._land = self.create_publisher(VehicleLandDetected, "/fmu/out/vehicle_land_detected", _WRITER)
        self.create_subscription(OffboardControlMode, "/fmu/in/offboard_control_mode", self._on_heartbeat, _READER)
        self.create_subscription(TrajectorySetpoint, "/fmu/in/trajectory_setpoint", self._on_setpoint, _READER)

    def hand_over(self):
        if self.signal_is_fresh:
            self.nav_state = self.intention = OFFBOARD
        return self.nav_state == OFFBOARD

    def take_over(self, failsafe=False):
        self.nav_state, self.intention = POSITION, self.intention if failsafe else POSITION
        self.stop(failsafe)

    def _on_heartbeat(self, message):
        self.heartbeats += 1
        if self.require(message.velocity and not message.position, "the heartbeat does not ask for velocity control"):
            self.heard_at = min(message.timestamp / 1e6 or np.inf, self.world.time)

    def _on_setpoint(self, message):
        self.setpoints.append(message)
        unused = [*message.position, *message.acceleration, message.yaw]
        self.require(np.isnan(unused).all(), "a finite position, acceleration or yaw is controlled too")
        self.require(np.isfinite([*message.velocity, message.yawspeed]).all(), "the velocity is not finite")
        if self.require(self.nav_state == OFFBOARD, "a setpoint outside Offboard collides with PX4's own"):
            self.target = np.append(NED_FROM_ENU @ message.velocity, -message.yawspeed)

    def control(self):
        # Only the heartbeat is watched: without new setpoints, the last one stands.
        if self.nav_state == OFFBOARD and not self.signal_is_fresh:
            self.take_over(failsafe=True)
        if self.intention == OFFBOARD and self.signal_is_fresh:  # the failsafe clears, whoever is at the sticks
            self.nav_state = OFFBOARD
        now, offboard = round(self.world.time * 1e6), self.nav_state == OFFBOARD
        self.send(self.odometry, self._odometry_at(now))
        control = VehicleControlMode(timestamp=now, flag_armed=self.armed, flag_control_offboard_enabled=offboard)
        self.send(self.control_mode, control, every=0.5, on_change=(self.armed, offboard))
        status = VehicleStatus(
            timestamp=now,
            takeoff_time=int(self.airborne),
            arming_state=1 + self.armed,
            nav_state=self.nav_state,
            nav_state_user_intention=self.intention,
        )
        self.send(
            self.status, status, every=0.5, on_change=(self.armed, self.nav_state, self.intention), at_most_every=0.2
        )
        landed = self.landed or not self.airborne
        self.send(self._land, VehicleLandDetected(timestamp=now, landed=landed), every=1, on_change=landed)

    def _odometry_at(self, now):
        world, attitude = self.world, np.zeros(4)
        mujoco.mju_mat2Quat(attitude, (NED_FROM_ENU @ world.rotation @ FLU_FROM_FRD).ravel())
        in_body = self.velocity_frame == 3
        velocity = (FLU_FROM_FRD @ world.rotation.T if in_body else NED_FROM_ENU) @ world.velocity
        fields = {
            "pose_frame": 1,
            "position": np.float32(NED_FROM_ENU @ world.position("base")),
            "q": np.float32(attitude),
            "velocity_frame": self.velocity_frame,
            "velocity": np.float32(velocity),
        }
        return VehicleOdometry(timestamp=now, timestamp_sample=now, **fields | self.odometry_fields)
