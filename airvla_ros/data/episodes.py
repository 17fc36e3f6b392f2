"""Demonstrations: one HDF5 file an episode, in the AIR-VLA benchmark's layout, beside a `dataset.json`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import h5py
import numpy as np

from airvla_ros.spec.conventions import Conventions
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.files import Document, atomic, read_document
from airvla_ros.spec.signals import Array

DESCRIPTION_FILE = "dataset.json"


class DatasetDescription(Document):
    format_version: Literal[1] = 1
    conventions: Conventions


@dataclass(frozen=True)
class Episode:
    """One row a frame, in the dataset's own conventions."""

    instruction: str
    images: dict[str, Array]
    state: Array
    action: Array
    labels: dict[str, Array] = field(default_factory=dict)  # training targets, which only our simulator gives

    @property
    def disturbed(self) -> Array:
        """Where something other than `action` was flown."""
        return self.labels.get("disturbed", np.zeros(len(self.action), bool))


def write_episode(episode: Episode, step_rate: float, path: Path) -> None:
    with atomic(path) as draft, h5py.File(draft, "w") as file:
        for camera, frames in episode.images.items():
            name = f"observations/images/{camera}_rgb"
            file.create_dataset(name, data=frames, chunks=(1, *frames.shape[1:]), compression="lzf")
        file["observations/state"] = episode.state.astype(np.float32)
        file["action"] = episode.action.astype(np.float32)
        file["timestamps"] = np.arange(len(episode.action)) / step_rate
        file["task"] = episode.instruction
        for name, rows in episode.labels.items():
            file[f"labels/{name}"] = rows


class Dataset:
    def __init__(self, folder: Path) -> None:
        self.conventions = read_document(DatasetDescription, folder / DESCRIPTION_FILE).conventions
        self.paths = sorted(folder.glob("episode_*.hdf5"))
        if not self.paths:
            raise InputError(f"{folder} holds no episode_*.hdf5")

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, index: int, frames: slice = slice(None), images: bool = True) -> Episode:
        cameras = self.conventions.cameras if images else ()
        try:
            with h5py.File(self.paths[index]) as file:
                return Episode(
                    instruction=file["task"][()].decode(),
                    images={camera: file[f"observations/images/{camera}_rgb"][frames] for camera in cameras},
                    state=file["observations/state"][frames],
                    action=file["action"][frames],
                    labels={name: rows[frames] for name, rows in file.get("labels", {}).items()},
                )
        except (OSError, KeyError) as error:
            raise InputError(f"{self.paths[index]} is damaged: {error}") from error
