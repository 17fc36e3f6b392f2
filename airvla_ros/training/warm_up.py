"""Pretraining for nano's stem. It stands in for the pretraining that π0.5 arrives with."""

import functools
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from airvla_ros.model.stem import Locator, Summary
from airvla_ros.spec.progress import progress
from airvla_ros.training.frames import Frames, model_images
from airvla_ros.training.stages import Schedule, optimise

_LOCATOR_FRAMES = 24_000  # about 2 GB; neighbouring frames teach it little more


def _keypoint_loss(locator: Locator, logits: Tensor, labels: Tensor) -> Tensor:
    """Match a Gaussian as wide as the thing looks, or `absent`, and put the mean on its centre."""
    visible = labels[..., 2:].isfinite()
    centre, radius = labels.nan_to_num().split([2, 1], -1)
    cell = 2 / len(locator.cells) ** 0.5
    spread = (0.45 * radius).clamp(min=0.5 * cell)
    blob = (-torch.cdist(centre, locator.cells).square() / (2 * spread.square())).softmax(-1)
    wanted = torch.cat([blob * visible, ~visible], -1)
    predicted = torch.cat([logits, locator.absent.expand(len(logits), -1, -1, -1)], -1).log_softmax(-1)
    miss = (logits.softmax(-1) @ locator.cells - centre).abs() * visible
    return functional.kl_div(predicted, wanted, reduction="none").sum(-1).mean() + 10 * miss.mean()


def train_locator(
    locator: Locator, frames: Frames, episodes: Tensor, schedule: Schedule, checkpoint: Path, seed: int
) -> None:
    @functools.cache  # a finished stage never asks
    def samples() -> tuple[Tensor, Tensor, Tensor]:
        stride = len(frames.episode) // _LOCATOR_FRAMES + 1
        images, labels, sources = [], [], []
        for index in progress(episodes.tolist(), "images", len(episodes)):
            episode = frames.dataset.read(index, slice(index % stride, None, stride))
            images.append(torch.from_numpy(model_images(episode, frames.manifest)))
            labels.append(torch.from_numpy(episode.labels["keypoints"]))
            sources += [index] * len(episode.labels["keypoints"])
        return torch.cat(images), torch.cat(labels), torch.tensor(sources)

    def loss(batch: int) -> Tensor:
        images, labels, sources = samples()
        chosen = torch.randint(len(images), (batch,))
        return _keypoint_loss(locator, locator.logits(images[chosen], *frames.prompts(sources[chosen])), labels[chosen])

    optimise(locator, loss, schedule, checkpoint, seed)


@torch.no_grad()
def locate_all(locator: Locator, frames: Frames) -> Tensor:
    """The keypoints of every frame. The locator is frozen from here on, so later stages never touch an image."""
    keypoints = []
    for index in progress(range(len(frames.dataset)), "keypoints", len(frames.dataset)):
        images = torch.from_numpy(model_images(frames.dataset.read(index), frames.manifest))
        for batch in images.split(16):
            keypoints.append(locator(batch, *frames.prompts(torch.full((len(batch),), index))))
    return torch.cat(keypoints)


def train_summary(
    summary: Summary, frames: Frames, keypoints: Tensor, rows: Tensor, schedule: Schedule, checkpoint: Path, seed: int
) -> None:
    """Regress the chunk through a head that is then thrown away, so that the tokens hold what the expert needs."""
    manifest = frames.manifest
    head = nn.Linear(summary.outputs.out_features, manifest.network.horizon * manifest.action_size)

    def loss(batch: int) -> Tensor:
        chosen = rows[torch.randint(len(rows), (batch,))]
        actions, weights = frames.chunks(chosen)
        predicted = head(summary(keypoints[chosen], frames.state[chosen]).flatten(1)).view_as(actions)
        return (weights * functional.smooth_l1_loss(predicted, actions, reduction="none", beta=0.05)).mean()

    optimise(nn.ModuleDict({"summary": summary, "head": head}), loss, schedule, checkpoint, seed)
