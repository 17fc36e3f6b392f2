"""The simulated aircraft as a robot like any other: standard topics and /clock."""

from pathlib import Path
from typing import Any

import numpy as np
from geometry_msgs.msg import TwistStamped
from nav_msgs.msg import Odometry
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image, JointState
from trajectory_msgs.msg import JointTrajectory

from airvla_ros.data.messages import positions_of, seconds, velocity_from
from airvla_ros.nodes import inputs
from airvla_ros.nodes.messages import floats, header, image_message, stamp_of
from airvla_ros.nodes.shell import RELIABLE, Shell, run
from airvla_ros.sim.cameras import Cameras
from airvla_ros.sim.flight_log import FlightLog
from airvla_ros.sim.scene import CONVENTIONS
from airvla_ros.sim.suites import asking_for, make_task
from airvla_ros.sim.world import World
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.robot import RobotConfig

PERIOD = 0.02
_PERIODS_A_FRAME = 2


class SimulatorNode(Shell):
    """Runs in real time, or slower when the machine cannot keep up. Its topics are those of `generic.yaml`."""

    def __init__(self) -> None:
        super().__init__("simulator")
        self.config = RobotConfig.load("generic")
        task = make_task(self.parameter("task", "pick_and_place", "The task."), self.parameter("seed", 0, "The scene."))
        self.world = World(asking_for(task, inputs.instruction_parameter(self) or task.instruction))
        self._report = self.parameter("report", "", "A file for the episode's outcome.")
        self.log = FlightLog(self.world)
        self._cameras = Cameras(self.world)
        self._ticks = 0
        self._clock_publisher = self.create_publisher(Clock, "/clock", RELIABLE)
        self._joint_states = self.create_publisher(JointState, self.config.joint_states.topic, RELIABLE)
        self._views = {
            name: self.create_publisher(Image, self.config.camera(name).topic, RELIABLE) for name in CONVENTIONS.cameras
        }
        self.connect_flight()
        self.connect_arm()
        self.connect_gripper()
        self.every(PERIOD, self._step)

    def connect_flight(self) -> None:
        self._odometry = self.create_publisher(Odometry, str(self.config.flight.odometry), RELIABLE)
        self.create_subscription(TwistStamped, self.config.flight.topic, self._on_velocity, RELIABLE)

    def connect_arm(self) -> None:
        self.create_subscription(JointTrajectory, self.config.arm.topic, self._on_trajectory, RELIABLE)

    def connect_gripper(self) -> None:
        self.create_subscription(JointState, self.config.gripper.topic, self._on_gripper, RELIABLE)

    def _on_velocity(self, message: Any) -> None:
        velocity = velocity_from(message.twist)
        if np.isfinite(velocity).all():
            self.world.fly(velocity)
        else:
            self.warn(self.config.flight.topic, "the velocity is not finite")

    def _on_trajectory(self, message: Any) -> None:
        try:
            points = [
                positions_of(CONVENTIONS.joint_names, message.joint_names, point.positions) for point in message.points
            ]
            if not points:
                raise InputError("the trajectory has no points")
        except InputError as error:
            self.warn(self.config.arm.topic, str(error))
        else:
            self.world.follow([seconds(point.time_from_start) for point in message.points], points)

    def _on_gripper(self, message: Any) -> None:
        try:
            self.world.move_gripper(positions_of([CONVENTIONS.gripper.joint], message.name, message.position)[0])
        except InputError as error:
            self.warn(self.config.gripper.topic, str(error))

    def _step(self) -> None:
        if not self.active:
            return
        world = self.world
        world.advance(PERIOD)
        self._ticks += 1
        self._clock_publisher.publish(Clock(clock=stamp_of(world.time)))
        self._joint_states.publish(
            JointState(header=header(world.time), name=CONVENTIONS.state_fields, position=floats(world.state))
        )
        self.publish_flight_state()
        if self._ticks % _PERIODS_A_FRAME == 0:
            for name, pixels in self._cameras.views().items():
                self._views[name].publish(image_message(pixels, world.time, name))
            if self._report and self.log.watch():
                self.log.save(Path(self._report))
                self._report = ""

    def publish_flight_state(self) -> None:
        self._odometry.publish(self.odometry_message())

    def odometry_message(self) -> Odometry:
        world = self.world
        message = Odometry(header=header(world.time, "odom"), child_frame_id="base_link")
        pose, twist = message.pose.pose, message.twist.twist
        pose.position.x, pose.position.y, pose.position.z = world.position("base").tolist()
        pose.orientation.w, pose.orientation.x, pose.orientation.y, pose.orientation.z = world.quaternion.tolist()
        twist.linear.x, twist.linear.y, twist.linear.z = (world.velocity @ world.rotation).tolist()
        twist.angular.x, twist.angular.y, twist.angular.z = world.body_rates.tolist()
        return message

    def wind_down(self) -> bool:
        self._cameras.close()
        return True


if __name__ == "__main__":
    run(SimulatorNode)
