"""ArduCopter over its own DDS client, in Guided mode."""

from typing import Any

from ardupilot_msgs.msg import Status
from geometry_msgs.msg import PoseStamped, TwistStamped
from rclpy.qos import DurabilityPolicy, QoSProfile

from airvla_ros.control.hand_over import Mode
from airvla_ros.control.watch import Watch
from airvla_ros.data.odometry import ArduPilotOdometry
from airvla_ros.nodes.adapters.base import FlightAdapter, ModeCallback, OdometryCallback, ardupilot_settings
from airvla_ros.nodes.messages import header, twist
from airvla_ros.nodes.shell import NEWEST, Shell
from airvla_ros.spec.robot import Flight
from airvla_ros.spec.signals import Array
from airvla_ros.transforms.frames import rotate_about_z

_LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_STATUS_DEADLINE = 1.0
_COPTER, _GUIDED = 2, 4
_FAILSAFES = {21: "radio", 22: "battery", 23: "ground station", 24: "EKF"}


def _status_problem(status: Any) -> str:
    if status.vehicle_type != _COPTER:  # the others number their modes differently
        return f"the vehicle is not an ArduCopter (vehicle_type {status.vehicle_type})"
    if status.failsafe:
        return f"ArduPilot's {_FAILSAFES.get(status.failsafe[0], status.failsafe[0])} failsafe is active"
    if not status.armed:
        return "ArduPilot is not armed"
    if not status.flying:
        return "ArduPilot has not taken off"
    if not status.external_control:
        return "ArduPilot has external control switched off"
    return "" if status.mode == _GUIDED else f"ArduPilot is not in Guided mode (mode {status.mode})"


class Adapter(FlightAdapter):
    def __init__(self, node: Shell, config: Flight) -> None:
        super().__init__(node, config)
        self._status_name = f"{config.topic}/status"
        self.mode_watch = Watch(self._status_name, _STATUS_DEADLINE)
        self.command_topic = f"{config.topic}/cmd_vel"
        self._mode: Mode | None = None

    def subscribe_odometry(self, callback: OdometryCallback) -> None:
        reader, now = ArduPilotOdometry(self.config), self.node.now
        self.listen(TwistStamped, reader.twist_topic, reader.add_twist)
        self.listen(PoseStamped, self.odometry_name, lambda pose: callback(*reader.from_pose(pose, now().ros)))

    def subscribe_mode(self, callback: ModeCallback) -> None:
        def on_status(status: Any) -> None:
            pilots = status.mode != _GUIDED and not status.failsafe
            self._mode = Mode(_status_problem(status), pilots, on_ground=not status.flying)
            callback(self._mode)

        def repeat(_: bytes) -> None:
            if self._mode is not None:
                callback(self._mode)

        self.listen(Status, self._status_name, on_status, _LATCHED)
        # Older firmware sends its status only when it changes. The last one stands for as long as poses come.
        self.listen(PoseStamped, self.odometry_name, repeat, raw=True)

    def settings_to_confirm(self) -> list[str]:
        return ardupilot_settings(self.config)

    def advertise(self) -> None:
        self._publisher = self.node.create_publisher(TwistStamped, self.command_topic, NEWEST)

    def send(self, uav: Array, yaw: float, time: float) -> None:
        # Never base_link, where ArduPilot flies +y to the right and tilts the velocity with the airframe.
        self._publisher.publish(TwistStamped(header=header(time, "map"), twist=twist(rotate_about_z(uav, yaw))))
