"""From a request's map to the arguments of `Policy.infer`."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from airvla_ros.engines.remote_wire import numbers
from airvla_ros.spec.conventions import Conventions
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.signals import Array, Odometry
from airvla_ros.transforms.actions import chunk_of
from airvla_ros.transforms.prompt import clean_instruction
from airvla_ros.transforms.resize import check_size


def _rgb(image: object) -> Array:
    """From uint8, or floats from 0 to 1, with the three channels first or last."""
    if not isinstance(image, np.ndarray) or image.ndim != 3 or 3 not in (image.shape[0], image.shape[2]):
        raise InputError("it must be an array of shape [height, width, 3] or [3, height, width]")
    channels_first = image.shape[2] != 3
    check_size(*(image.shape[:0:-1] if channels_first else image.shape[1::-1]))
    if image.dtype.kind == "f":
        if not (image.min() >= 0 and image.max() <= 1):
            raise InputError("its floats must be from 0 to 1")
        rows = image.astype(np.float32, copy=False).reshape(len(image), -1)
        image = cv2.convertScaleAbs(rows, alpha=255).reshape(image.shape)
    elif image.dtype != np.uint8:
        raise InputError(f"it must be uint8 or floats, not {image.dtype}")
    return cv2.merge(list(image)) if channels_first else image


def _views(images: object, cameras: Mapping[str, str]) -> dict[str, Array]:
    if not isinstance(images, dict):
        raise InputError(f"'images' must be a map with the keys {', '.join(cameras.values())}")
    views = {}
    for camera, key in cameras.items():
        if key not in images:
            raise InputError(f"'images' lacks '{key}'; the model needs {', '.join(cameras.values())}")
        try:
            views[camera] = _rgb(images[key])
        except InputError as error:
            raise InputError(f"the image '{key}': {error}") from error
    return views


def observation(request: Mapping[str, Any], spec: Conventions, cameras: Mapping[str, str]) -> dict[str, Any]:
    """`cameras` gives the request's name for each of the model's."""
    if not isinstance(prompt := request.get("prompt"), str):
        raise InputError("'prompt' must be text")
    return {
        "instruction": clean_instruction(prompt),
        "state": numbers(request.get("state"), "state", (spec.state_size,)),
        "images": _views(request.get("images"), cameras),
    }


def extras(request: Mapping[str, Any], spec: Conventions, instruction: str) -> dict[str, Any]:
    """What this server takes beyond openpi's usual keys."""
    arguments: dict[str, Any] = {}
    if (seed := request.get("seed")) is not None:
        if type(seed) is not int or seed < 0:
            raise InputError("'seed' must be a whole number, zero or more")
        arguments["seed"] = seed
    if request.get("yaw") is not None:
        arguments["odometry"] = Odometry(np.zeros(3), float(numbers(request["yaw"], "yaw", ())))
    elif spec.uav_frame == "world":
        raise InputError("this model's UAV actions are in the world frame, so it needs 'yaw' from odometry")
    if request.get("previous") is not None:
        rows = numbers(request["previous"], "previous", (None, spec.action_size))
        arguments["previous"] = chunk_of(rows, spec, instruction, stamp=0)
        arguments["stamp"] = float(numbers(request.get("previous_age"), "previous_age", ()))
        arguments["delay"] = float(numbers(request.get("delay"), "delay", ()))
    return arguments
