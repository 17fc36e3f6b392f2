"""ros2_control's joint_trajectory_controller."""

from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from airvla_ros.nodes.messages import floats
from airvla_ros.nodes.shell import NEWEST, Shell
from airvla_ros.spec.robot import RobotConfig
from airvla_ros.spec.signals import Array


class Adapter:
    def __init__(self, node: Shell, config: RobotConfig) -> None:
        self._publisher = node.create_publisher(JointTrajectory, config.arm.topic, NEWEST)
        # One point, two ticks ahead, is all that the arm has left to run if the splitter dies.
        # The zero stamp means "now" on whatever clock the controller has.
        self._point = JointTrajectoryPoint()
        self._point.time_from_start.nanosec = round(2e9 / config.timing.command_rate)
        self._message = JointTrajectory(joint_names=list(config.arm.joints), points=[self._point])

    def send(self, joints: Array, time: float) -> None:
        self._point.positions = floats(joints)
        self._publisher.publish(self._message)
