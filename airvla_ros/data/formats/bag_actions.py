"""Actions from what the aircraft did, since a pilot's sticks and a leader arm are seldom in the bag."""

import array

import numpy as np

from airvla_ros.control.matching import Proprioception
from airvla_ros.spec.robot import Gripper
from airvla_ros.spec.signals import Array
from airvla_ros.transforms.frames import rotate_about_z

# As shares of the finger's travel.
_TURNED = 0.1  # it is closing, or opening, once it has gone this far the other way
_AT_REST = 0.05  # a second


class Motion:
    """Samples with their own stamps, which may lie a period from the views' and would make speeds jitter."""

    def __init__(self) -> None:
        self._tracks: dict[int | str, array.array[float]] = {}
        self._joints = 0

    def add(self, body: Proprioception, stamp: float, start: float, gripper_command: float) -> None:
        """The command is NaN if none has been seen."""
        assert body.odometry is not None
        time, odometry = body.odometry.nearest(stamp)
        samples: dict[int | str, tuple[float, float]] = dict(
            enumerate(stream.nearest(stamp) for stream in body.joints.values())
        )
        samples |= {axis: (time, value) for axis, value in zip("xyzw", (*odometry.position, odometry.yaw), strict=True)}
        samples["command"] = stamp, gripper_command
        self._joints = len(body.joints)
        for key, (time, value) in samples.items():
            self._tracks.setdefault(key, array.array("d")).extend((time - start, value))

    def actions(self, steps: int, rate: float, gripper: Gripper, squeeze: bool) -> Array:
        """The velocity over each step, in the heading at its start, and the joints and the gripper at its end."""
        times = np.arange(steps + 1) / rate
        pose = np.column_stack([self._at(axis, times) for axis in "xyzw"])
        uav = rotate_about_z(np.diff(pose, axis=0) * rate, -pose[:-1, 3])
        joints = np.column_stack([self._at(joint, times) for joint in range(self._joints)])
        finger = _squeezed(joints[:, -1], rate, gripper) if squeeze else joints[1:, -1]
        stamps, commands = self._track("command")
        commanded = commands[np.searchsorted(stamps, times[1:] - 0.5 / rate, "right") - 1]
        return np.column_stack([uav, joints[1:, :-1], np.where(np.isnan(commanded), finger, commanded)])

    def _track(self, key: int | str) -> Array:
        return np.reshape(self._tracks[key], (-1, 2)).T

    def _at(self, key: int | str, times: Array) -> Array:
        stamps, values = self._track(key)
        stamps, first = np.unique(stamps, return_index=True)
        values = np.unwrap(values[first]) if key == "w" else values[first]
        if len(stamps) > 1:  # an episode's ends may lie just outside the samples, and held values would read as a stop
            slopes = np.diff(values)[[0, -1]] / np.diff(stamps)[[0, -1]]
            stamps, values = (
                np.r_[stamps[0] - 1, stamps, stamps[-1] + 1],
                np.r_[values[0] - slopes[0], values, values[-1] + slopes[1]],
            )
        return np.asarray(np.interp(times, stamps, values))


def _squeezed(positions: Array, rate: float, gripper: Gripper) -> Array:
    """A finger stops at the object's width. Told to go only there, it would hold the object with no force."""
    opening = (positions - gripper.closed) / (gripper.open - gripper.closed)
    targets, closing, turned_at = positions[1:].copy(), False, opening[0]
    for step, now in enumerate(opening[1:]):
        turned_at = min(turned_at, now) if closing else max(turned_at, now)
        if abs(now - turned_at) > _TURNED:
            closing, turned_at = not closing, now
        # Once it has stopped, until it opens: noise must not let the object go.
        holding = step > 0 and targets[step - 1] == gripper.closed
        if closing and (holding or abs(now - opening[step]) * rate < _AT_REST):
            targets[step] = gripper.closed
    return targets
