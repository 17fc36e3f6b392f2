"""From messages to the plain values of `spec.signals`. They may be rclpy's or a bag's: the fields are the same."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from rosbags.serde import SerdeError

from airvla_ros.data.bags import all_types
from airvla_ros.spec.conventions import UAV_SIZE
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.signals import ActionChunk, Array, Observation, Odometry
from airvla_ros.transforms.frames import rotation_of, yaw_of
from airvla_ros.transforms.images import CompressedImage, RawImage

_types = functools.cache(all_types)


def parse(payload: bytes, type_name: str) -> Any:
    try:
        return _types().deserialize_cdr(payload, type_name)
    except (SerdeError, AssertionError, IndexError, ValueError) as error:
        raise InputError(f"not a well-formed {type_name.rpartition('/')[2]} message") from error


def seconds(stamp: Any) -> float:
    return float(stamp.sec + stamp.nanosec / 1e9)


def vector(message: Any) -> Array:
    return np.array([message.x, message.y, message.z])


def velocity_from(twist: Any) -> Array:
    return np.append(vector(twist.linear), twist.angular.z)


def positions_of(wanted: Sequence[str], names: Sequence[str], positions: Sequence[float]) -> Array:
    given = dict(zip(names, positions, strict=False))
    for name in wanted:
        if not math.isfinite(given.get(name, math.nan)):
            raise InputError(f"no finite position for {name}")
    return np.array([given[name] for name in wanted])


def raw_image(image: Any) -> RawImage:
    return RawImage(
        image.encoding, image.width, image.height, image.step, memoryview(image.data), bool(image.is_bigendian)
    )


def image_type(compressed: bool) -> str:
    return "sensor_msgs/msg/CompressedImage" if compressed else "sensor_msgs/msg/Image"


def frame_from(payload: bytes, compressed: bool) -> tuple[float, Array]:
    """The stamp and the RGB pixels of a serialised image. Those of an rgb8 one are not copied."""
    message = parse(payload, image_type(compressed))
    frame = CompressedImage(message.format, message.data) if compressed else raw_image(message)
    return seconds(message.header.stamp), frame.rgb()


def odometry_from(message: Any) -> Odometry:
    pose = message.pose.pose
    quaternion = pose.orientation.w, pose.orientation.x, pose.orientation.y, pose.orientation.z
    if not abs(math.hypot(*quaternion) - 1) < 0.01:
        return Odometry(np.full(3, np.nan), math.nan)
    return Odometry(
        vector(pose.position), yaw_of(*quaternion), rotation_of(*quaternion) @ vector(message.twist.twist.linear)
    )


def observation_from(message: Any, state_fields: Sequence[str]) -> Observation:
    positions = dict(zip(message.joints.name, message.joints.position, strict=False))
    if missing := [name for name in state_fields if name not in positions]:
        raise InputError(f"the observation lacks the joint {missing[0]}")
    return Observation(
        seconds(message.header.stamp),
        {image.header.frame_id: raw_image(image).rgb() for image in message.images},
        np.array([positions[name] for name in state_fields]),
        message.instruction,
        Odometry(vector(message.position), message.yaw) if message.has_odometry else None,
    )


def chunk_from(message: Any) -> ActionChunk:
    steps = len(message.gripper)
    if (
        not steps
        or len(message.uav) != steps * UAV_SIZE
        or len(message.joints) % steps
        or len(message.expert_weights) % steps
    ):
        raise InputError("the chunk's arrays are empty or differ in their number of steps")
    uav, joints, weights = (
        np.reshape(part, (steps, len(part) // steps)) for part in (message.uav, message.joints, message.expert_weights)
    )
    return ActionChunk(
        uav,
        joints,
        np.array(message.gripper),
        weights,
        tuple(message.joint_names),
        message.step,
        message.instruction,
        seconds(message.header.stamp),
    )
