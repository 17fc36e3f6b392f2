"""A dataset's normalisation."""

import numpy as np

from airvla_ros.data.datasets import Dataset
from airvla_ros.data.spread import Spread
from airvla_ros.spec.bundle import Normalisation
from airvla_ros.spec.signals import Array
from airvla_ros.transforms.actions import least_scales, normalisation_between


def normalisations(dataset: Dataset) -> tuple[Normalisation, Normalisation]:
    """Of the state, and of the action. Opening the dataset has already read all that they need."""
    least = least_scales(dataset.conventions)
    return _fit(dataset.state_spread, least[-dataset.conventions.state_size :]), _fit(dataset.action_spread, least)


def _fit(spread: Spread, least_scale: Array) -> Normalisation:
    low, high = spread.percentiles()
    # A column that moves in under 1 frame in 100 looks constant, and those frames would be enormous.
    farthest = np.abs(np.array(spread.extremes()) - (low + high) / 2).max(axis=0)
    least_scale = np.where((high - low) / 2 < least_scale, np.maximum(farthest, least_scale), least_scale)
    return normalisation_between(low, high, least_scale)
