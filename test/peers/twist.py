"""Velocity controllers that have no modes. They read reliably, as Isaac Sim does."""

import numpy as np
from geometry_msgs.msg import Twist, TwistStamped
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


class WorldTwistStamped(BodyTwist):
    kind = TwistStamped

    def read(self, message):
        self.require(message.header.frame_id == "odom", "the frame_id is not the odometry's")
        return np.append(xyz(message.twist.linear), message.twist.angular.z)
