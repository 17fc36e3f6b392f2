"""The camera node: views, joints, odometry and the instruction in; observations out."""

import functools

import cv2
from rosbags.serde import SerdeError
from sensor_msgs import msg as sensor_msgs

import airvla_ros.msg as msg
from airvla_ros.control.matching import Matcher, Proprioception
from airvla_ros.data.bags import standard_types
from airvla_ros.nodes import inputs, topics
from airvla_ros.nodes.adapters import flight_adapter
from airvla_ros.nodes.diagnostics import publish_diagnostics
from airvla_ros.nodes.messages import observation_message, raw_image, seconds
from airvla_ros.nodes.shell import HEARTBEAT_PERIOD, NEWEST, RELIABLE, SENSOR, Shell, run
from airvla_ros.spec.bundle import Bundle
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.robot import Camera
from airvla_ros.spec.signals import Array, Odometry
from airvla_ros.transforms.images import CompressedImage
from airvla_ros.transforms.resize import fit_square


class CameraNode(Shell):
    def __init__(self) -> None:
        super().__init__("camera")
        config = inputs.config_parameter(self)
        self._spec = Bundle.open(inputs.model_parameter(self)).manifest
        config.check_fits(self._spec)
        cv2.setNumThreads(1)  # waking a pool costs more than it saves
        flight = flight_adapter(self, config.flight)
        self._matcher = Matcher(
            config, self._spec.cameras, Proprioception(config, self._spec.state_fields, flight.odometry_name)
        )
        self._matcher.instruction = inputs.instruction_parameter(self)
        self._types = standard_types()
        self._observations = self.create_publisher(msg.Observation, topics.OBSERVATION, NEWEST)
        self._heartbeats = self.create_publisher(msg.Heartbeat, topics.HEARTBEAT, RELIABLE)
        for name in self._spec.cameras:
            camera = config.camera(name)
            kind = sensor_msgs.CompressedImage if camera.compressed else sensor_msgs.Image
            # As bytes, whose pixels are then read in place; rclpy would copy each frame once more.
            receive = functools.partial(self._on_frame, name, camera)
            self.create_subscription(kind, camera.topic, receive, RELIABLE if camera.reliable else SENSOR, raw=True)
        inputs.subscribe_joints(self, config, self._matcher.body, self._publish_match)
        inputs.subscribe_instruction(self, functools.partial(setattr, self._matcher, "instruction"))
        flight.subscribe_odometry(self._on_odometry)
        self.every(HEARTBEAT_PERIOD / 2, self._beat)
        publish_diagnostics(self, self._matcher.watches, lambda: ("", {"instruction": self._matcher.instruction}))

    def _decode(self, camera: Camera, payload: bytes) -> tuple[float, Array]:
        try:
            kind = "CompressedImage" if camera.compressed else "Image"
            message = self._types.deserialize_cdr(payload, f"sensor_msgs/msg/{kind}")
        except (SerdeError, AssertionError, UnicodeDecodeError) as error:
            raise InputError(f"not a well-formed {kind} message") from error
        frame = CompressedImage(message.format, message.data) if camera.compressed else raw_image(message)
        return seconds(message.header.stamp), fit_square(
            frame.rgb(), self._spec.network.image_size, self._spec.resize_filter
        )

    def _on_frame(self, name: str, camera: Camera, payload: bytes) -> None:
        if not self.active:
            return
        try:
            self._matcher.add_image(name, functools.partial(self._decode, camera, payload), self.now())
        except InputError as error:
            self.warn(camera.topic, str(error))
        self._publish_match()

    def _on_odometry(self, stamp: float, odometry: Odometry) -> None:
        self._matcher.body.add_odometry(stamp, odometry, self.now())
        self._publish_match()

    def _publish_match(self) -> None:
        if self.active and (observation := self._matcher.match(self.now())):
            self._observations.publish(observation_message(observation, self._spec.state_fields))

    def _beat(self) -> None:
        now = self.now()
        problem = next(filter(None, (watch.problem(now) for watch in self._matcher.watches)), "")
        self._heartbeats.publish(
            msg.Heartbeat(node="camera", problem=problem if self.active else "the camera node is inactive")
        )


if __name__ == "__main__":
    run(CameraNode)
