"""What the simulator's labels mean, and instructions with the steps that they ask for."""

from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from airvla_ros.spec.errors import InputError
from airvla_ros.spec.files import Document, atomic
from airvla_ros.transforms.meanings import Meanings

ANNOTATIONS_FILE = "annotations.json"
CAPTIONS_FILE = "captions.jsonl"
UNLABELLED = -1


class Annotations(Document):
    """Labels are indexes into these lists. One past the end of `things` or `descriptions` is "nothing"."""

    format_version: Literal[1] = 1
    things: tuple[str, ...]  # the hand last, and before it the other landmarks
    landmarks: int
    shapes: tuple[str, ...]
    skills: tuple[str, ...]  # the first is to wait
    descriptions: tuple[str, ...]
    meanings: Meanings


class Caption(Document):
    text: str
    steps: tuple[tuple[int, int, int], tuple[int, int, int]]  # skill, description, destination; a lone step twice


def write_captions(captions: list[Caption], folder: Path) -> None:
    with atomic(folder / CAPTIONS_FILE) as draft:
        draft.write_text("".join(caption.model_dump_json() + "\n" for caption in captions), encoding="utf-8")


def read_captions(folder: Path) -> list[Caption]:
    path = folder / CAPTIONS_FILE
    try:
        return [Caption.model_validate_json(line) for line in path.read_bytes().splitlines()]
    except (OSError, ValidationError) as error:
        raise InputError(f"{path} is missing or damaged; remove it, and run `airvla collect` again") from error
