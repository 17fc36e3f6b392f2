"""nav_msgs/Odometry: the pose is in the world frame, and the twist in the body frame."""

import math
from typing import Any

import numpy as np
from nav_msgs import msg as nav_msgs

from airvla_ros.nodes.adapters.base import OdometryCallback
from airvla_ros.nodes.messages import seconds, vector
from airvla_ros.nodes.shell import SENSOR, Shell
from airvla_ros.spec.signals import Odometry
from airvla_ros.transforms.frames import rotation_of, yaw_of


def odometry_from(message: Any) -> Odometry:
    pose = message.pose.pose
    quaternion = pose.orientation.w, pose.orientation.x, pose.orientation.y, pose.orientation.z
    if not abs(math.hypot(*quaternion) - 1) < 0.01:
        return Odometry(np.full(3, np.nan), math.nan)
    return Odometry(
        vector(pose.position), yaw_of(*quaternion), rotation_of(*quaternion) @ vector(message.twist.twist.linear)
    )


def subscribe_standard_odometry(node: Shell, topic: str, callback: OdometryCallback) -> None:
    node.create_subscription(
        nav_msgs.Odometry,
        topic,
        lambda message: callback(seconds(message.header.stamp), odometry_from(message)),
        SENSOR,
    )
