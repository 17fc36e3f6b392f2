"""Find the nodes' inputs in a bag."""

from collections.abc import Sequence

from airvla_ros.data.messages import image_type
from airvla_ros.data.recording import Recording
from airvla_ros.spec import topics
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.robot import RobotConfig

JOINT_STATE = "sensor_msgs/msg/JointState"
ODOMETRY = "nav_msgs/msg/Odometry"
STRING = "std_msgs/msg/String"
OBSERVATION = "airvla_ros/msg/Observation"


def resolved(topic: str, namespace: str) -> str:
    return topic if topic.startswith("/") else "/".join(["", *filter(None, namespace.split("/")), topic])


class RecordedInputs:
    """Full topic names. A bag that lacks one, or has it in another type, is refused."""

    def __init__(
        self, bag: Recording, config: RobotConfig, cameras: Sequence[str], namespace: str, needs_instruction: bool
    ) -> None:
        views = {name: config.camera(name) for name in cameras}
        self.cameras = {name: resolved(view.topic, namespace) for name, view in views.items()}
        self.joints = resolved(config.joint_states.topic, namespace)
        self.odometry = config.flight.odometry and resolved(config.flight.odometry, namespace)
        self.instruction = resolved(topics.INSTRUCTION, namespace)
        self.observations = resolved(topics.OBSERVATION, namespace)
        # The black box keeps observations in place of the sensors' topics.
        unreadable = config.flight.has_odometry and not self.odometry
        sensed = any(map(bag.has, [self.joints, *self.cameras.values()]))
        self.observed = bag.has(self.observations) and (unreadable or not sensed)
        if self.observed:
            self.types = {self.observations: OBSERVATION}
        elif unreadable:
            raise InputError(
                f"the {config.flight.adapter} adapter's topics cannot be read from a bag. Give a config with"
                " `adapter: twist_stamped` and a nav_msgs/Odometry topic, or a bag with airvla/observation"
            )
        else:
            self.types = {self.cameras[name]: image_type(view.compressed) for name, view in views.items()}
            self.types |= {self.joints: JOINT_STATE} | ({self.odometry: ODOMETRY} if self.odometry else {})
            self.types |= {self.instruction: STRING} if needs_instruction else {}
        if missing := [topic for topic in self.types if not bag.has(topic)]:
            raise bag.refusal(", ".join(missing) + " (or give an instruction)" * (self.instruction in missing))
        for topic, kind in self.types.items():
            if bag.types[topic] != kind:
                raise InputError(f"{topic} in {bag.path} is a {bag.types[topic]}; the config asks for a {kind}")

    @property
    def leader(self) -> str:
        """The topic whose stamps set the clock."""
        return self.observations if self.observed else self.joints
