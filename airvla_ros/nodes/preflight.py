"""`airvla check`: listen to the aircraft as the nodes would, command nothing, and say why it would not fly."""

import os
import time
from statistics import median
from typing import Any

import numpy as np
import rclpy
from rcl_interfaces.srv import GetParameters
from rclpy.action import ActionClient

from airvla_ros.control.cross_checks import OdometryCheck
from airvla_ros.control.hand_over import Mode
from airvla_ros.control.limits import Limiter, outside, stopping_distance, underground
from airvla_ros.control.pictures import PictureCheck
from airvla_ros.control.timeline import LONGEST_GUIDED
from airvla_ros.control.watch import Watch, problems_of
from airvla_ros.engines.remote_or_local import AnyPolicy, load_policy
from airvla_ros.nodes.adapters import Controllers, flight_adapter
from airvla_ros.nodes.diagnostics import connection_problems
from airvla_ros.nodes.graph import network_environment, ros_arguments
from airvla_ros.nodes.rivals import rival
from airvla_ros.nodes.sensors import Sensors
from airvla_ros.nodes.shell import Executor, Shell
from airvla_ros.spec import topics
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.interface import Interface
from airvla_ros.spec.robot import RobotConfig
from airvla_ros.spec.signals import Observation, Odometry

_PROBE_INSTRUCTION = "pick it up"
_DISCOVERY_TIME = 5.0  # a peer without our DDS profile announces itself every 3 s
_DEADLINE_MARGIN = 1.5  # periods that a deadline must span, so that jitter alone does not stop a flight


class _Listener(Shell):
    def __init__(self, config: RobotConfig, policy: AnyPolicy) -> None:
        super().__init__("check")
        self.config, self.policy = config, policy
        self.problems: list[str] = []
        self.notes: list[str] = []
        spec = Interface.of(policy.spec)
        # Blank until the sensors give one, so that the model can be timed before they are connected.
        views = {name: np.zeros((spec.image_size, spec.image_size, 3), np.uint8) for name in spec.cameras}
        self._observation = Observation(
            0, views, np.zeros(spec.state_size), _PROBE_INSTRUCTION, Odometry(np.zeros(3), 0)
        )
        self._mode, self._pictures = Mode(), PictureCheck(config)
        self._flight = flight_adapter(self, config.flight)
        self._matcher = Sensors(self, config, spec, self._flight, self._keep).matcher
        self._matcher.instruction = _PROBE_INSTRUCTION
        self._flight.subscribe_mode(self._on_mode)
        own = list(self.publishers)
        Controllers(self, config, self._flight)  # never sent to; they show who would listen
        self._commands = [publisher for publisher in self.publishers if publisher not in own]
        self._joint_order: Any = None
        if config.arm.adapter == "forward_position":
            service = "".join(config.arm.topic.rpartition("/")[:2]) + "get_parameters"
            self._controller = self.create_client(GetParameters, service)
            self.every(0.25, self._ask_joint_order)

    def _ask_joint_order(self) -> None:
        if self._controller.service_is_ready() and not (self._joint_order and self._joint_order.done()):
            self._joint_order = self._controller.call_async(GetParameters.Request(names=["joints"]))

    def _keep(self, observation: Observation) -> None:
        self._observation = observation
        self._pictures.add(observation)

    def _on_mode(self, mode: Mode) -> None:
        assert self._flight.mode_watch
        self._flight.mode_watch.beat(self.now())
        self._mode = mode

    @property
    def watches(self) -> list[Watch]:
        return [*self._matcher.watches, *filter(None, [self._flight.mode_watch])]

    def check_inputs(self) -> dict[str, float]:
        now = self.now()
        if now.ros == 0:
            self.problems.append("use_sim_time is on, but nothing publishes /clock")
        if self.count_publishers("/clock") and not self.get_parameter("use_sim_time").value:
            self.notes.append("something publishes /clock; to follow a simulator's time, add --use-sim-time")
        if not any(watch.count for watch in self.watches):
            self.notes.append(
                f"no input was usable; this is DDS domain {self.context.get_domain_id()} (ROS_DOMAIN_ID)"
                f" and namespace {self.get_namespace()}"
            )
        sources = [watch for watch in self.watches if watch is not self._matcher.matches]
        self.problems += filter(None, [self.intake.problem, self._pictures.problem])
        self.problems += problems_of(sources, now) or problems_of([self._matcher.matches], now)
        slow = {
            watch.source: f"{watch.source}: {watch.rate(now):.1f} Hz is too slow for a {watch.deadline:g} s deadline"
            for watch in sources
            if not watch.problem(now) and watch.rate(now) * watch.deadline < _DEADLINE_MARGIN
        }
        self.problems += slow.values()
        if self._mode.problem:
            self.notes.append(f"commands start only once the pilot hands over; now, {self._mode.problem}")
        return {watch.source: round(watch.rate(now), 1) for watch in self.watches}

    def check_outputs(self) -> None:
        self.notes += [f"confirm that {setting}" for setting in self._flight.settings_to_confirm()]
        mismatches = connection_problems(self)
        self.problems += mismatches
        for publisher in self._commands:
            if not publisher.get_subscription_count() and not any(publisher.topic_name in text for text in mismatches):
                self.problems.append(f"{publisher.topic_name}: no controller subscribes")
        if any(isinstance(client, ActionClient) and not client.server_is_ready() for client in self.waitables):
            self.problems.append(f"{self.config.gripper.topic}: no controller serves the action")

        # The nodes may be running already, and then theirs is the one splitter.
        if self.count_publishers(self.resolve_topic_name(topics.STATUS)) != 1:
            self.problems += filter(None, [rival(self, self.config, self._flight)])

    def check_arm(self) -> None:
        arm = self.config.arm
        if arm.adapter == "joint_trajectory":
            self.notes.append(
                f"confirm that a trajectory controller's update_rate is over {self.config.timing.command_rate:g} Hz,"
                " or on Humble the arm does not move"
            )
        elif arm.adapter == "forward_position":
            values = self._joint_order.result().values if self._joint_order and self._joint_order.done() else []
            if not (order := list(values[0].string_array_value) if values else []):
                self.notes.append("confirm that arm.joints is in the controller's order, which could not be read")
            elif order != list(arm.joints):
                self.problems.append(f"arm.joints must be in the controller's order: {', '.join(order)}")

    def check_odometry(self) -> None:
        if not (stream := self._matcher.body.odometry) or len(stream.samples) < 2:
            return
        self.problems += filter(None, [OdometryCheck(self.config.limits).doubt(stream.latest)])
        if all(np.array_equal(odometry.position, stream.latest.position) for _, odometry in stream.samples):
            # An autopilot's estimate always wavers. A simulator's need not.
            real = self._flight.mode_watch and not self.get_parameter("use_sim_time").value
            found = f"{stream.watch.name}: its position repeats exactly, as when an estimator has none"
            (self.problems if real else self.notes).append(found)

    def check_pose(self) -> None:
        body, fence = self._matcher.body, self.config.fence
        joints = [body.joints[name] for name in self.config.arm.joints]
        if all(joint.samples for joint in joints):
            self.problems += filter(
                None, [Limiter(self.config).beyond_range(np.array([joint.latest for joint in joints]))]
            )
        if fence is None:
            self.notes.append("there is no fence")
        elif body.odometry and body.odometry.samples:
            x, y, z = body.odometry.latest.position
            self.problems += filter(None, [outside(fence, np.array([x, y, max(z, fence.min[2])]))])
            self.problems += filter(None, [underground(fence, z) if self._mode.on_ground else ""])
            if z < fence.min[2]:
                self.notes.append(f"the pilot must first climb above the fence's floor at {fence.min[2]:g} m")

    def check_inference(self) -> float | None:
        seen, durations = self._observation, []
        for _ in range(5):
            started = time.perf_counter()
            try:
                chunk = self.policy.infer(seen.images, seen.state, seen.instruction, odometry=seen.odometry)
            except InputError as error:  # a server may have gone
                self.problems.append(str(error))
                return None
            durations.append(time.perf_counter() - started)
        # A chunk is one inference old when it arrives, and is flown until it is two old.
        if (usual := median(durations)) > LONGEST_GUIDED * (length := chunk.step * len(chunk.uav)):
            self.problems.append(f"inference takes {usual:.2f} s, over a quarter of a chunk's {length:g} s")
        return 1000 * usual


def preflight(
    model: str, config_name: str, namespace: str, use_sim_time: bool, seconds: float, **engine: str | None
) -> dict[str, Any]:
    config = RobotConfig.load(config_name)
    os.environ.update(network_environment())
    rclpy.init(args=ros_arguments("airvla_check", namespace, {"use_sim_time": use_sim_time}))
    try:
        node = _Listener(config, load_policy(model, config, **engine))
    except InputError as error:
        return {"ok": False, "problems": [str(error)]}
    else:
        return _listen(node, seconds)
    finally:
        rclpy.try_shutdown()


def _listen(node: _Listener, seconds: float) -> dict[str, Any]:
    node.start()
    executor, end = Executor(), time.monotonic() + _DISCOVERY_TIME
    executor.add_node(node)
    while time.monotonic() < end and not all(watch.count for watch in node.watches):
        executor.spin_once(timeout_sec=0.05)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        executor.spin_once(timeout_sec=0.05)
    rates = node.check_inputs()
    node.check_outputs()
    node.check_arm()
    node.check_odometry()
    node.check_pose()
    inference_ms = node.check_inference()
    executor.shutdown()
    node.destroy_node()
    config, speed = node.config, node.config.limits.speed
    distance = stopping_distance(speed, config)
    node.notes.append(
        f"if the splitter dies at {speed:g} m/s, the aircraft flies on for the autopilot's timeout of"
        f" {config.flight.command_timeout:g} s and stops within {distance:.2f} m"
        + ("; it slows that far from the fence" if config.fence else "")
    )
    return {
        "ok": not node.problems,
        "problems": node.problems,
        "notes": node.notes,
        "engine": node.policy.engine.description,
        "inference_ms": inference_ms,
        "failsafe_distance_m": distance,
        "rates_hz": rates,
    }
