"""An aircraft's config: its topics, controllers and limits. Topics without a leading slash follow the namespace."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveFloat, PrivateAttr, field_validator, model_validator

from airvla_ros.spec.bundle import Manifest
from airvla_ros.spec.conventions import Conventions, GripperEnds
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.files import Document, read_document
from airvla_ros.spec.interface import ServedModel
from airvla_ros.spec.plausibility import bundle_contradiction
from airvla_ros.spec.resources import share_folder


def _topic_name(name: str) -> str:
    if not re.fullmatch(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", name, re.ASCII):
        raise ValueError(f"{name!r} is not a ROS name: letters, digits and underscores, between single slashes")
    return name


Topic = Annotated[str, Field(max_length=200), AfterValidator(_topic_name)]
Deadline = Annotated[float, Field(gt=0, le=10)]


class CameraSettings(Document):
    compressed: bool = False
    reliable: bool | None = None  # as the driver publishes
    deadline: Deadline = 0.2


class Camera(CameraSettings):
    topic: Topic


class JointStates(Document):
    topic: Topic = "joint_states"
    deadline: Deadline = 0.2


class Flight(Document):
    adapter: Literal["twist_stamped", "twist", "px4", "mavros", "ardupilot"]
    topic: Topic  # of the command for the twist adapters; the prefix of all topics for the others
    command_timeout: Deadline  # for how long the autopilot flies the last command
    odometry: Topic | None = None  # for the twist adapters; the others use the autopilot's
    frame: Literal["heading", "world"] = "heading"  # for the twist adapters
    odometry_type: Literal["odometry", "pose"] = "odometry"  # for the twist adapters, as the axes are
    odometry_axes: Literal["enu", "ned"] = "enu"
    odometry_deadline: Deadline = 0.2
    odometry_frame: str = "odom"  # the frame_id of the predicted path

    @property
    def has_odometry(self) -> bool:
        return self.odometry is not None or not self.adapter.startswith("twist")

    @model_validator(mode="after")
    def _keys_fit_the_adapter(self) -> "Flight":
        surplus = {"odometry", "odometry_type", "odometry_axes", "frame"} & self.model_fields_set
        if surplus and not self.adapter.startswith("twist"):
            raise ValueError(f"the {self.adapter} adapter takes no '{surplus.pop()}'")
        if self.odometry_type == "pose" and not self.has_odometry:
            raise ValueError("odometry_type needs odometry")
        if self.frame == "world" and not self.has_odometry:
            raise ValueError("the world frame needs odometry")
        return self


class Joint(Document):
    min: float
    max: float
    speed: PositiveFloat

    @model_validator(mode="after")
    def _ordered(self) -> "Joint":
        if self.min >= self.max:
            raise ValueError(f"min ({self.min}) must be under max ({self.max})")
        return self


class Arm(Document):
    adapter: Literal["joint_trajectory", "forward_position", "joint_state"]
    topic: Topic
    joints: dict[str, Joint] = Field(min_length=1)  # in the controller's order


class Gripper(GripperEnds):
    adapter: Literal["joint_state", "gripper_command", "parallel_gripper_command"]
    topic: Topic
    joint: str
    opening_speed: PositiveFloat
    effort: PositiveFloat = 20  # for the action adapters


class Limits(Document):
    speed: PositiveFloat = 0.5
    climb_speed: PositiveFloat = 0.4
    acceleration: PositiveFloat = 1.5
    yaw_rate: PositiveFloat = 0.5
    yaw_acceleration: PositiveFloat = 2
    tilt: PositiveFloat = 0.6  # more is an upset


class Fence(Document):
    """A box for the airframe's origin, in the odometry's frame with z up."""

    min: tuple[float, float, float]
    max: tuple[float, float, float]

    @model_validator(mode="after")
    def _has_room(self) -> "Fence":
        if any(high - low < 0.5 for low, high in zip(self.min, self.max, strict=True)):
            raise ValueError("max must be at least 0.5 m above min on each axis")
        return self


class Timing(Document):
    command_rate: Annotated[float, Field(ge=10, le=500)] = 50
    match_tolerance: Deadline = 0.06  # between the stamps that make one observation
    max_age: Deadline = 0.5  # of a sensor message when it arrives
    heartbeat_deadline: Annotated[float, Field(ge=0.1, le=10)] = 0.2
    halt_after: PositiveFloat = 5  # a longer fault needs a new enable
    no_headway_after: PositiveFloat = 20  # of flying, without a new best in the model's progress


class Remote(Document):
    """For `model:=ws://...`."""

    timeout: Annotated[float, Field(gt=0, le=600)] = 2  # for a reply, after which the link is made anew
    model: ServedModel | None = None  # for a server that does not describe its model


@dataclass(frozen=True)
class _Source:
    """For messages. Two files that say the same give equal configs."""

    name: str = field(default="the config", compare=False)


class RobotConfig(Document):
    _source: _Source = PrivateAttr(_Source())

    format_version: Annotated[int, Field(ge=1, le=1)] = 1
    cameras: dict[str, Camera] = Field(default_factory=dict)
    other_cameras: CameraSettings = CameraSettings()  # those of the model that are not listed
    joint_states: JointStates = JointStates()
    flight: Flight
    arm: Arm
    gripper: Gripper
    limits: Limits = Limits()
    fence: Fence | None  # no default: flying without one is a choice to write down
    timing: Timing = Timing()
    remote: Remote = Remote()

    @field_validator("cameras", "joint_states", "limits", "timing", "remote", mode="before")
    @classmethod
    def _empty_section(cls, section: object) -> object:
        """What is left when all its lines are commented out."""
        return {} if section is None else section

    @model_validator(mode="after")
    def _fence_has_odometry(self) -> "RobotConfig":
        if self.fence and not self.flight.has_odometry:
            raise ValueError("a fence needs flight.odometry")
        return self

    @classmethod
    def load(cls, config: str | Path) -> "RobotConfig":
        """`config` is a file, or the name of a shipped one."""
        path = Path(config).expanduser()
        shipped = {file.stem: file for file in sorted((share_folder() / "config").glob("*.yaml"))}
        if not path.is_file() and str(config) in shipped:
            path = shipped[str(config)]
        elif not path.exists():
            raise InputError(f"'{config}' is neither a file nor a shipped config ({', '.join(shipped)})")
        loaded = read_document(cls, path)
        loaded._source = _Source(str(path))
        return loaded

    @property
    def state_fields(self) -> tuple[str, ...]:
        return (*self.arm.joints, self.gripper.joint)

    def camera(self, name: str) -> Camera:
        return self.cameras.get(name) or Camera(topic=f"camera/{name}/image_raw", **dict(self.other_cameras))

    def check_fits(self, model: Conventions) -> None:
        if misfit := self._misfit(model):
            raise InputError(f"{self._source.name}: {misfit}")

    def _misfit(self, model: Conventions) -> str:
        if surplus := [name for name in self.cameras if name not in model.cameras]:
            return f"cameras names '{surplus[0]}'; the model's are {', '.join(model.cameras)}"
        if set(self.arm.joints) != set(model.joint_names):
            odd = [f"has '{name}'" for name in self.arm.joints if name not in model.joint_names][:1]
            odd += [f"lacks '{name}'" for name in model.joint_names if name not in self.arm.joints][:1]
            return f"arm.joints {' and '.join(odd)}; the model's are {', '.join(model.joint_names)}"
        if self.gripper.joint != model.gripper.joint:
            return f"gripper.joint is '{self.gripper.joint}'; the model's is '{model.gripper.joint}'"
        if (self.gripper.open > self.gripper.closed) != (model.gripper.open_position > model.gripper.closed_position):
            return "gripper.open and gripper.closed are in the opposite direction to the model's"
        ours = self.gripper.open, self.gripper.closed
        theirs = model.gripper.open_position, model.gripper.closed_position
        if 3 * (min(max(ours), max(theirs)) - max(min(ours), min(theirs))) < max(ours + theirs) - min(ours + theirs):
            return f"gripper.open and gripper.closed are {ours}, which is another range than the model's {theirs}"
        if model.uav_frame == "world" and not self.flight.has_odometry:
            return "the model's UAV actions are in the world frame, so the config needs flight.odometry"
        return bundle_contradiction(model, self) if isinstance(model, Manifest) else ""
