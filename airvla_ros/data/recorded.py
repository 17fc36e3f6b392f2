"""Find the nodes' inputs in a bag."""

import re
from collections.abc import Sequence

from airvla_ros.data.messages import image_type
from airvla_ros.data.odometry import ArduPilotOdometry, odometry_topic
from airvla_ros.data.recording import Recording
from airvla_ros.spec import topics
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.robot import Flight, RobotConfig

JOINT_STATE = "sensor_msgs/msg/JointState"
ODOMETRY = "nav_msgs/msg/Odometry"
POSE = "geometry_msgs/msg/PoseStamped"
TWIST = "geometry_msgs/msg/TwistStamped"
PX4_ODOMETRY = "px4_msgs/msg/VehicleOdometry"
STRING = "std_msgs/msg/String"
OBSERVATION = "airvla_ros/msg/Observation"
IMAGE_TYPES = image_type(False), image_type(True)

_Wanted = dict[str, tuple[str, ...]]  # topics, and the types that each may have


def resolved(topic: str, namespace: str) -> str:
    return topic if topic.startswith("/") else "/".join(["", *filter(None, namespace.split("/")), topic])


def camera_topic(bag: Recording, config: RobotConfig, name: str, namespace: str) -> str:
    """People record image_transport's compressed topic in place of the raw one that flies."""
    topic = resolved(config.camera(name).topic, namespace)
    return f"{topic}/compressed" if not bag.has(topic) and bag.has(f"{topic}/compressed") else topic


def _odometry(bag: Recording, flight: Flight, namespace: str) -> _Wanted:
    if not flight.has_odometry:
        return {}
    topic = resolved(odometry_topic(flight), namespace)
    if flight.adapter == "px4":
        versions = (name for name in bag.types if re.fullmatch(rf"{topic}(_v\d+)?", name) and bag.has(name))
        return {next(versions, topic): (PX4_ODOMETRY,)}
    if flight.adapter == "ardupilot":
        return {topic: (POSE,), resolved(ArduPilotOdometry(flight).twist_topic, namespace): (TWIST,)}
    return {topic: (ODOMETRY, POSE)}


class RecordedInputs:
    """Full topic names. A bag that lacks one, or has it in a type that cannot be read, is refused."""

    def __init__(
        self, bag: Recording, config: RobotConfig, cameras: Sequence[str], namespace: str, needs_instruction: bool
    ) -> None:
        bag.require_one_flight()
        self.bag = bag
        self.cameras = {name: camera_topic(bag, config, name, namespace) for name in cameras}
        self.joints = resolved(config.joint_states.topic, namespace)
        self.instruction = resolved(topics.INSTRUCTION, namespace)
        self.observations = resolved(topics.OBSERVATION, namespace)
        wanted: _Wanted = dict.fromkeys(self.cameras.values(), IMAGE_TYPES)
        wanted |= {self.joints: (JOINT_STATE,)} | (odometry := _odometry(bag, config.flight, namespace))
        # The black box keeps observations in place of the sensors' topics.
        self.sensed = any(map(bag.has, [self.joints, *self.cameras.values()]))
        self.observed = bag.has(self.observations) and not (self.sensed and all(map(bag.has, odometry)))
        if self.observed:
            wanted = {self.observations: (OBSERVATION,)}
        elif needs_instruction:
            wanted[self.instruction] = (STRING,)
        if missing := [topic for topic in wanted if not bag.has(topic)]:
            raise bag.refusal(", ".join(missing) + " (or give an instruction)" * (self.instruction in missing))
        self.types = {topic: bag.types[topic] for topic in wanted}
        for topic, kind in self.types.items():
            if kind not in wanted[topic]:
                raise InputError(f"{topic} in {bag.path} is a {kind}, not a {' or a '.join(wanted[topic])}")
        # What the live nodes would subscribe to. An autopilot's adapter would also wait for its mode.
        views = [config.camera(name) for name in cameras]
        live = {resolved(view.topic, namespace): image_type(view.compressed) for view in views}
        live |= dict.fromkeys(odometry, POSE if config.flight.odometry_type == "pose" else ODOMETRY)
        self.as_configured = config.flight.adapter.startswith("twist") and live.items() <= self.types.items()

    @property
    def leader(self) -> str:
        """The topic whose stamps set the clock."""
        return self.observations if self.observed else self.joints
