"""Teach the scene stem to see. Objects fill a hundredth of a view, so it learns mostly from crops around them."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from airvla_ros.data.annotations import UNLABELLED
from airvla_ros.model.scene_stem import STRIDE, Detector, SceneStem
from airvla_ros.model.siglip import to_planes
from airvla_ros.model.stem import HeatMaps
from airvla_ros.spec.progress import progress
from airvla_ros.training.frames import Frames, model_images
from airvla_ros.training.stages import Stage, optimise
from airvla_ros.training.warm_up import heat_map_loss

SEEN_LABELS = ("things", "shapes")
FRAMES_A_PASS = 8  # more would not stay in the processor's cache
_CROP, _JITTER = 40, STRIDE  # pixels
_CROPS_A_FRAME = 24  # in each view, for each whole frame of a batch
_SAMPLED_FRAMES = 12_000  # about 1 GB of crops, however large the dataset
_SAMPLED_FRAMES_A_STEP = 4  # so that a short stage does not spend its time on frames that it never draws
_PIXEL_NOISE = 6.0  # grey levels at most, on a quarter of the images
_MISTAKING_AN_ABSENT_THING = 0.05  # costs little: an apple may pass for a red ball until the inspector has looked
_LEAST_PRESENCE = 0.1  # of a find that is worth inspecting
_NEAR = 0.05  # of half the image, beyond a thing's radius


def _read(frames: Frames, episode: int, stride: int) -> tuple[Tensor, Tensor, Tensor]:
    """Images, and the labels `things` and `shapes`."""
    first = int(torch.randint(min(stride, frames.dataset.lengths[episode]), ()))
    rows = frames.dataset.read(episode, slice(first, None, stride), labels=SEEN_LABELS)
    things, shapes = (torch.from_numpy(rows.labels[name]) for name in SEEN_LABELS)
    return torch.from_numpy(model_images(rows, frames.manifest)), things, shapes


def _sample(frames: Frames, label: str, stage: Stage) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    stride = len(frames) // min(_SAMPLED_FRAMES, _SAMPLED_FRAMES_A_STEP * stage.schedule.steps) + 1
    for episode in progress(frames.training_episodes.tolist(), label, len(frames.training_episodes)):
        yield _read(frames, episode, stride)


def _weights(things: Tensor, small: int) -> Tensor:
    """[frames, things]."""
    counts = things[..., 2].isfinite().any(1) | (torch.arange(things.shape[2]) >= small)
    return torch.where(counts, 1.0, _MISTAKING_AN_ABSENT_THING)


def _noisy(images: Tensor) -> Tensor:
    images = images.float()
    images[::4] += _PIXEL_NOISE * torch.rand(()) * torch.randn(images.shape[-3:])
    return images


class _Examples:
    """Columns of equal length. The rows of rare `subjects` are drawn more often than they were met."""

    def __init__(self, parts: list[tuple[Tensor, ...]]) -> None:
        subjects, *self._columns = (torch.cat(column) for column in zip(*parts, strict=True))
        self._odds = (subjects.bincount()[subjects].double() ** -0.7).cumsum(0)

    def draw(self, count: int) -> list[Tensor]:
        chosen = torch.searchsorted(self._odds, torch.rand(count, dtype=torch.float64) * self._odds[-1])
        return [column[chosen] for column in self._columns]


def _crops(frames: Frames, small: int, stage: Stage) -> list[_Examples]:
    """For each view: pixels around a small thing, where things lie in those pixels, and their weights."""
    side, wide = frames.manifest.network.image_size, _CROP + _JITTER
    found: list[list[tuple[Tensor, ...]]] = [[] for _ in frames.manifest.cameras]
    with torch.random.fork_rng(devices=[]):  # cut in the first step that runs, whichever that is
        torch.manual_seed(stage.seed)
        for images, things, _ in _sample(frames, "crops", stage):
            weights = _weights(things, small)[:, :small]
            places = (things[:, :, :small] + torch.tensor([1, 1, 0])) * side / 2
            windows = images.unfold(2, wide, 1).unfold(3, wide, 1).movedim(4, -1)
            for view, parts in enumerate(found):
                frame, thing = places[:, view, :, 2].isfinite().nonzero().T
                corner = (places[frame, view, thing, :2].long() - wide // 2).clamp(0, side - wide)
                within = places[frame, view] - functional.pad(corner, (0, 1))[:, None]
                parts.append(
                    (thing, windows[frame, view, corner[:, 1], corner[:, 0]].contiguous(), within, weights[frame])
                )
    return [_Examples(found.pop(0)) for _ in frames.manifest.cameras]


def train_detector(detector: Detector, small: int, frames: Frames, stage: Stage) -> None:
    """The first `small` things are those that fit in a crop."""
    crops = functools.cache(lambda: _crops(frames, small, stage))  # a finished stage never asks
    crop_grid = HeatMaps(1, 1, _CROP // STRIDE)

    def summed(grid: HeatMaps, images: Tensor, things: Tensor, weights: Tensor) -> Tensor:
        count = things.shape[2]
        logits = detector.logits(to_planes(images))[:, :, :count]
        return count * heat_map_loss(grid, detector.absent[:, :count], logits, things, weights)

    def loss(batch: int) -> Tensor:
        views = [view.draw(batch * _CROPS_A_FRAME) for view in crops()]
        pixels, places, weights = (torch.stack(column, 1) for column in zip(*views, strict=True))
        left, top = torch.randint(_JITTER, (2,)).tolist()
        things = (places - torch.tensor([left, top, 0])) * 2 / _CROP - torch.tensor([1, 1, 0])
        things[things[..., :2].abs().amax(-1) > 1] = torch.nan
        cropped = summed(crop_grid, _noisy(pixels[:, :, top : top + _CROP, left : left + _CROP]), things, weights)
        # Whole frames all come from one episode, since opening it costs more than reading a frame.
        episode = int(frames.training_episodes[torch.randint(len(frames.training_episodes), ())])
        images, things, _ = _read(frames, episode, -(-frames.dataset.lengths[episode] // batch))
        return cropped + 0.4 * summed(detector, images, things, _weights(things, small)[:, None])

    optimise(detector, loss, *stage)


def _look(stem: SceneStem, images: Tensor) -> tuple[Tensor, Tensor]:
    """The keypoint of each small thing, and the pixels around it."""
    planes = to_planes(images)
    keypoints = stem.detector(planes)[:, :, : -stem.landmarks]
    return keypoints, ((stem.inspector.glimpses(planes, keypoints) + 1) * 127.5).round().byte()


@torch.no_grad()
def _glimpses(stem: SceneStem, frames: Frames, stage: Stage) -> _Examples:
    """Of what the detector finds: the pixels, what it took them for, whether rightly, and the shape if so."""
    parts: list[tuple[Tensor, ...]] = []
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(stage.seed)
        for images, things, shapes in _sample(frames, "glimpses", stage):
            looks = (_look(stem, batch) for batch in images.split(FRAMES_A_PASS))
            keypoints, pixels = (torch.cat(column) for column in zip(*looks, strict=True))
            presence = keypoints[..., -1]
            frame, view, thing = (presence >= presence.max().clamp(max=_LEAST_PRESENCE)).nonzero().T
            found, truth = keypoints[frame, view, thing], things[frame, view, thing]
            right = (found[:, :2] / found[:, 3:] - truth[:, :2]).norm(dim=-1) < truth[:, 2] + _NEAR
            shape = torch.where(right, shapes[frame, thing].long(), UNLABELLED)
            parts.append((thing, pixels[frame, view, thing], thing, right, shape))
    return _Examples(parts)


def train_inspector(stem: SceneStem, frames: Frames, stage: Stage) -> None:
    glimpses = functools.cache(lambda: _glimpses(stem, frames, stage))

    def loss(batch: int) -> Tensor:
        pixels, thing, right, shape = glimpses().draw(batch)
        shapes, things = stem.inspector.logits(_noisy(pixels.flip(-1) if torch.rand(()) < 0.5 else pixels) / 127.5 - 1)
        confusion = functional.cross_entropy(shapes, shape, ignore_index=UNLABELLED, reduction="sum") / batch
        return confusion + functional.binary_cross_entropy_with_logits(
            things[torch.arange(batch), thing], right.float()
        )

    optimise(stem.inspector, loss, *stage)
