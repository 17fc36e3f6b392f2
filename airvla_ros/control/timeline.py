"""Read chunks by time."""

import numpy as np

from airvla_ros.spec.signals import ActionChunk, Array
from airvla_ros.transforms.actions import rows_of

LONGEST_GUIDED = 0.25  # of a chunk
_ROUNDING = 1e-3  # of a step, so that a time meant to be a step's own does not fall just before it


def rows_at(chunk: ActionChunk, times: Array) -> Array:
    """UAV, joint and gripper values side by side, interpolated between steps. The ends are held."""
    rows = rows_of(chunk)
    position = np.clip((times - chunk.stamp) / chunk.step, 0, len(rows) - 1)
    before = position.astype(int)
    after = np.minimum(before + 1, len(rows) - 1)
    return np.asarray(rows[before] + (position - before)[..., None] * (rows[after] - rows[before]))


def row_to_fly(chunk: ActionChunk, time: float) -> Array:
    """The gripper keeps each step's value: interpolated, it would start to close before the hand is there.

    Guidance does interpolate it. Chunks that come faster than their steps would otherwise hand on one value for ever.
    """
    row, step = rows_at(chunk, np.array(time)), int((time - chunk.stamp) / chunk.step + _ROUNDING)
    row[-1] = chunk.gripper[min(max(step, 0), len(chunk.gripper) - 1)]
    return row


def end_of(chunk: ActionChunk) -> float:
    return chunk.stamp + len(chunk.uav) * chunk.step


def overlap(previous: ActionChunk, times: Array, delay: float, trained: bool = False) -> tuple[Array, Array]:
    """What the previous chunk does at a new chunk's times, and how firmly (0 to 1) the new one should agree.

    Steps that will be flown before the new chunk arrives are fixed. The pull then fades within a step.
    Fixing much more makes a policy carry on with its old plan instead of correcting it, so a long delay gets no pull,
    unless the policy was `trained` for it.
    """
    pull = np.clip((times[0] + delay - times) / previous.step + 0.5, 0, 1) * (times < end_of(previous))
    return rows_at(previous, times), pull * (trained or delay <= LONGEST_GUIDED * len(times) * previous.step)
