"""Subscribe to all that goes into an observation."""

import functools
from collections.abc import Callable

import cv2
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs import msg as sensor_msgs

from airvla_ros.control.matching import Matcher, Proprioception
from airvla_ros.data.messages import frame_from
from airvla_ros.nodes import inputs
from airvla_ros.nodes.adapters.base import FlightAdapter
from airvla_ros.nodes.intake import Inlet
from airvla_ros.nodes.shell import SENSOR, Shell
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.interface import Interface
from airvla_ros.spec.robot import Camera, RobotConfig
from airvla_ros.spec.signals import Array, Observation, Odometry
from airvla_ros.transforms.resize import fit_square, least_side

_RELIABLE = QoSProfile(depth=SENSOR.depth)


class Sensors:
    def __init__(
        self,
        node: Shell,
        config: RobotConfig,
        spec: Interface,
        flight: FlightAdapter,
        deliver: Callable[[Observation], None],
    ) -> None:
        cv2.setNumThreads(1)  # waking a pool costs more than it saves
        self._node, self._spec, self._deliver = node, spec, deliver
        self.matcher = Matcher(config, spec.cameras, Proprioception(config, spec.state_fields, flight.odometry_name))
        self._cameras = {name: config.camera(name) for name in spec.cameras}
        self._waiting: dict[str, bytes] = {}  # each camera's newest frame, until it is decoded
        self._taken = self.frames_skipped = 0
        self._inlets = {name: self._subscribe(name, camera) for name, camera in self._cameras.items()}
        inputs.subscribe_joints(node, config, self.matcher.body, self._match)
        flight.subscribe_odometry(self._on_odometry)
        node.every(0.25, self._follow_drivers)

    def _subscribe(self, name: str, camera: Camera) -> Inlet:
        kind = sensor_msgs.CompressedImage if camera.compressed else sensor_msgs.Image
        # As bytes, whose pixels are then read in place; rclpy would copy each frame once more.
        receive = functools.partial(self._on_frame, name)
        return self._node.intake.subscribe(
            kind, camera.topic, receive, _RELIABLE if camera.reliable else SENSOR, raw=True
        )

    def _follow_drivers(self) -> None:
        """Read reliably from a driver that offers it: with default DDS buffers, best effort loses most large frames."""
        for name, inlet in self._inlets.items():
            if self._cameras[name].reliable is None and (
                drivers := self._node.get_publishers_info_by_topic(self._node.resolve_topic_name(inlet.topic))
            ):
                reliable = all(driver.qos_profile.reliability == ReliabilityPolicy.RELIABLE for driver in drivers)
                if reliable != (inlet.qos is _RELIABLE):
                    inlet.open(_RELIABLE if reliable else SENSOR)

    def _decode(self, camera: Camera, payload: bytes) -> tuple[float, Array]:
        fit = self._spec.image_size, self._spec.resize_filter
        stamp, pixels = frame_from(payload, camera.compressed, least_side(*fit))
        return stamp, fit_square(pixels, *fit)

    def _on_frame(self, name: str, payload: bytes) -> None:
        if not self._node.active:
            return
        if not self._waiting:
            self._node.executor.create_task(self._catch_up, self._taken, SENSOR.depth)
        self._taken += 1
        self.frames_skipped += name in self._waiting
        self._waiting[name] = payload

    def _catch_up(self, taken: int, turns: int) -> None:
        """Decode once DDS has no newer frame, so that a node that falls behind skips frames instead of lagging.

        That can take several turns at the back of the queue, since Humble's executor takes one frame a turn.
        """
        if turns and taken != self._taken:
            self._node.executor.create_task(self._catch_up, self._taken, turns - 1)
        else:
            self._add_frames()

    def _add_frames(self) -> None:
        frames, self._waiting = self._waiting, {}
        for name, payload in frames.items():
            camera = self._cameras[name]
            try:
                self.matcher.add_image(name, functools.partial(self._decode, camera, payload), self._node.now())
            except InputError as error:
                self._node.warn(camera.topic, str(error))
        self._match()

    def _on_odometry(self, stamp: float, odometry: Odometry) -> None:
        self.matcher.body.add_odometry(stamp, odometry, self._node.now())
        self._match()

    def _match(self) -> None:
        if self._node.active and (observation := self.matcher.match(self._node.now())):
            self._deliver(observation)
