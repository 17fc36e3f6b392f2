"""Teach the scene stem's detector. Objects fill a hundredth of a view, so it mostly sees crops around them."""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from airvla_ros.data.annotations import UNLABELLED
from airvla_ros.model.scene_stem import STRIDE, Detector
from airvla_ros.model.stem import HeatMaps
from airvla_ros.spec.progress import progress
from airvla_ros.training.frames import Frames, model_images
from airvla_ros.training.stages import Stage, optimise
from airvla_ros.training.warm_up import heat_map_loss

_CROP, _JITTER = 40, STRIDE  # pixels
_CROPS_A_FRAME = 24  # in each view, for each whole frame of a batch
_CROPPED_FRAMES = 16_000  # about 800 MB, however large the dataset
_PIXEL_NOISE = 6.0  # grey levels at most, on a quarter of the images


class _Crops:
    """Those of one view, each centred on a small thing."""

    def __init__(
        self, pixels: list[np.ndarray], things: list[np.ndarray], shapes: list[np.ndarray], subjects: list[int]
    ):
        self._pixels, self._things, self._shapes = (
            torch.from_numpy(np.array(part)) for part in (pixels, things, shapes)
        )
        # Rare things come up more often than they were met.
        self._odds = torch.from_numpy(np.cumsum(np.bincount(subjects)[subjects] ** -0.7))

    def draw(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        chosen = torch.searchsorted(self._odds, torch.rand(count, dtype=torch.float64) * self._odds[-1])
        left, top = torch.randint(_JITTER, (2,)).tolist()
        things = (self._things[chosen] - torch.tensor([left, top, 0])) * 2 / _CROP - torch.tensor([1, 1, 0])
        things[things[..., :2].abs().amax(-1) > 1] = torch.nan
        return self._pixels[chosen, top : top + _CROP, left : left + _CROP], things, self._shapes[chosen]


def _cut_crops(frames: Frames, small: int, seed: int) -> list[_Crops]:
    side, wide = frames.manifest.network.image_size, _CROP + _JITTER
    stride, rng = len(frames) // _CROPPED_FRAMES + 1, np.random.default_rng(seed)
    found: list[list[tuple]] = [[] for _ in frames.manifest.cameras]
    for index in progress(frames.training_episodes.tolist(), "crops", len(frames.training_episodes)):
        episode = frames.dataset.read(
            index, slice(int(rng.integers(min(stride, frames.dataset.lengths[index]))), None, stride)
        )
        images = model_images(episode, frames.manifest)
        things = (episode.labels["things"][:, :, :small] + np.array([1, 1, 0], np.float32)) * side / 2  # in pixels
        for frame, view, thing in np.argwhere(np.isfinite(things[..., 2])):
            left, top = corner = np.clip(things[frame, view, thing, :2].astype(int) - wide // 2, 0, side - wide)
            pixels = images[frame, view, top : top + wide, left : left + wide].copy()
            within = things[frame, view] - np.array([*corner, 0], np.float32)
            found[view].append((pixels, within, episode.labels["shapes"][frame, :small], thing))
    return [_Crops(*map(list, zip(*crops, strict=True))) for crops in found]


def _whole_frames(frames: Frames, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """From one episode, since opening it costs more than reading a frame."""
    index = int(frames.training_episodes[torch.randint(len(frames.training_episodes), ())])
    stride = -(-frames.dataset.lengths[index] // count)
    episode = frames.dataset.read(index, slice(int(torch.randint(stride, ())), None, stride))
    images, shapes = (
        torch.from_numpy(model_images(episode, frames.manifest)),
        torch.from_numpy(episode.labels["shapes"]),
    )
    return images, torch.from_numpy(episode.labels["things"]), shapes[:, None].expand(-1, images.shape[1], -1)


def _loss(detector: Detector, grid: HeatMaps, images: Tensor, things: Tensor, shapes: Tensor) -> Tensor:
    count = things.shape[2]
    places, seen_shapes = (logits[:, :, :count] for logits in detector.logits(images))
    shown = things[..., 2].isfinite() & (shapes != UNLABELLED)
    confusion = functional.cross_entropy(seen_shapes[shown], shapes[shown].long(), reduction="sum") / shown.numel()
    return count * (heat_map_loss(grid, detector.absent[:, :count], places, things) + 2 * confusion)


def train_detector(detector: Detector, small: int, frames: Frames, stage: Stage) -> None:
    """The first `small` things are those that fit in a crop."""
    crops = functools.cache(lambda: _cut_crops(frames, small, stage.seed))  # a finished stage never asks
    crop_grid = HeatMaps(1, 1, _CROP // STRIDE)

    def loss(batch: int) -> Tensor:
        views = [view.draw(batch * _CROPS_A_FRAME) for view in crops()]
        pixels, things, shapes = (torch.stack(part, 1) for part in zip(*views, strict=True))
        pixels = pixels.float()
        pixels[::4] += _PIXEL_NOISE * torch.rand(()) * torch.randn(pixels.shape[2:])
        return _loss(detector, crop_grid, pixels, things, shapes) + 0.25 * _loss(
            detector, detector, *_whole_frames(frames, batch)
        )

    optimise(detector, loss, *stage)
