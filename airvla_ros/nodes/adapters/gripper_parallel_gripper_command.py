"""ros2_control's parallel_gripper_action_controller, on Jazzy and later."""

from typing import Any

from control_msgs.action import ParallelGripperCommand
from sensor_msgs.msg import JointState

from airvla_ros.nodes.adapters.gripper_action import GripperAction


class Adapter(GripperAction):
    action = ParallelGripperCommand

    def goal(self, position: float) -> Any:
        command = JointState(name=[self.config.joint], position=[position], effort=[float(self.config.effort)])
        return ParallelGripperCommand.Goal(command=command)
