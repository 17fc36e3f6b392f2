"""A dataset's normalisation."""

import numpy as np

from airvla_ros.data.datasets import Dataset
from airvla_ros.spec.bundle import Normalisation
from airvla_ros.transforms.actions import fit_normalisation


def normalisations(dataset: Dataset) -> tuple[Normalisation, Normalisation]:
    """Of the state, and of the action."""
    episodes = [dataset.read(index, images=False) for index in range(len(dataset))]
    state, action = np.concatenate([e.state for e in episodes]), np.concatenate([e.action for e in episodes])
    return fit_normalisation(state), fit_normalisation(action)
