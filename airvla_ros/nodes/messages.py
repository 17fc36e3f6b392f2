"""Between ROS messages and the plain values of `spec.signals`."""

import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Twist
from sensor_msgs.msg import Image
from std_msgs.msg import Header

import airvla_ros.msg as msg
from airvla_ros.spec.conventions import UAV_SIZE
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.signals import ActionChunk, Array, Observation, Odometry
from airvla_ros.transforms.images import RawImage


def seconds(stamp: Any) -> float:
    return float(stamp.sec + stamp.nanosec / 1e9)


def stamp_of(time: float) -> Time:
    whole = int(time)
    return Time(sec=whole, nanosec=min(round((time - whole) * 1e9), 999_999_999))


def header(time: float, frame: str = "") -> Header:
    return Header(stamp=stamp_of(time), frame_id=frame)


def floats(values: Any) -> "array.array[float]":
    return array.array("d", np.asarray(values, np.float64).tobytes())


def image_message(pixels: Array, time: float, frame: str) -> Image:
    height, width = pixels.shape[:2]
    image = Image(header=header(time, frame), height=height, width=width, encoding="rgb8", step=3 * width)
    # Assigning to `data` checks every byte in Python on Humble.
    image.data.frombytes(np.ascontiguousarray(pixels).data.cast("B"))
    return image


def raw_image(image: Any) -> RawImage:
    return RawImage(
        image.encoding, image.width, image.height, image.step, memoryview(image.data), bool(image.is_bigendian)
    )


def observation_message(observation: Observation, state_fields: Sequence[str]) -> Any:
    message = msg.Observation(header=header(observation.stamp), instruction=observation.instruction)
    message.images = [image_message(pixels, observation.stamp, name) for name, pixels in observation.images.items()]
    message.joints.name, message.joints.position = list(state_fields), floats(observation.state)
    if odometry := observation.odometry:
        message.has_odometry, message.yaw = True, float(odometry.yaw)
        message.position.x, message.position.y, message.position.z = odometry.position.tolist()
    return message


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


def chunk_message(chunk: ActionChunk, inference_seconds: float = 0.0) -> Any:
    arrays = {name: floats(getattr(chunk, name)) for name in ("uav", "joints", "gripper", "expert_weights")}
    return msg.ActionChunk(
        header=header(chunk.stamp),
        instruction=chunk.instruction,
        step=chunk.step,
        inference_seconds=inference_seconds,
        joint_names=chunk.joint_names,
        **arrays,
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


def vector(message: Any) -> Array:
    return np.array([message.x, message.y, message.z])


def twist(uav: Array) -> Twist:
    message = Twist()
    message.linear.x, message.linear.y, message.linear.z, message.angular.z = uav.tolist()
    return message


def type_name(message_type: type) -> str:
    return f"{message_type.__module__.partition('.')[0]}/msg/{message_type.__name__}"
