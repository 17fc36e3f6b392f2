"""What in a dataset's numbers its owner should look at."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from airvla_ros.data.spread import Spread
from airvla_ros.spec.conventions import UAV_SIZE, Conventions
from airvla_ros.spec.signals import Array
from airvla_ros.transforms.actions import uav_factors

_FASTEST = np.array([10, 10, 10, 5])  # m/s and rad/s


def still_columns(kind: str, names: Sequence[str], spread: Spread, least_scale: Array | None) -> Iterator[str]:
    """Where the unit is unknown, so is `least_scale`, and a column can only be compared with its own size."""
    (least, most), (low, high) = spread.extremes(), spread.percentiles()
    if least_scale is None:
        least_scale = np.maximum(1e-3 * np.maximum(np.abs(least), np.abs(most)), 1e-6)
    constant = least == most
    for verdict, columns in (("constant", constant), ("nearly constant", ~constant & (high - low < 2 * least_scale))):
        if columns.any():
            yield f"{kind} is {verdict} in {', '.join(compress(names, columns))}"


def unlikely_units(state: Spread, action: Spread, conventions: Conventions) -> Iterator[str]:
    ends = sorted((conventions.gripper.open, conventions.gripper.closed))
    margin = (ends[1] - ends[0]) / 2
    for kind, spread in (("state", state), ("action", action)):
        low, high = (row[-1] for row in spread.percentiles())
        if low < ends[0] - margin or high > ends[1] + margin:
            yield (
                f"the gripper's {kind} runs from {low:.3g} to {high:.3g}, but it is said to be open at"
                f" {conventions.gripper.open:g} and closed at {conventions.gripper.closed:g}"
            )
    speeds = np.abs(action.percentiles()).max(axis=0)[:UAV_SIZE] * uav_factors(conventions)
    if (speeds > _FASTEST).any():
        yield (
            f"the aircraft would fly at {speeds[:3].max():.3g} m/s and turn at {speeds[3]:.3g} rad/s;"
            " check uav_action and yaw_unit"
        )
