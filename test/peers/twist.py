"""Velocity controllers that have no modes. They read reliably, as Isaac Sim does."""

import numpy as np
from geometry_msgs.msg import PoseStamped, Twist, TwistStamped
from nav_msgs.msg import Odometry

from peers.aircraft import Aircraft, qos, xyz


class BodyTwist(Aircraft):
    timeout, kind = 0.5, Twist

    def connect_flight(self):
        self.odometry = self.create_publisher(Odometry, "/odom", qos(10, reliable=True))
        self.create_subscription(self.kind, "/cmd_vel", self._on_setpoint, qos(10, reliable=True))

    def hand_over(self):
        return True

    def read(self, message):
        return np.append(self.enu_from_heading @ xyz(message.linear), message.angular.z)

    def _on_setpoint(self, message):
        self.setpoints.append(message)
        self.target, self.heard_at = self.read(message), self.world.time

    def control(self):
        if not self.signal_is_fresh:
            self.stop(failsafe=self.target.any())
        self.send(self.odometry, self.odometry_message())


class MocapTwist(BodyTwist):
    """Its pose also comes from a mocap system whose z is down."""

    def connect_flight(self):
        super().connect_flight()
        self.poses = self.create_publisher(PoseStamped, "/mocap", qos(10, reliable=True))

    def control(self):
        super().control()
        odometry = self.odometry_message()
        message = PoseStamped(header=odometry.header, pose=odometry.pose.pose)
        message.header.frame_id, place, turn = "mocap_ned", message.pose.position, message.pose.orientation
        place.x, place.y, place.z = place.y, place.x, -place.z
        half = np.pi / 4 - np.arctan2(turn.z, turn.w)
        turn.w, turn.x, turn.y, turn.z = np.cos(half), 0.0, 0.0, np.sin(half)
        self.send(self.poses, message)


class WorldTwistStamped(BodyTwist):
    kind = TwistStamped

    def read(self, message):
        self.require(message.header.frame_id == "odom", "the frame_id is not the odometry's")
        return np.append(xyz(message.twist.linear), message.twist.angular.z)
