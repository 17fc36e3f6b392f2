"""What the stand-ins share. Their frames are worked out here, with nothing from `airvla_ros.transforms`."""

import numpy as np
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from airvla_ros.nodes.simulator import SimulatorNode

NED_FROM_ENU = np.array([[0, 1, 0], [1, 0, 0], [0, 0, -1]])  # and the reverse
FLU_FROM_FRD = np.diag([1, -1, -1])  # and the reverse


def qos(depth, reliable, latched=False):
    return QoSProfile(
        depth=depth,
        reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
    )


def xyz(vector):
    return np.array([vector.x, vector.y, vector.z])


class Aircraft(SimulatorNode):
    """Mix in an autopilot, an arm and a gripper. An autopilot sets `target` and has a `control` step."""

    timeout: float

    def __init__(self):
        self.violations = []  # what the real peer would have dropped, or suffered from
        self.setpoints, self.arm_commands = [], []
        self.target = np.zeros(4)  # east, north, up and yaw rate
        self.bias = np.zeros(3)  # by which the aircraft misses its target
        self.armed = self.airborne = True
        self.failsafe = False
        self.muted = set()  # publishers that send nothing
        self.heard_at = -np.inf
        self._sent = {}
        super().__init__()

    def require(self, condition, rule):
        if not condition:
            self.violations.append(rule)
        return condition

    @property
    def signal_is_fresh(self):
        return self.world.time - self.heard_at < self.timeout

    @property
    def enu_from_heading(self):
        nose = self.world.rotation[:, 0] * (1, 1, 0)
        nose /= np.linalg.norm(nose)
        return np.column_stack([nose, np.cross((0, 0, 1), nose), (0, 0, 1)])

    def send(self, publisher, message, every=0.0, on_change=None, at_most_every=0.0):
        """At a rate, and sooner when `on_change` differs from what was last sent."""
        sent_at, value = self._sent.get(publisher, (-np.inf, None))
        due = self.world.time - sent_at + 1e-6 >= (every if on_change == value else at_most_every)
        if due and publisher not in self.muted:
            self._sent[publisher] = self.world.time, on_change
            publisher.publish(message)

    def publish_flight_state(self):
        self.control()
        self.world.fly(np.append((self.target[:3] + self.bias) @ self.enu_from_heading, self.target[3]))

    def stop(self, failsafe=False):
        self.failsafe |= failsafe
        self.target = np.zeros(4)
