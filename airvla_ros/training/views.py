"""What the network is shown of a frame: features from a cache, or images that workers fetch ahead."""

from collections.abc import Callable, Iterable, Iterator, Sequence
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

_MOST_LOST = 0.1  # of what was asked for


class Shown(NamedTuple):
    views: Tensor
    whole: Tensor  # for each frame, whether it could be read


class Views(Protocol):
    cached: bool
    rows: Tensor  # the frame of each sample

    def __call__(self, batches: Iterable[Tensor]) -> Iterator[Shown]:
        """For each batch of samples, in order."""


class CachedViews:
    cached = True

    def __init__(self, features: Tensor, rows: Tensor) -> None:
        self._features, self.rows = features, rows

    def __call__(self, batches: Iterable[Tensor]) -> Iterator[Shown]:
        return (Shown(self._features[samples], torch.ones(len(samples), dtype=torch.bool)) for samples in batches)


class _Fetching(Dataset):
    def __init__(self, read: Callable[[int], tuple[Array, str]]) -> None:
        self._read = read

    def __getitem__(self, index: int) -> tuple[Array, str]:
        return self._read(index)


def fetched_ahead(read: Callable[[int], tuple[Array, str]], batches: Iterable[list[int]], workers: int) -> DataLoader:
    """`read` gives images, and what is wrong with them."""
    return DataLoader(
        _Fetching(read),
        batch_sampler=batches,
        num_workers=workers,
        # As arrays, since tensors would travel through shared memory, of which a container has too little.
        collate_fn=lambda items: (np.stack([images for images, _ in items]), [problem for _, problem in items]),
        worker_init_fn=lambda _: cv2.setNumThreads(0),
        # The workers share the mapped frames and the opened dataset, neither of which can be sent to them.
        multiprocessing_context="fork" if workers else None,
        generator=torch.Generator(),  # or it would draw from the step's own random numbers
    )


class Losses:
    """Names what could not be read, and stops the run when that is too much."""

    def __init__(self, things: str, least_asked: int, named: set[str]) -> None:
        """`named` holds the problems that have been printed already."""
        self._things, self._least_asked, self._named = things, least_asked, named
        self._asked = self._lost = 0

    def count(self, problems: Sequence[str]) -> None:
        for problem in filter(None, problems):
            self._lost += 1
            if problem not in self._named:
                self._named.add(problem)
                console.print(f"skipping {self._things}: {problem}")
        self._asked += len(problems)
        if self._lost > _MOST_LOST * max(self._asked, self._least_asked):
            raise InputError(
                f"{self._lost} of {self._asked} {self._things} could not be read; remove the episodes named above"
            )


class StreamedViews:
    cached = False

    def __init__(self, frames: Frames, workers: int) -> None:
        self._frames, self._workers, self.rows = frames, workers, torch.arange(len(frames))
        self._named: set[str] = set()

    def _read(self, row: int) -> tuple[Array, str]:
        try:
            return self._frames.images(row), ""
        except InputError as error:
            manifest = self._frames.manifest
            side = manifest.network.image_size
            return np.zeros((len(manifest.cameras), side, side, 3), np.uint8), str(error)

    def __call__(self, batches: Iterable[Tensor]) -> Iterator[Shown]:
        losses = Losses("frames", least_asked=100, named=self._named)
        for images, problems in fetched_ahead(self._read, (rows.tolist() for rows in batches), self._workers):
            losses.count(problems)
            yield Shown(torch.from_numpy(images), torch.tensor([not problem for problem in problems]))
