"""The ROS side of airvla_scene.py, by the conventions of Isaac Sim's bridge. It needs only what Isaac Sim bundles."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol

import numpy as np
import rclpy
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rclpy.executors import SingleThreadedExecutor
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Header

COMMAND_TIMEOUT = 0.5  # simulated seconds; flight.command_timeout in isaac.yaml
_QOS = 10  # reliable and volatile, as the bridge's own nodes are
_CALLBACKS_A_STEP = 30  # three full queues


class Scene(Protocol):
    period: float

    def timeline(self) -> Literal["playing", "paused", "stopped", "closed"]: ...

    def restart(self) -> None: ...

    def idle(self) -> None:
        """Keep the window alive."""

    def step(self, velocity: list[float], targets: dict[str, float]) -> None:
        """Forward, left, up and yaw rate; and joint positions by name."""

    def joints(self) -> Mapping[str, float]: ...

    def pose(self) -> list[float]:
        """x, y, z and yaw."""

    def views(self) -> Mapping[str, Any]:
        """RGB, uint8."""


class Bridge:
    def __init__(self, scene: Scene, namespace: str = "") -> None:
        self._scene, self._node = scene, rclpy.create_node("airvla_isaac", namespace=namespace)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self._node)
        self._publishers: dict[str, Any] = {}
        self._heard = False
        self._subscribe(Twist, "cmd_vel", self._on_velocity)
        self._subscribe(JointState, "joint_command", self._on_targets)
        self._subscribe(JointState, "gripper_command", self._on_targets)
        self._rewind()

    def run(self) -> None:
        """Never faster than real time, since the policy's delay is real."""
        while (timeline := self._scene.timeline()) != "closed":
            started = time.monotonic()
            self._listen()
            if timeline == "playing":
                self._step()
            else:
                if timeline == "stopped":
                    self._rewind()
                self._scene.idle()
            time.sleep(max(self._scene.period - (time.monotonic() - started), 0))
        self._node.destroy_node()

    def _rewind(self) -> None:
        self._time = 0.0
        self._velocity, self._commanded_at = [0.0] * 4, -math.inf
        self._targets: dict[str, float] = {}

    def _subscribe(self, kind: type, topic: str, take: Callable[[Any], None]) -> None:
        def receive(message: Any) -> None:
            self._heard = True
            take(message)

        self._node.create_subscription(kind, topic, receive, _QOS)

    def _listen(self) -> None:
        """Commands come faster than frames, so take all that wait."""
        for _ in range(_CALLBACKS_A_STEP):
            self._heard = False
            self._executor.spin_once(timeout_sec=0)
            if not self._heard:
                return

    def _on_velocity(self, message: Any) -> None:
        velocity = [message.linear.x, message.linear.y, message.linear.z, message.angular.z]
        if all(map(math.isfinite, velocity)):
            self._velocity, self._commanded_at = velocity, self._time

    def _on_targets(self, message: Any) -> None:
        # A stamp in the future is from before Stop.
        if message.header.stamp.sec + message.header.stamp.nanosec / 1e9 <= self._time + 1e-6:
            given = zip(message.name, message.position, strict=False)
            self._targets |= {name: position for name, position in given if math.isfinite(position)}

    def _step(self) -> None:
        scene = self._scene
        if not self._time:
            scene.restart()
            self._rewind()
        before = scene.pose()
        scene.step(self._velocity if self._time - self._commanded_at < COMMAND_TIMEOUT else [0.0] * 4, self._targets)
        self._time += scene.period
        seconds, nanoseconds = divmod(round(self._time * 1e9), 10**9)
        stamp, joints = Time(sec=seconds, nanosec=nanoseconds), scene.joints()
        self._publish("/clock", Clock(clock=stamp))
        positions = [float(position) for position in joints.values()]
        self._publish("joint_states", JointState(header=Header(stamp=stamp), name=list(joints), position=positions))
        self._publish("odom", _odometry(stamp, before, scene.pose(), scene.period))
        for name, pixels in scene.views().items():
            height, width, _ = pixels.shape
            image = Image(height=height, width=width, encoding="rgb8", step=3 * width)
            image.header.stamp, image.header.frame_id = stamp, name
            image.data.frombytes(np.ascontiguousarray(pixels).tobytes())  # assigning is slow on Humble
            self._publish(f"camera/{name}/image_raw", image)

    def _publish(self, topic: str, message: Any) -> None:
        if topic not in self._publishers:
            self._publishers[topic] = self._node.create_publisher(type(message), topic, _QOS)
        self._publishers[topic].publish(message)


def _odometry(stamp: Time, before: list[float], after: list[float], period: float) -> Odometry:
    message = Odometry(header=Header(stamp=stamp, frame_id="odom"), child_frame_id="base_link")
    pose, twist, yaw = message.pose.pose, message.twist.twist, after[3]
    pose.position.x, pose.position.y, pose.position.z = after[:3]
    pose.orientation.w, pose.orientation.z = math.cos(yaw / 2), math.sin(yaw / 2)
    east, north, up = ((end - start) / period for start, end in zip(before[:3], after[:3], strict=True))
    twist.linear.x = math.cos(yaw) * east + math.sin(yaw) * north
    twist.linear.y = math.cos(yaw) * north - math.sin(yaw) * east
    twist.linear.z, twist.angular.z = up, math.remainder(yaw - before[3], math.tau) / period
    return message
