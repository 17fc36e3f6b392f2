"""What in a dataset's numbers its owner should look at."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from airvla_ros.data.spread import Spread
from airvla_ros.spec.conventions import Conventions
from airvla_ros.spec.signals import Array

_DRIFT, _CREEPING = 0.002, 0.06  # m/s


def still_columns(kind: str, names: Sequence[str], spread: Spread, least_scale: Array | None) -> Iterator[str]:
    """Where the unit is unknown, so is `least_scale`, and a column can only be compared with its own size."""
    (least, most), (low, high) = spread.extremes(), spread.percentiles()
    if least_scale is None:
        least_scale = np.maximum(1e-3 * np.maximum(np.abs(least), np.abs(most)), 1e-6)
    constant = least == most
    for verdict, columns in (("constant", constant), ("nearly constant", ~constant & (high - low < 2 * least_scale))):
        if columns.any():
            yield f"{kind} is {verdict} in {', '.join(compress(names, columns))}"


def slow_flight(action: Spread, conventions: Conventions) -> float | None:
    """The top speed, if it is that of steps that are taken for velocities; or of a hover, which looks the same."""
    speed = float(np.abs(action.percentiles())[:, :3].max())
    return speed if conventions.uav_action == "velocity" and _DRIFT < speed < _CREEPING else None
