"""ros2_control's forward_command_controller on the position interface."""

from std_msgs.msg import Float64MultiArray

from airvla_ros.nodes.messages import floats
from airvla_ros.nodes.shell import NEWEST, Shell
from airvla_ros.spec.robot import RobotConfig
from airvla_ros.spec.signals import Array


class Adapter:
    def __init__(self, node: Shell, config: RobotConfig) -> None:
        self._publisher = node.create_publisher(Float64MultiArray, config.arm.topic, NEWEST)

    def send(self, joints: Array, time: float) -> None:
        self._publisher.publish(Float64MultiArray(data=floats(joints)))
