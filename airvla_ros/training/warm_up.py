"""Pretraining for nano's stem. It stands in for the pretraining that π0.5 arrives with."""

import functools

import torch
from torch import Tensor, nn
from torch.nn import functional

from airvla_ros.model.network import Network
from airvla_ros.model.stem import HeatMaps, KeypointStem, Locator
from airvla_ros.spec.progress import progress
from airvla_ros.training.frames import Frames, model_images
from airvla_ros.training.stages import Plan, Schedule, Stage, optimise

SCHEDULES = {
    "locator": Schedule(steps=3000, batch=16, peak_rate=6e-3, warmup=50, final_rate=5e-5),
    "summary": Schedule(steps=6000, batch=256, peak_rate=1e-3, warmup=100, final_rate=1e-5),
}
_LOCATOR_FRAMES = 24_000  # about 2 GB; neighbouring frames teach it little more


def heat_map_loss(
    grid: HeatMaps, absent: Tensor, logits: Tensor, labels: Tensor, weights: Tensor | float = 1
) -> Tensor:
    """Match a Gaussian as wide as the thing looks, or `absent`, and put the mean on its centre."""
    visible = labels[..., 2:].isfinite()
    centre, radius = labels.nan_to_num().split([2, 1], -1)
    cell = 2 / len(grid.cells) ** 0.5
    spread = (0.45 * radius).clamp(min=0.5 * cell)
    blob = (-torch.cdist(centre, grid.cells).square() / (2 * spread.square())).softmax(-1)
    wanted = torch.cat([blob * visible, ~visible], -1)
    predicted = torch.cat([logits, absent.expand(len(logits), -1, -1, -1)], -1).log_softmax(-1)
    miss = (logits.softmax(-1) @ grid.cells - centre).abs() * visible
    return (weights * functional.kl_div(predicted, wanted, reduction="none").sum(-1)).mean() + 10 * miss.mean()


def _train_locator(locator: Locator, frames: Frames, stage: Stage) -> None:
    @functools.cache  # a finished stage never asks
    def samples() -> tuple[Tensor, Tensor, Tensor]:
        stride, episodes = len(frames) // _LOCATOR_FRAMES + 1, frames.training_episodes
        images, labels, sources = [], [], []
        for index in progress(episodes.tolist(), "images", len(episodes)):
            episode = frames.dataset.read(index, slice(index % stride, None, stride), labels=["keypoints"])
            images.append(torch.from_numpy(model_images(episode, frames.manifest)))
            labels.append(torch.from_numpy(episode.labels["keypoints"]))
            sources += [index] * len(episode.labels["keypoints"])
        return torch.cat(images), torch.cat(labels), torch.tensor(sources)

    def loss(batch: int) -> Tensor:
        images, labels, sources = samples()
        chosen = torch.randint(len(images), (batch,))
        return heat_map_loss(
            locator, locator.absent, locator.logits(images[chosen], *frames.prompts(sources[chosen])), labels[chosen]
        )

    optimise(locator, loss, *stage)


def locate_keypoints(network: Network, frames: Frames, plan: Plan) -> Tensor:
    """Train the locator and give the keypoints of every frame, so that later stages never touch an image."""
    assert isinstance(network.vision, KeypointStem)
    locator = network.vision.locator
    _train_locator(locator, frames, plan["locator"])

    def locate(episode: int) -> Tensor:
        batches = torch.from_numpy(model_images(frames.dataset.read(episode), frames.manifest)).split(16)
        return torch.cat([locator(batch, *frames.prompts(torch.full((len(batch),), episode))) for batch in batches])

    return frames.cached(plan.folder / "keypoints.safetensors", locate)


def train_summary(network: Network, frames: Frames, features: Tensor, plan: Plan) -> None:
    """Regress the chunk through a head that is then thrown away, so that the tokens hold what the expert needs."""
    config, rows, summary = network.config, frames.training_rows, network.vision.get_submodule("summary")
    with torch.no_grad():
        width = summary(features[:1], frames.state[:1]).numel()
    torch.manual_seed(plan.seed)
    head = nn.Linear(width, config.horizon * config.action_width)

    def loss(batch: int) -> Tensor:
        chosen = rows[torch.randint(len(rows), (batch,))]
        actions, weights = frames.chunks(chosen)
        predicted = head(summary(features[chosen], frames.state[chosen]).flatten(1)).view_as(actions)
        return (weights * functional.smooth_l1_loss(predicted, actions, reduction="none", beta=0.05)).mean()

    optimise(nn.ModuleDict({"summary": summary, "head": head}), loss, *plan["summary"])
