"""What is trained on a dataset: the network, its tokenizer, and the warm-up of its stem."""

import functools
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from airvla_ros.data.annotations import ANNOTATIONS_FILE, Annotations, read_captions
from airvla_ros.data.datasets import Dataset
from airvla_ros.model.network import Network
from airvla_ros.spec.bundle import MEANINGS_FILE, TOKENIZER_FILE, VOCABULARY_FILE, Bundle
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.files import read_document, write_document
from airvla_ros.spec.network import NetworkConfig, SceneStemSize, nano
from airvla_ros.training import scene_warm_up, warm_up
from airvla_ros.training.frames import Frames
from airvla_ros.training.stages import Plan, Schedule
from airvla_ros.transforms.prompt import Tokenizer, WordTokenizer, load_tokenizer

# Trains the part of the stem that then stays frozen, and returns `Frames.cached` features for `vision.summary`.
# Called again, it must restore that part from its checkpoint, as `optimise` does.
WarmUp = Callable[[Network, Frames, Plan], Tensor]


@dataclass(frozen=True)
class Recipe:
    network: NetworkConfig  # its movement decoder is replaced by the variant's
    tokenizer: Tokenizer
    save_tokenizer: Callable[[Path], object]  # into the bundle's folder
    inputs: dict[str, Any]  # the manifest's keys on images and prompts
    warm_up: WarmUp | None = None  # with none, the images are streamed and the stem learns with the rest
    # The warm-up's stages, `summary` last.
    schedules: dict[str, Schedule] = field(default_factory=dict)


def choose_recipe(dataset: Dataset, start: Bundle | None) -> Recipe:
    if start:
        return _from_bundle(start, dataset)
    if (dataset.path / ANNOTATIONS_FILE).is_file():
        return _for_scenes(dataset)
    conventions, tokenizer = dataset.conventions, WordTokenizer.fit(dataset.instructions)
    labelled = "keypoints" in dataset.labels
    return Recipe(
        nano(len(conventions.cameras), conventions.state_size, conventions.action_size, len(tokenizer)),
        tokenizer,
        lambda folder: tokenizer.save(folder / VOCABULARY_FILE),
        {"resize_filter": "area", "prompt_form": "words"},
        warm_up.locate_keypoints if labelled else None,
        warm_up.SCHEDULES if labelled else {},
    )


def _for_scenes(dataset: Dataset) -> Recipe:
    file, conventions, views = dataset.path / ANNOTATIONS_FILE, dataset.conventions, len(dataset.cameras)
    first = dataset.read(0, slice(1), images=False, labels=["things"])
    if not dataset.labels.issuperset(scene_warm_up.LABELS) or first.labels["things"].shape[1] != views:
        raise InputError(f"some episodes lack the simulator's labels for these cameras; to use none, remove {file}")
    annotations, captions = read_document(Annotations, file), read_captions(dataset.path)
    tokenizer = WordTokenizer.fit([*dataset.instructions, *(caption.text for caption in captions)])
    stem = SceneStemSize(
        views=views,
        state_size=conventions.state_size,
        channels=32,
        landmarks=annotations.landmarks,
        mlp=768,
        tokens=4,
        things=len(annotations.things),
        shapes=len(annotations.shapes),
        skills=len(annotations.skills),
        descriptions=len(annotations.descriptions),
    )
    network = nano(views, conventions.state_size, conventions.action_size, len(tokenizer))

    def save_tokenizer(folder: Path) -> None:
        tokenizer.save(folder / VOCABULARY_FILE)
        write_document(annotations.meanings, folder / MEANINGS_FILE)

    return Recipe(
        network.model_copy(update={"vision": stem, "image_size": 192}),  # at 96 pixels a cube looks like a can
        tokenizer,
        save_tokenizer,
        {"resize_filter": "area", "prompt_form": "words"},
        functools.partial(scene_warm_up.learn_scenes, captions),
        scene_warm_up.SCHEDULES,
    )


def _from_bundle(start: Bundle, dataset: Dataset) -> Recipe:
    manifest, state_size = start.manifest, dataset.conventions.state_size
    if (tokenizer := load_tokenizer(start)) is None:
        raise InputError(f"{start.folder} has no tokenizer; run `airvla import` again with --tokenizer")
    for instruction in dict.fromkeys(dataset.instructions):
        if unknown := tokenizer.unknown_words(instruction):
            raise InputError(f"{start.folder} does not know the word {unknown[0]!r}, in {instruction!r}")
    if getattr(manifest.network.vision, "state_size", state_size) != state_size:
        raise InputError(f"{start.folder} reads states of {manifest.state_size} values; the data has {state_size}")
    names = [name for name in (VOCABULARY_FILE, MEANINGS_FILE, TOKENIZER_FILE) if start.has(name)]
    inputs = {"resize_filter", "prompt_form", "max_tokens"}
    if set(manifest.cameras) == set(dataset.cameras):  # its weights know each view by its place
        inputs.add("cameras")
    return Recipe(
        manifest.network,
        tokenizer,
        lambda folder: [shutil.copyfile(start.file(name), folder / name) for name in names],
        manifest.model_dump(include=inputs),
    )
