"""What the network is shown of a frame: features from a cache, or images that workers fetch ahead."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from airvla_ros.spec.errors import InputError
from airvla_ros.spec.progress import console
from airvla_ros.spec.signals import Array
from airvla_ros.training.frames import Frames

_MOST_LOST = 0.1  # of the frames asked for
_LEAST_ASKED = 100


class Shown(NamedTuple):
    views: Tensor
    whole: Tensor  # for each frame, whether it could be read


class Views(Protocol):
    cached: bool

    def __call__(self, batches: Iterable[Tensor]) -> Iterator[Shown]:
        """For each batch of rows, in order."""


class CachedViews:
    cached = True

    def __init__(self, features: Tensor) -> None:
        self._features = features

    def __call__(self, batches: Iterable[Tensor]) -> Iterator[Shown]:
        return (Shown(self._features[rows], torch.ones(len(rows), dtype=torch.bool)) for rows in batches)


class _Images(Dataset):
    def __init__(self, frames: Frames) -> None:
        self._frames = frames

    def __getitem__(self, row: int) -> tuple[Array, str]:
        """The images, or black and what is wrong with them."""
        try:
            return self._frames.images(row), ""
        except InputError as error:
            manifest = self._frames.manifest
            side = manifest.network.image_size
            return np.zeros((len(manifest.cameras), side, side, 3), np.uint8), str(error)


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)


class StreamedViews:
    cached = False

    def __init__(self, frames: Frames, workers: int) -> None:
        self._images, self._workers = _Images(frames), workers
        self._named: set[str] = set()

    def __call__(self, batches: Iterable[Tensor]) -> Iterator[Shown]:
        loader = DataLoader(
            self._images,
            batch_sampler=(rows.tolist() for rows in batches),
            num_workers=self._workers,
            worker_init_fn=_start_worker,
            # The workers share the mapped frames and the opened dataset, neither of which can be sent to them.
            multiprocessing_context="fork" if self._workers else None,
            generator=torch.Generator(),  # or it would draw from the step's own random numbers
        )
        asked = lost = 0
        for images, problems in loader:
            for problem in filter(None, problems):
                lost += 1
                if problem not in self._named:
                    self._named.add(problem)
                    console.print(f"skipping frames: {problem}")
            asked += len(problems)
            if lost > _MOST_LOST * max(asked, _LEAST_ASKED):
                raise InputError(f"{lost} of {asked} frames could not be read; remove the episodes named above")
            yield Shown(images, torch.tensor([not problem for problem in problems]))
