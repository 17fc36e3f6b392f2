"""Train nano from demonstrations: warm the stem up, then the paper's two stages."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from airvla_ros.data.episodes import Dataset, Episode
from airvla_ros.model.flow import draw_times, flow_errors
from airvla_ros.model.network import Network, with_experts
from airvla_ros.model.stem import KeypointStem
from airvla_ros.spec.bundle import VOCABULARY_FILE, Bundle, Manifest
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.files import Document, atomic, read_document, write_document
from airvla_ros.spec.network import MovementConfig, nano
from airvla_ros.spec.progress import console
from airvla_ros.spec.signals import Array
from airvla_ros.training.frames import Frames, model_images
from airvla_ros.training.package import write_bundle
from airvla_ros.training.stages import Schedule, optimise
from airvla_ros.training.warm_up import locate_all, train_locator, train_summary
from airvla_ros.transforms.actions import fit_normalisation
from airvla_ros.transforms.prompt import WordTokenizer

SCHEDULES = {
    "locator": Schedule(steps=3000, batch=16, peak_rate=6e-3, warmup=50, final_rate=5e-5),
    "summary": Schedule(steps=6000, batch=256, peak_rate=1e-3, warmup=100, final_rate=1e-5),
    "stage1": Schedule(steps=5000, batch=48, peak_rate=1e-3, warmup=150, final_rate=1e-5),
    "stage2": Schedule(steps=750, batch=48, peak_rate=1e-4, warmup=100, final_rate=1e-5),
}
_NOISE_DRAWS = 3  # for each observation, since its prefix is then paid for once
_HELD_OUT_EVERY = 40


class Run(Document):
    """What a folder of checkpoints belongs to."""

    format_version: Literal[1] = 1
    manifest: Manifest
    frames: int
    seed: int
    length: float


def _manifest(dataset: Dataset, episodes: list[Episode], tokenizer: WordTokenizer) -> Manifest:
    conventions = dataset.conventions
    if conventions.joint_action != "absolute":
        raise InputError("training needs a dataset with absolute joint actions")
    return Manifest(
        **dict(conventions),
        network=nano(len(conventions.cameras), conventions.state_size, conventions.action_size, len(tokenizer)),
        resize_filter="area",
        prompt_form="words",
        state_normalisation=fit_normalisation(np.concatenate([episode.state for episode in episodes])),
        action_normalisation=fit_normalisation(np.concatenate([episode.action for episode in episodes])),
    )


def _claim(checkpoints: Path, run: Run) -> None:
    path = checkpoints / "run.json"
    if path.exists() and read_document(Run, path) != run:
        raise InputError(f"{checkpoints} holds a run with other data or settings; remove it or choose another output")
    write_document(run, path)


def _flow_loss(network: Network, frames: Frames, keypoints: Tensor, rows: Tensor) -> Tensor:
    assert isinstance(network.vision, KeypointStem)
    seen = network.vision.summary(keypoints[rows], frames.state[rows])
    prefix = network.read(seen, *frames.prompts(frames.episode[rows])).repeated(_NOISE_DRAWS)
    actions, weights = frames.chunks(rows.repeat_interleave(_NOISE_DRAWS))
    errors = flow_errors(network, prefix, actions, torch.randn_like(actions), draw_times(len(actions)))
    return (errors * weights).mean() / weights.mean()


def _examples(frames: Frames, tokenizer: WordTokenizer) -> Iterator[tuple[Array, Array, Array]]:
    """A few moments spread over the first episode, which is held out."""
    episode = frames.dataset.read(0)
    images = model_images(episode, frames.manifest)
    for row in np.linspace(0, len(images) - 1, 4, dtype=int):
        yield images[row], tokenizer.encode(episode.instruction), frames.state[row].numpy()


def train(data: Path, out: Path, length: float = 1, seed: int = 0) -> tuple[Bundle, float]:
    """Return the bundle and its loss on held-out episodes. Run again, it resumes from its checkpoints."""
    if out.exists():
        raise InputError(f"{out} already exists")
    dataset = Dataset(data)
    if len(dataset) < 2:
        raise InputError(f"{data} holds one episode; training needs another to hold out")
    episodes = [dataset.read(index, images=False) for index in range(len(dataset))]
    tokenizer = WordTokenizer.fit(episode.instruction for episode in episodes)
    manifest = _manifest(dataset, episodes, tokenizer)
    frames = Frames(dataset, episodes, manifest, tokenizer)
    checkpoints = out.with_name(f"{out.name}.checkpoints")
    _claim(checkpoints, Run(manifest=manifest, frames=len(frames.state), seed=seed, length=length))

    def plan(stage: str) -> tuple[Schedule, Path, int]:
        return (
            SCHEDULES[stage].scaled(length),
            checkpoints / f"{stage}.safetensors",
            seed * 10 + list(SCHEDULES).index(stage),
        )

    rows = frames.undisturbed()
    held_out = frames.episode[rows] % _HELD_OUT_EVERY == 0
    rows, held_out_rows = rows[~held_out], rows[held_out]

    torch.manual_seed(seed)
    network = Network(manifest.network.model_copy(update={"movement": MovementConfig(experts=1)}))
    stem = network.vision
    assert isinstance(stem, KeypointStem)
    train_locator(stem.locator, frames, frames.episode[rows].unique(), *plan("locator"))
    if not (located := checkpoints / "keypoints.safetensors").exists():
        with atomic(located) as draft:
            save_file({"keypoints": locate_all(stem.locator, frames)}, draft)
    keypoints = load_file(located)["keypoints"]
    torch.manual_seed(seed)
    train_summary(stem.summary, frames, keypoints, rows, *plan("summary"))

    def loss(batch: int) -> Tensor:
        return _flow_loss(network, frames, keypoints, rows[torch.randint(len(rows), (batch,))])

    optimise(network, loss, *plan("stage1"))
    torch.manual_seed(seed)
    network = with_experts(network, MovementConfig().experts).requires_grad_(False)
    optimise(network.decoders.requires_grad_(), loss, *plan("stage2"))

    with torch.no_grad():
        torch.manual_seed(seed)
        held_out_loss = float(
            _flow_loss(network, frames, keypoints, held_out_rows[torch.randperm(len(held_out_rows))[:2048]])
        )
    console.print(f"held-out loss {held_out_loss:.4f}")
    with atomic(out) as draft:
        draft.mkdir()
        tokenizer.save(draft / VOCABULARY_FILE)
        write_bundle(draft, manifest, network, _examples(frames, tokenizer))
    return Bundle.open(out), held_out_loss
