"""ros2_control's GripperActionController, on Humble and Jazzy."""

from typing import Any

from control_msgs.action import GripperCommand

from airvla_ros.nodes.adapters.gripper_action import GripperAction


class Adapter(GripperAction):
    action = GripperCommand

    def goal(self, position: float) -> Any:
        goal = GripperCommand.Goal()
        goal.command.position, goal.command.max_effort = position, float(self.config.effort)
        return goal
