"""ArduCopter's DDS client, with its faults."""

import numpy as np
from ardupilot_msgs.msg import Status
from geometry_msgs.msg import PoseStamped, TwistStamped

from airvla_ros.nodes.messages import header
from peers.aircraft import Aircraft, qos, xyz

GUIDED, LOITER = 4, 5
_BEST_EFFORT = qos(5, reliable=False)


class ArduCopter(Aircraft):
    timeout = 3.0

    def connect_flight(self):
        self.mode, self.status_fields = LOITER, {}
        self.clock_offset = 431.7  # without GPS it stamps with the time since boot
        self.odometry = self.create_publisher(PoseStamped, "/ap/pose/filtered", _BEST_EFFORT)
        self.twist = self.create_publisher(TwistStamped, "/ap/twist/filtered", _BEST_EFFORT)
        self.status = self.create_publisher(Status, "/ap/status", qos(1, reliable=True, latched=True))
        self.create_subscription(TwistStamped, "/ap/cmd_vel", self._on_setpoint, _BEST_EFFORT)

    def hand_over(self):
        self.mode = GUIDED
        return True

    def take_over(self):
        self.mode = LOITER
        self.stop()

    def _on_setpoint(self, message):
        self.setpoints.append(message)
        frames = {"map": np.eye(3), "base_link": self.world.rotation * (1, -1, 1)}
        known = self.require(message.header.frame_id in frames, "the frame_id is neither map nor base_link")
        if known and self.armed and self.mode == GUIDED:
            self.heard_at = self.world.time
            velocity = frames[message.header.frame_id] @ xyz(message.twist.linear)
            self.target = np.append(velocity, message.twist.angular.z)

    def control(self):
        if not self.signal_is_fresh:
            self.stop(failsafe=self.target.any())
        # Both are labelled base_link, and both are east, north, up.
        stamped = header(self.world.time + self.clock_offset, "base_link")
        twist = TwistStamped(header=stamped)
        twist.twist.linear.x, twist.twist.linear.y, twist.twist.linear.z = self.world.velocity.tolist()
        self.send(self.odometry, PoseStamped(header=stamped, pose=self.odometry_message().pose.pose), every=0.04)
        self.send(self.twist, twist, every=0.04)
        fields = {"vehicle_type": 2, "external_control": True, **self.status_fields}
        fields |= {"armed": self.armed, "flying": self.airborne, "mode": self.mode}
        # Only on a change, as in the firmware that introduced it.
        self.send(self.status, Status(header=stamped, **fields), every=1e9, on_change=fields)
