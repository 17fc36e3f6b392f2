"""From an instruction to token ids."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from airvla_ros.spec.errors import InputError
from airvla_ros.spec.signals import Array

MAX_INSTRUCTION_LENGTH = 1000


def clean_instruction(text: str) -> str:
    if len(text) > MAX_INSTRUCTION_LENGTH:
        raise InputError(f"the instruction has {len(text)} characters; the limit is {MAX_INSTRUCTION_LENGTH}")
    cleaned = text.replace("_", " ").replace("\n", " ").strip()
    if not cleaned:
        raise InputError("the instruction is empty")
    return cleaned


def words(text: str) -> list[str]:
    """Lower case, with accents and punctuation dropped."""
    letters = "".join(c for c in unicodedata.normalize("NFKD", clean_instruction(text)) if not unicodedata.combining(c))
    return re.findall(r"\w+", letters.casefold())


class WordTokenizer:
    """One id for each word of the training instructions. Id 0 stands for any other word."""

    def __init__(self, vocabulary: Iterable[str]) -> None:
        self._ids = {word: index for index, word in enumerate(vocabulary, start=1)}

    @classmethod
    def fit(cls, instructions: Iterable[str]) -> "WordTokenizer":
        return cls(sorted({word for instruction in instructions for word in words(instruction)}))

    @classmethod
    def load(cls, path: Path) -> "WordTokenizer":
        return cls(path.read_text(encoding="utf-8").split())

    def save(self, path: Path) -> None:
        path.write_text("\n".join(self._ids) + "\n", encoding="utf-8")

    def __len__(self) -> int:
        return len(self._ids) + 1

    def unknown_words(self, instruction: str) -> list[str]:
        return [word for word in words(instruction) if word not in self._ids]

    def encode(self, instruction: str) -> Array:
        if not (said := words(instruction)):
            raise InputError(f"the instruction {instruction!r} has no words")
        return np.array([self._ids.get(word, 0) for word in said], dtype=np.int64)
