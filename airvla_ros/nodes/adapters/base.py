"""What an adapter must offer. Each adapter's module names its class `Adapter`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

from geometry_msgs.msg import PoseStamped
from nav_msgs import msg as nav_msgs
from rclpy.qos import QoSProfile

from airvla_ros.control.flood import STATE_RATE_LIMIT
from airvla_ros.control.hand_over import Mode
from airvla_ros.control.watch import Watch
from airvla_ros.data.odometry import StandardOdometry, odometry_topic
from airvla_ros.nodes.shell import SENSOR, Shell
from airvla_ros.spec.robot import Flight
from airvla_ros.spec.signals import Array, Odometry

OdometryCallback = Callable[[float, Odometry], None]
ModeCallback = Callable[[Mode], None]


def px4_settings(config: Flight) -> list[str]:
    return [
        "PX4's COM_RC_OVERRIDE is 3, or the sticks do not take over in Offboard",
        f"PX4's COM_OF_LOSS_T is {config.command_timeout:g}, and COM_OBL_RC_ACT is a mode that is safe here",
    ]


def ardupilot_settings(config: Flight) -> list[str]:
    return [
        "the pilot has a switch out of Guided, in which ArduCopter's sticks do not take over",
        f"ArduCopter's GUID_TIMEOUT is {config.command_timeout:g}",
    ]


class FlightAdapter(ABC):
    """Making one creates no endpoint. The camera node only subscribes to odometry."""

    command_topic: str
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
        """Call back on each report."""

    def settings_to_confirm(self) -> list[str]:
        """Those that safety rests on, and that cannot be read from here."""
        return [f"the flight controller stops within {self.config.command_timeout:g} s of its last command"]

    @abstractmethod
    def advertise(self) -> None:
        """Create the publishers."""

    @abstractmethod
    def send(self, uav: Array, yaw: float, time: float) -> None:
        """`uav` is a heading-frame velocity and a yaw rate."""

    def stand_by(self, time: float) -> None:  # noqa: B027
        """Send what the autopilot must hear before it lets the pilot hand over."""


class ArmAdapter(Protocol):
    """Made from the node and the RobotConfig."""

    def send(self, joints: Array, time: float) -> None:
        """`joints` are in the order of the config's arm.joints."""


class GripperAdapter(Protocol):
    """Made from the node and the config's gripper."""

    def send(self, position: float, time: float) -> None:
        """Called at every tick, mostly with the same position."""
