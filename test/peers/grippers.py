"""Gripper controllers."""

from control_msgs.action import GripperCommand, ParallelGripperCommand
from rclpy.action import ActionServer, CancelResponse, GoalResponse
from sensor_msgs.msg import JointState

from peers.aircraft import Aircraft, qos


class JointStateGripper(Aircraft):
    def connect_gripper(self):
        self.create_subscription(JointState, "/gripper_command", self._on_gripper, qos(10, reliable=True))


class _LossyServer(ActionServer):
    losses = 0

    async def _execute_goal_request(self, request):
        if self.losses:
            self.losses -= 1
        else:
            await super()._execute_goal_request(request)


class _ActionGripper(Aircraft):
    """As ros2_control's: a goal replaces the last, and its position stands after it ends, even by a stall."""

    def connect_gripper(self):
        self.goals, self.rejections = [], 0
        self.server = _LossyServer(
            self,
            self.action,
            "/gripper_controller/gripper_cmd",
            self._execute,
            goal_callback=self._on_goal,
            cancel_callback=self._on_cancel,
        )

    def restart_gripper(self):
        """An activated controller holds the fingers where they are."""
        self.server.destroy()
        self.world.move_gripper(self.world.state[-1])
        self.connect_gripper()

    def _on_goal(self, goal):
        if self.rejections:
            self.rejections -= 1
            return GoalResponse.REJECT
        self.goals.append(self.read(goal.command))
        self.world.move_gripper(self.goals[-1][0])
        return GoalResponse.ACCEPT

    def _on_cancel(self, _):
        self.require(False, "a cancel holds the fingers where they are, which ends the squeeze")
        return CancelResponse.ACCEPT

    def _execute(self, goal):
        goal.abort()
        return self.action.Result(stalled=True)


class GripperController(_ActionGripper):
    action = GripperCommand

    def read(self, command):
        return command.position, command.max_effort


class ParallelGripperController(_ActionGripper):
    action = ParallelGripperCommand

    def read(self, command):
        self.require(len(command.position) == 1, "the controller takes exactly one position")
        return command.position[0], command.effort[0]
