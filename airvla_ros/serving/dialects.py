"""What the two kinds of client mean by their numbers."""

import logging
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from airvla_ros.control.timeline import rows_at
from airvla_ros.engines.policy import Policy
from airvla_ros.serving.requests import extras, observation
from airvla_ros.spec.conventions import UAV_SIZE
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.interface import Interface, ServedModel
from airvla_ros.spec.presets import AIRVLA_EVALUATED
from airvla_ros.spec.signals import ActionChunk, Array
from airvla_ros.transforms.actions import actions_from_si, rows_of

_log = logging.getLogger(__name__)
_EVALUATOR_CAMERAS = {
    "drone": "cam_high",
    "wrist": "cam_right_wrist",
    "perspective": "cam_low",
    "side": "cam_left_wrist",
}


class Dialect(Protocol):
    greeting: dict[str, Any] | None
    closes_on_error: bool

    def read(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of `Policy.infer`."""

    def write(self, chunk: ActionChunk, state: Array) -> Array:
        """The reply's actions."""


class Openpi:
    """SI units both ways, whatever the model's own are. The greeting says so."""

    closes_on_error = True

    def __init__(self, policy: Policy) -> None:
        self._policy, spec = policy, policy.spec
        gripper = {"open": spec.gripper.open_position, "closed": spec.gripper.closed_position}
        si_units: dict[str, Any] = {
            "uav_action": "velocity",
            "uav_frame": "heading",
            "yaw_unit": "rad",
            "joint_action": "absolute",
            "gripper": spec.gripper.model_copy(update=gripper),
        }
        served = ServedModel(**dict(Interface.of(spec)) | si_units, needs_yaw=spec.uav_frame == "world")
        self.greeting: dict[str, Any] | None = {"airvla": served.model_dump(), "engine": policy.engine.description}

    def read(self, request: Mapping[str, Any]) -> dict[str, Any]:
        spec = self._policy.spec
        arguments = observation(request, spec, {camera: camera for camera in spec.cameras})
        self._policy.check_instruction(arguments["instruction"])
        return arguments | extras(request, spec, arguments["instruction"])

    def write(self, chunk: ActionChunk, state: Array) -> Array:
        return rows_of(chunk)


class Evaluator:
    """The AIR-VLA benchmark's. It reads no greeting, never reconnects, and answers an error by sending the arm to zero.

    So it is answered wherever the model can run, and what is doubtful goes to the log.
    """

    greeting: dict[str, Any] | None = None
    closes_on_error = False

    def __init__(self, policy: Policy) -> None:
        self._spec = spec = policy.spec
        if spec.uav_frame == "world":
            raise InputError("the model's UAV actions are in the world frame, and the evaluator sends no yaw")
        if spec.joint_names != AIRVLA_EVALUATED.joint_names:
            raise InputError("the model's joints are not the evaluator's panda_joint1 to panda_joint7")
        self._cameras = {camera: _EVALUATOR_CAMERAS.get(camera, camera) for camera in spec.cameras}
        if unknown := set(self._cameras.values()) - set(_EVALUATOR_CAMERAS.values()):
            raise InputError(f"the evaluator has no camera '{min(unknown)}'; its are {', '.join(_EVALUATOR_CAMERAS)}")
        gripper = spec.gripper.model_copy(update=AIRVLA_EVALUATED.gripper.model_dump(include={"open", "closed"}))
        self._units = AIRVLA_EVALUATED.model_copy(update={"gripper": gripper})
        self._black: set[str] = set()

    def read(self, request: Mapping[str, Any]) -> dict[str, Any]:
        arguments, gripper = observation(request, self._spec, self._cameras), self._units.gripper
        ends = (gripper.open, gripper.closed), (gripper.open_position, gripper.closed_position)
        arguments["state"][-1] = np.interp(arguments["state"][-1], *ends)
        black = {camera for camera, view in arguments["images"].items() if not view[::16].any()}
        for camera in sorted(black - self._black):
            _log.warning("%s is black, as the evaluator sends a camera that its scene lacks", self._cameras[camera])
        self._black = black
        return arguments

    def write(self, chunk: ActionChunk, state: Array) -> Array:
        """At the evaluator's step rate: the same path, and each step's joints those of its end."""
        step, steps = 1 / self._units.step_rate, len(chunk.uav)
        edges = step * np.arange(max(int(steps * chunk.step / step + 1e-6), 1) + 1)
        path = np.cumsum(np.vstack([np.zeros(UAV_SIZE), chunk.uav * chunk.step]), axis=0)
        rows = rows_at(chunk, chunk.stamp + edges[1:] - chunk.step)
        for axis in range(UAV_SIZE):
            rows[:, axis] = np.diff(np.interp(edges, chunk.step * np.arange(steps + 1), path[:, axis])) / step
        return actions_from_si(rows, state, None, self._units)
