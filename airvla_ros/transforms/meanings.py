"""Read a word that nano never learnt as one that it did, through a pretrained text encoder."""

import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from airvla_ros.spec.errors import InputError, one_line
from airvla_ros.spec.files import Document
from airvla_ros.spec.signals import Array

_log = logging.getLogger(__name__)
ENCODER = "Xenova/all-MiniLM-L6-v2"
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"  # other weights would guess otherwise
_FILES = ("tokenizer.json", "onnx/model_quantized.onnx")
_LEAST_SIMILARITY, _BENEFIT_OF_DOUBT = 0.2, 0.05


class Meanings(Document):
    """Only what a thing is for may be guessed. A colour, a place, a verb or a "not" has to be known."""

    format_version: Literal[1] = 1
    open_words: dict[str, tuple[str, ...]]  # each key stands for the words under it
    exact_words: tuple[str, ...]  # beside these nothing is guessed, since an unknown word might qualify them


def encoder_files(download: bool) -> list[Path]:
    from huggingface_hub import hf_hub_download

    try:
        return [
            Path(hf_hub_download(ENCODER, name, revision=_REVISION, local_files_only=not download)) for name in _FILES
        ]
    except Exception as error:  # the hub's client raises those of its transport too
        if download:
            raise InputError(f"cannot download the text encoder {ENCODER}: {one_line(error)}") from error
        raise FileNotFoundError(ENCODER) from error


@functools.cache
def _encoder() -> Callable[[str], Array]:
    """Never downloads, since it may be first needed in flight."""
    vocabulary, graph = encoder_files(download=False)
    import onnxruntime
    from tokenizers import Tokenizer

    pieces, options = Tokenizer.from_file(str(vocabulary)).compile(), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(graph), options, providers=["CPUExecutionProvider"])

    def embed(word: str) -> Array:
        """One at a time, because the graph quantises over its whole batch."""
        encoded = pieces.encode(f"something related to {word}")  # a bare word is placed too much by its spelling
        ids = np.array([encoded.ids[: sum(encoded.attention_mask)]])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return _unit(session.run(None, inputs)[0][0].mean(0))

    return embed


def _unit(rows: Array) -> Array:
    return np.asarray(rows / np.linalg.norm(rows, axis=-1, keepdims=True))


class Interpreter:
    def __init__(self, meanings: Meanings, vocabulary: Sequence[str]) -> None:
        self._groups, self._exact, self._vocabulary = meanings.open_words, set(meanings.exact_words), vocabulary
        self._guess = functools.lru_cache(1024)(self._nearest)  # so the encoder runs once an instruction
        self._lacks_encoder = False

    @functools.cached_property
    def _map(self) -> tuple[Array, Array, Array]:
        """What all words have in common, the direction of each group from there, and that of each other word."""
        known = np.array([_encoder()(word) for word in self._vocabulary])
        origin = known.mean(0)
        directions = _unit(known - origin)
        members = np.array([np.isin(self._vocabulary, group) for group in self._groups.values()])
        return origin, _unit(members @ directions), directions[~members.any(0)]

    def _nearest(self, word: str) -> str:
        origin, groups, others = self._map
        direction = _unit(_encoder()(word) - origin)
        similarity = groups @ direction
        if similarity.max() < max(_LEAST_SIMILARITY, (others @ direction).max() - _BENEFIT_OF_DOUBT):
            return word
        meaning = list(self._groups)[similarity.argmax()]
        _log.info("reading '%s' as '%s'", word, meaning)
        return meaning

    def interpret(self, said: list[str], unknown: set[str]) -> list[str]:
        """A word that cannot be guessed stays as it is, and so does the first, which is most often the verb."""
        if self._lacks_encoder or self._exact.intersection(said):
            return said
        try:
            return [said[0], *(self._guess(word) if word in unknown else word for word in said[1:])]
        except (ImportError, FileNotFoundError):
            _log.warning("to guess at new words, install the extra [text], run `airvla fetch`, and start again")
            self._lacks_encoder = True  # each look for it would take milliseconds from a chunk
            return said
