"""Join a checkpoint with what only its owner knows, the robot's conventions, into a bundle."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from airvla_ros.model.network import with_movement
from airvla_ros.sim.scene import CONVENTIONS
from airvla_ros.spec.bundle import TOKENIZER_FILE, Bundle, Manifest, Pi05Prompt
from airvla_ros.spec.conventions import Conventions
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.files import atomic, read_document, validate
from airvla_ros.spec.network import PI05, MovementConfig
from airvla_ros.spec.presets import AIRVLA_EVALUATED, AIRVLA_RECORDED
from airvla_ros.spec.signals import Array
from airvla_ros.training.checkpoints.settings import Settings, read_settings
from airvla_ros.training.checkpoints.sources import find_checkpoint, find_tokenizer, find_weights
from airvla_ros.training.checkpoints.tensors import read_network
from airvla_ros.training.examples import recorded_examples, stock_examples
from airvla_ros.training.package import write_bundle
from airvla_ros.transforms.prompt import PieceTokenizer

ROBOTS = {"airvla": AIRVLA_RECORDED, "airvla-evaluator": AIRVLA_EVALUATED, "sim": CONVENTIONS}
_NARROW = 1e-3  # a scale under this magnifies sensor noise beyond the model's range


@dataclass(frozen=True)
class Choices:
    robot: str
    cameras: Sequence[str] | None = None
    tokenizer: str | None = None
    statistics: Path | None = None
    prompt: Pi05Prompt | None = None
    observations: Path | None = None
    dual: bool = False


def _conventions(choices: Choices, settings: Settings) -> Conventions:
    if choices.robot in ROBOTS:
        robot, cameras = ROBOTS[choices.robot], settings.cameras
    elif Path(choices.robot).is_file():
        robot = read_document(Conventions, Path(choices.robot))
        cameras = robot.cameras
    else:
        raise InputError(f"the robot '{choices.robot}' is neither a file nor one of {', '.join(ROBOTS)}")
    return robot.model_copy(update={"cameras": tuple(choices.cameras or cameras)})


def _normalisation(
    kind: str, statistics: tuple[Array, Array], fields: Sequence[str], padded: int, notes: list[str]
) -> dict[str, list[float]]:
    centre, scale = statistics if len(statistics[0]) else (np.zeros(len(fields)), np.ones(len(fields)))
    if len(centre) not in (len(fields), padded):
        raise InputError(f"the checkpoint's {kind} statistics have {len(centre)} values; the robot has {len(fields)}")
    if narrow := [name for name, spread in zip(fields, scale, strict=False) if spread < _NARROW]:
        notes.append(f"the {kind} of {', '.join(narrow)} hardly moved in training, so any other value is out of range")
    return {"centre": centre[: len(fields)].tolist(), "scale": scale[: len(fields)].tolist()}


def _tokenizer(choices: Choices, folder: Path, settings: Settings, vocabulary: int, notes: list[str]) -> Path | None:
    if choices.tokenizer:
        return find_tokenizer(choices.tokenizer)
    with suppress(InputError):
        return find_tokenizer(folder)
    reason = "the checkpoint has none"
    if vocabulary >= PI05.vocabulary:  # a smaller table cannot be PaliGemma's
        try:
            return find_tokenizer(settings.tokenizer)
        except InputError as error:
            reason = str(error)
    notes.append(f"no tokenizer ({reason}): `sample` works, but to fly it import again with --tokenizer")
    return None


def import_checkpoint(checkpoint: str, out: Path, choices: Choices) -> tuple[Bundle, list[str]]:
    """Return the bundle, and what its owner should check before flying it."""
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} already exists")
    folder = find_checkpoint(checkpoint)
    files, settings = find_weights(folder), read_settings(folder, choices.statistics)
    robot, notes = _conventions(choices, settings), [] if choices.prompt else list(settings.doubts)
    network = read_network(files, settings.horizon)
    if choices.dual:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            network = with_movement(network, MovementConfig())
    state_fields, width = robot.state_fields, network.config.action_width
    action_fields = ("dx", "dy", "dz", "dw", *state_fields)
    described = dict(robot) | {
        "network": network.config,
        "resize_filter": settings.resize_filter,
        "prompt_form": choices.prompt or "state",
        "max_tokens": settings.max_tokens,
        "state_normalisation": _normalisation("state", settings.state, state_fields, width, notes),
        "action_normalisation": _normalisation("action", settings.action, action_fields, width, notes),
        "reference_images": "recorded" if choices.observations else "stock",
    }
    manifest = validate(Manifest, described, checkpoint)
    pieces = _tokenizer(choices, folder, settings, network.config.vocabulary, notes)
    tokenizer = PieceTokenizer(pieces, manifest) if pieces else None
    if choices.observations:
        examples = recorded_examples(choices.observations, manifest, tokenizer)
    else:
        examples = stock_examples(manifest, tokenizer)
        notes.append("engines will be checked on stock images; --observations checks them on your own recordings")
    with atomic(out) as draft:
        draft.mkdir()
        if pieces:
            shutil.copyfile(pieces, draft / TOKENIZER_FILE)
        write_bundle(draft, manifest, network, examples)
    return Bundle.open(out), notes
