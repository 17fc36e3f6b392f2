"""Check chunks, and play them one into the next."""

import math
from dataclasses import replace

import numpy as np

from airvla_ros.control.timeline import end_of, row_to_fly
from airvla_ros.spec.conventions import UAV_SIZE
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.signals import ActionChunk, Array

_BLEND_TIME = 0.1
_LONGEST_CHUNK = 30.0  # seconds
_LARGEST_VALUE = 1e6


def checked(chunk: ActionChunk, joint_names: tuple[str, ...]) -> ActionChunk:
    """The chunk with its joints in the controller's order. One bad value refuses all of it."""
    if sorted(chunk.joint_names) != sorted(joint_names):
        raise InputError(
            f"the chunk's joints are {', '.join(chunk.joint_names[:16]) or 'none'}, not those of arm.joints"
        )
    steps = len(chunk.gripper)
    if not steps or chunk.uav.shape != (steps, UAV_SIZE) or chunk.joints.shape != (steps, len(joint_names)):
        raise InputError("the chunk's arrays are empty or differ in their number of steps")
    if not (1e-4 <= chunk.step <= _LONGEST_CHUNK / steps and math.isfinite(chunk.stamp)):
        raise InputError(f"the chunk's {steps} steps of {chunk.step:g} s are not a usable duration")
    for name in ("uav", "joints", "gripper"):
        if not (usable := np.abs(getattr(chunk, name)) < _LARGEST_VALUE).all():
            raise InputError(f"the chunk is not finite in {name} at step {np.argwhere(~usable)[0, 0]}")
    if chunk.progress is not None and not 0 <= chunk.progress <= 1:
        raise InputError(f"the chunk's progress is {chunk.progress:g}, not from 0 to 1")
    order = [chunk.joint_names.index(name) for name in joint_names]
    return replace(chunk, joints=chunk.joints[:, order], joint_names=joint_names)


class Playback:
    def __init__(self) -> None:
        self.chunk: ActionChunk | None = None

    def start(self, chunk: ActionChunk, now: float) -> None:
        """The gap between the old chunk and the new one fades out, so that the output does not jump."""
        old = self.row(now)
        self.chunk, self._joined_at = chunk, now
        self._gap: Array | float = 0 if old is None else old - row_to_fly(chunk, now)

    def row(self, now: float) -> Array | None:
        """None once there is nothing left to play."""
        if self.chunk is None or now > end_of(self.chunk):
            return None
        fade = min(max(1 - (now - self._joined_at) / _BLEND_TIME, 0), 1)
        return row_to_fly(self.chunk, now) + fade * self._gap
