"""What an adapter must offer. Each adapter's module names its class `Adapter`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

from geometry_msgs.msg import PoseStamped
from nav_msgs import msg as nav_msgs
from rclpy.qos import QoSProfile

from airvla_ros.control.flood import STATE_RATE_LIMIT
from airvla_ros.control.watch import Watch
from airvla_ros.data.odometry import StandardOdometry, odometry_topic
from airvla_ros.nodes.shell import SENSOR, Shell
from airvla_ros.spec.robot import Flight
from airvla_ros.spec.signals import Array, Odometry

OdometryCallback = Callable[[float, Odometry], None]
ModeCallback = Callable[[str], None]


class FlightAdapter(ABC):
    """Making one creates no endpoint. The camera node only subscribes to odometry."""

    mode_watch: Watch | None = None  # for an autopilot that reports its mode

    def __init__(self, node: Shell, config: Flight) -> None:
        self.node, self.config = node, config
        self.odometry_name = odometry_topic(config)

    def listen(
        self, kind: type, topic: str, take: Callable[[Any], None], qos: QoSProfile = SENSOR, raw: bool = False
    ) -> None:
        self.node.intake.subscribe(kind, topic, take, qos, STATE_RATE_LIMIT, raw)

    def subscribe_odometry(self, callback: OdometryCallback) -> None:
        """Call back with the stamp and the odometry, z up. What is invalid is passed as NaN.

        By default from nav_msgs/Odometry, whose pose is in the world frame and twist in the body frame.
        """
        reader = StandardOdometry(self.config)
        if self.config.odometry_type == "pose":
            self.listen(PoseStamped, self.odometry_name, lambda message: callback(*reader.from_pose(message)))
        elif self.odometry_name:
            self.listen(nav_msgs.Odometry, self.odometry_name, lambda message: callback(*reader.from_odometry(message)))

    def subscribe_mode(self, callback: ModeCallback) -> None:  # noqa: B027
        """Call back on each report with why the autopilot would not take commands, or with ""."""

    @abstractmethod
    def advertise(self) -> None:
        """Create the publishers."""

    @abstractmethod
    def send(self, uav: Array, yaw: float, time: float) -> None:
        """`uav` is a heading-frame velocity and a yaw rate."""

    def stand_by(self, time: float) -> None:  # noqa: B027
        """Send what the autopilot must hear before it lets the pilot hand over."""

    def hears_mode(self) -> bool:
        """If not, a hand-over would go unnoticed and leave the aircraft with nobody flying it."""
        return self.mode_watch is None or not self.mode_watch.problem(self.node.now())


class ArmAdapter(Protocol):
    """Made from the node and the RobotConfig."""

    def send(self, joints: Array, time: float) -> None:
        """`joints` are in the order of the config's arm.joints."""


class GripperAdapter(Protocol):
    """Made from the node and the config's gripper."""

    def send(self, position: float, time: float) -> None:
        """Called at every tick, mostly with the same position."""
