"""From an instruction to token ids."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

import numpy as np

from airvla_ros.spec.bundle import MEANINGS_FILE, TOKENIZER_FILE, VOCABULARY_FILE, Bundle, Manifest, Pi05Prompt
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.files import read_document
from airvla_ros.spec.signals import Array
from airvla_ros.transforms.meanings import Interpreter, Meanings

MAX_INSTRUCTION_LENGTH = 1000
_BIN_EDGES = np.linspace(-1, 1, 257)[:-1]
_PADDED_STATE = 32


class Tokenizer(Protocol):
    def encode(self, instruction: str, state: Array) -> Array:
        """Token ids, unpadded. `state` is normalised."""

    def unknown_words(self, instruction: str) -> list[str]: ...


def clean_instruction(text: str) -> str:
    if len(text) > MAX_INSTRUCTION_LENGTH:
        raise InputError(f"the instruction has {len(text)} characters; the limit is {MAX_INSTRUCTION_LENGTH}")
    cleaned = text.replace("_", " ").replace("\n", " ").strip()
    if not cleaned:
        raise InputError("the instruction is empty")
    return cleaned


def words(text: str) -> list[str]:
    """Lower case, with accents and punctuation dropped."""
    letters = clean_instruction(text)
    if not letters.isascii():
        letters = "".join(c for c in unicodedata.normalize("NFKD", letters) if not unicodedata.combining(c))
    return re.findall(r"\w+", letters.casefold())


class WordTokenizer:
    """One id for each word of the training instructions. Id 0 stands for any other word."""

    def __init__(self, vocabulary: Iterable[str], meanings: Meanings | None = None) -> None:
        self._ids = {word: index for index, word in enumerate(vocabulary, start=1)}
        self._interpreter = meanings and Interpreter(meanings, list(self._ids))

    @classmethod
    def fit(cls, instructions: Iterable[str]) -> "WordTokenizer":
        return cls(sorted({word for instruction in instructions for word in words(instruction)}))

    @classmethod
    def load(cls, path: Path, meanings: Meanings | None = None) -> "WordTokenizer":
        try:
            return cls(path.read_text(encoding="utf-8").split(), meanings)
        except UnicodeError as error:
            raise InputError(f"{path} is not UTF-8") from error

    def save(self, path: Path) -> None:
        path.write_text("\n".join(self._ids) + "\n", encoding="utf-8")

    def __len__(self) -> int:
        return len(self._ids) + 1

    def _read(self, instruction: str) -> list[str]:
        said = words(instruction)
        unknown = {word for word in said if word not in self._ids}
        return self._interpreter.interpret(said, unknown) if unknown and self._interpreter else said

    def unknown_words(self, instruction: str) -> list[str]:
        return [word for word in self._read(instruction) if word not in self._ids]

    def encode(self, instruction: str, state: Array | None = None) -> Array:
        if not (said := self._read(instruction)):
            raise InputError(f"the instruction {instruction!r} has no words")
        return np.array([self._ids.get(word, 0) for word in said], dtype=np.int64)


def pi05_prompt(instruction: str, state: Array, form: Pi05Prompt = "state") -> str:
    """π0.5 reads its normalised state as text: one of 256 bins a value, or -1 below the range."""
    task = clean_instruction(instruction)
    if form == "no-state":
        return task
    if form == "padded-state":
        state = np.pad(state, (0, max(_PADDED_STATE - len(state), 0)))
    return f"Task: {task}, State: {' '.join(map(str, np.digitize(state, _BIN_EDGES) - 1))};\nAction: "


class PieceTokenizer:
    """π0.5's prompt, through a SentencePiece model."""

    def __init__(self, path: Path, manifest: Manifest) -> None:
        from sentencepiece import SentencePieceProcessor  # nano flies without it

        assert manifest.prompt_form != "words"
        self._form, self._limit = manifest.prompt_form, manifest.max_tokens
        self._pieces = SentencePieceProcessor()
        try:
            self._pieces.LoadFromSerializedProto(path.read_bytes())
        except RuntimeError as error:
            raise InputError(f"{path} is not a SentencePiece model") from error
        if (size := self._pieces.vocab_size()) > manifest.network.vocabulary:
            raise InputError(f"{path} has {size} tokens, but the model embeds only {manifest.network.vocabulary}")

    def unknown_words(self, instruction: str) -> list[str]:
        unknown = self._pieces.unk_id()
        return [word for word in clean_instruction(instruction).split() if unknown in self._pieces.encode(word)]

    def encode(self, instruction: str, state: Array) -> Array:
        ids = self._pieces.encode(pi05_prompt(instruction, state, self._form), add_bos=True)
        if self._form == "no-state":
            ids += self._pieces.encode("\n")
        # Cutting it short, as openpi does, would drop the state and the cue to act.
        if len(ids) > self._limit:
            raise InputError(f"the instruction makes a prompt of {len(ids)} tokens; the limit is {self._limit}")
        return np.array(ids, dtype=np.int64)


def load_tokenizer(bundle: Bundle) -> Tokenizer | None:
    """None for a checkpoint that was imported without one."""
    if bundle.manifest.prompt_form == "words":
        meanings = read_document(Meanings, bundle.file(MEANINGS_FILE)) if bundle.has(MEANINGS_FILE) else None
        return WordTokenizer.load(bundle.file(VOCABULARY_FILE), meanings)
    return PieceTokenizer(bundle.file(TOKENIZER_FILE), bundle.manifest) if bundle.has(TOKENIZER_FILE) else None
