"""From a position at every tick to few goals.

A goal is only ever replaced, never cancelled: on a cancel the controller holds the fingers where they are, which
ends the squeeze. Results are not read, since a good grasp is a stall, which by default aborts the goal.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

from rclpy.action import ActionClient

from airvla_ros.nodes.shell import Shell
from airvla_ros.spec.robot import Gripper

_DEADBAND = 0.02  # of the travel
# Seconds from one goal to the next.
_TO_MOVE = 0.1
_TO_RETRY = 0.5
_TO_REPEAT = 2.0  # a restarted controller has forgotten its goal, and does not say so


class GripperAction(ABC):
    action: Any

    def __init__(self, node: Shell, config: Gripper) -> None:
        self._node, self.config = node, config
        self._client = ActionClient(node, self.action, config.topic)
        self._position, self._sent_at = math.inf, -math.inf
        self._answer: Any = None

    @abstractmethod
    def goal(self, position: float) -> Any: ...

    def send(self, position: float, time: float) -> None:
        now = self._node.now().steady
        answered = self._answer is not None and self._answer.done()
        accepted = answered and self._answer.result().accepted
        moved = abs(position - self._position) > _DEADBAND * abs(self.config.open - self.config.closed)
        if now - self._sent_at < ((_TO_MOVE if moved else _TO_REPEAT) if accepted else _TO_RETRY):
            return
        if not self._client.server_is_ready():
            self._node.warn(self.config.topic, "no controller serves the action")
            return
        if self._answer is not None and not accepted:
            self._node.warn(self.config.topic, f"the controller {'rejected' if answered else 'did not answer'} a goal")
            self._answer.cancel()  # not the goal, only our wait for an answer, which the client would keep for ever
        self._answer = self._client.send_goal_async(self.goal(float(position)))
        self._position, self._sent_at = position, now
