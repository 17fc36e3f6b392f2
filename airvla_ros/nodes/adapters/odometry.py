"""nav_msgs/Odometry: the pose is in the world frame, and the twist in the body frame."""

from nav_msgs.msg import Odometry

from airvla_ros.data.messages import odometry_from, seconds
from airvla_ros.nodes.adapters.base import OdometryCallback
from airvla_ros.nodes.shell import SENSOR, Shell


def subscribe_standard_odometry(node: Shell, topic: str, callback: OdometryCallback) -> None:
    node.create_subscription(
        Odometry, topic, lambda message: callback(seconds(message.header.stamp), odometry_from(message)), SENSOR
    )
