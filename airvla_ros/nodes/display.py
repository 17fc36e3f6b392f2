"""The predicted path and the experts' weights, for RViz or Foxglove. Built only while someone watches."""

import math

import numpy as np
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Path
from std_msgs.msg import Float64MultiArray

from airvla_ros.nodes.messages import floats, header
from airvla_ros.nodes.shell import NEWEST, Shell
from airvla_ros.spec import topics
from airvla_ros.spec.signals import ActionChunk, Odometry
from airvla_ros.transforms.frames import rotate_about_z


class Display:
    def __init__(self, node: Shell, frame: str) -> None:
        self._frame = frame
        self._path = node.create_publisher(Path, topics.PREDICTED_PATH, NEWEST)
        self._weights = node.create_publisher(Float64MultiArray, topics.EXPERT_WEIGHTS, NEWEST)

    def show(self, chunk: ActionChunk, odometry: Odometry | None) -> None:
        if self._weights.get_subscription_count():
            self._weights.publish(Float64MultiArray(data=floats(chunk.expert_weights[0])))
        if odometry and self._path.get_subscription_count():
            self._path.publish(self._predict(chunk, odometry))

    def _predict(self, chunk: ActionChunk, odometry: Odometry) -> Path:
        yaws = odometry.yaw + chunk.step * np.append(0, np.cumsum(chunk.uav[:, 3]))
        moves = chunk.step * rotate_about_z(chunk.uav[:, :3], yaws[:-1])
        positions = np.cumsum([odometry.position, *moves], axis=0)
        path = Path(header=header(chunk.stamp, self._frame))
        for index, (position, yaw) in enumerate(zip(positions.tolist(), yaws.tolist(), strict=True)):
            stamped = PoseStamped(header=header(chunk.stamp + index * chunk.step, self._frame))
            stamped.pose.position.x, stamped.pose.position.y, stamped.pose.position.z = position
            stamped.pose.orientation.w, stamped.pose.orientation.z = math.cos(yaw / 2), math.sin(yaw / 2)
            path.poses.append(stamped)
        return path
