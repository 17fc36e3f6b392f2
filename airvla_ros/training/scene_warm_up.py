"""Pretraining for the scene stem, on the simulator's labels. Each part learns alone, and then stays frozen."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from airvla_ros.data.annotations import UNLABELLED, Caption
from airvla_ros.model.network import Network
from airvla_ros.model.scene_stem import Reader, SceneStem
from airvla_ros.spec.network import SceneStemSize
from airvla_ros.spec.signals import Array
from airvla_ros.training.frames import Frames, masked, model_images, padded
from airvla_ros.training.scene_detector import FRAMES_A_PASS, SEEN_LABELS, train_detector, train_inspector
from airvla_ros.training.stages import Plan, Schedule, Stage, optimise

SCHEDULES = {
    "detector": Schedule(steps=10_000, batch=2, peak_rate=3e-3, warmup=100, final_rate=2e-5, save_every=1000),
    "inspector": Schedule(steps=18_000, batch=192, peak_rate=3e-3, warmup=100, final_rate=2e-5, save_every=1000),
    "reader": Schedule(steps=3000, batch=64, peak_rate=5e-3, warmup=100, final_rate=3e-5, save_every=500),
    "chooser": Schedule(steps=6000, batch=128, peak_rate=3e-3, warmup=100, final_rate=2e-5, save_every=1000),
    "summary": Schedule(steps=12_000, batch=256, peak_rate=1e-3, warmup=100, final_rate=1e-5, save_every=1000),
}
_PLAN_LABELS = ("referents", "steps", "finished", "step")
LABELS = (*SEEN_LABELS, *_PLAN_LABELS)
_Labels = Callable[[], dict[str, Tensor]]


def _train_reader(reader: Reader, frames: Frames, captions: Sequence[Caption], stage: Stage) -> None:
    @functools.cache  # a short or finished stage never meets most of them
    def encoded(index: int) -> Array:
        return frames.tokenizer.encode(captions[index].text, frames.state[0].numpy())

    def loss(batch: int) -> Tensor:
        chosen = torch.randint(len(captions), (batch,)).tolist()
        tokens, steps = padded([*map(encoded, chosen)]), torch.tensor([captions[index].steps for index in chosen])
        answers = zip(reader(*masked(tokens)), steps.unbind(-1), strict=True)
        return torch.stack([functional.cross_entropy(logits.mT, wanted) for logits, wanted in answers]).sum()

    optimise(reader, loss, *stage)


def _focus(stem: SceneStem, size: SceneStemSize, detections: Tensor, steps: Tensor) -> Tensor:
    """On the labelled step, where flight has the reader's and the chooser's."""
    skill, target, destination = steps.long().unbind(-1)
    things = torch.eye(size.things + 1)[:, :-1]
    return stem.focus(detections, torch.eye(size.skills)[skill], things[target], things[destination])


def _train_chooser(
    stem: SceneStem,
    size: SceneStemSize,
    frames: Frames,
    detections: Tensor,
    labels: _Labels,
    stage: Stage,
) -> None:
    def loss(batch: int) -> Tensor:
        rows = frames.training_rows[torch.randint(len(frames.training_rows), (batch,))]
        seen, state = detections[rows].float(), frames.state[rows]
        fits = stem.chooser(seen, state)
        label = {name: column[rows] for name, column in labels().items()}
        referents = label["referents"].long().clamp(max=fits.shape[-1] - 1)
        total = 5 * functional.cross_entropy(fits.flatten(0, 1), referents.flatten(), ignore_index=UNLABELLED)
        for steps, finished in zip(label["steps"].unbind(1), label["finished"].unbind(1), strict=True):
            done = stem.finished(_focus(stem, size, seen, steps), state)[:, 0]
            total = total + functional.binary_cross_entropy_with_logits(done, finished.float())
        return total

    optimise(nn.ModuleDict({"chooser": stem.chooser, "progress": stem.progress}), loss, *stage)


def learn_scenes(captions: Sequence[Caption], network: Network, frames: Frames, plan: Plan) -> Tensor:
    """Return each frame's focus, so that later stages never touch an image."""
    stem, size = network.vision, network.config.vision
    assert isinstance(stem, SceneStem)
    assert isinstance(size, SceneStemSize)
    labels = functools.cache(lambda: frames.labels(_PLAN_LABELS))  # finished stages never ask

    def detect(episode: int) -> Tensor:
        images = torch.from_numpy(model_images(frames.dataset.read(episode), frames.manifest))
        return torch.cat([stem.detect(batch) for batch in images.split(FRAMES_A_PASS)]).half()

    def focus(episode: int) -> Tensor:
        rows = frames.rows_of(episode)
        return _focus(stem, size, detections[rows].float(), labels()["step"][rows])

    train_detector(stem.detector, size.things - size.landmarks, frames, plan["detector"])
    train_inspector(stem, frames, plan["inspector"])
    detections = frames.cached(plan.folder / "detections.safetensors", detect)
    _train_reader(stem.reader, frames, captions, plan["reader"])
    _train_chooser(stem, size, frames, detections, labels, plan["chooser"])
    return frames.cached(plan.folder / "focus.safetensors", focus)
