"""A dataset as tensors with one row for each frame, mapped from disk so that memory does not grow with it."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from airvla_ros.data.datasets import Dataset
from airvla_ros.data.episodes import Episode
from airvla_ros.model.weights import read_tensors
from airvla_ros.spec.bundle import Manifest
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.files import atomic
from airvla_ros.spec.progress import progress
from airvla_ros.spec.signals import Array
from airvla_ros.transforms.actions import normalise
from airvla_ros.transforms.prompt import Tokenizer
from airvla_ros.transforms.resize import fit_square

_HELD_OUT_EVERY = 40


def model_images(episode: Episode, manifest: Manifest) -> Array:
    """[frames, views, size, size, 3], resized as in flight."""
    size = manifest.network.image_size
    views = zip(*(episode.images[camera] for camera in manifest.cameras), strict=True)
    return np.array([[fit_square(image, size, manifest.resize_filter) for image in frame] for frame in views])


def digest(dataset: Dataset) -> str:
    """Of everything but the images and labels."""
    hashed = hashlib.sha256()
    for index in range(len(dataset)):
        episode = dataset.read(index, images=False)
        for part in (episode.instruction.encode(), episode.state.tobytes(), episode.action.tobytes()):
            hashed.update(part)
    return hashed.hexdigest()[:16]


def padded(prompts: Sequence[Array]) -> Tensor:
    return pad_sequence([torch.from_numpy(prompt) for prompt in prompts], batch_first=True, padding_value=-1)


def masked(tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Rows from `padded`, cut to the longest of them, and which tokens are real."""
    tokens = tokens[:, (tokens >= 0).any(0)]
    return tokens.clamp(min=0), tokens >= 0


class Frames:
    """Everything but the images. `scratch` is a folder on a disk, which the system's temporary one may not be."""

    def __init__(self, dataset: Dataset, manifest: Manifest, tokenizer: Tokenizer, scratch: Path) -> None:
        self.dataset, self.manifest, self.tokenizer, self._scratch = dataset, manifest, tokenizer, scratch
        lengths = torch.tensor(list(dataset.lengths))
        self._ends = lengths.cumsum(0)
        self.starts = self._ends - lengths
        self.episode = self._column(np.int64)
        self.state = self._column(np.float32, manifest.state_size)
        self._action = self._column(np.float32, manifest.action_size)
        self._disturbed = self._column(np.bool_)
        self.instructions = dataset.instructions
        # The rows that a chunk may start from: those to train on fill it from the front, the held-out from the back.
        usable, front, back, prompts = self._column(np.int64), 0, len(self), []
        for index in range(len(dataset)):
            episode, rows = dataset.read(index, images=False, labels=["disturbed"]), self.rows_of(index)
            self.episode[rows] = index
            self.state[rows] = torch.from_numpy(normalise(episode.state, manifest.state_normalisation))
            self._action[rows] = torch.from_numpy(normalise(episode.action, manifest.action_normalisation))
            self._disturbed[rows] = torch.from_numpy(episode.disturbed)
            try:  # three-digit bins make the longest prompt, so one that is too long is found now
                prompts.append(tokenizer.encode(episode.instruction, np.ones(manifest.state_size, np.float32)))
            except InputError as error:
                raise InputError(f"episode {index}: {error}") from error
            calm = (~self._disturbed[rows]).nonzero()[:, 0] + rows.start
            if index % _HELD_OUT_EVERY:
                usable[front : (front := front + len(calm))] = calm
            else:
                usable[back - len(calm) : back] = calm
                back -= len(calm)
        self.training_rows, self.held_out_rows = usable[:front], usable[back:]
        self.training_episodes = torch.arange(len(dataset)).remainder(_HELD_OUT_EVERY).nonzero()[:, 0]
        self._tokens = padded(prompts)

    def __len__(self) -> int:
        return int(self._ends[-1])

    def _column(self, dtype: type | np.dtype, *shape: int) -> Tensor:
        with tempfile.TemporaryFile(dir=self._scratch) as file:
            column = np.memmap(file, dtype, "w+", shape=(len(self), *shape))
            os.posix_fallocate(file.fileno(), 0, column.nbytes)  # else a full disk is a bus error on a later write
            return torch.from_numpy(column)

    def rows_of(self, episode: int) -> slice:
        return slice(int(self.starts[episode]), int(self._ends[episode]))

    def images(self, row: int) -> Array:
        episode = int(self.episode[row])
        frame = row - int(self.starts[episode])
        return np.asarray(model_images(self.dataset.read(episode, slice(frame, frame + 1)), self.manifest)[0])

    def tokens(self, row: int) -> Array:
        return self.tokenizer.encode(self.instructions[int(self.episode[row])], self.state[row].numpy())

    def prompts(self, episodes: Tensor) -> tuple[Tensor, Tensor]:
        """Padded tokens, and which of them are real. For prompts that hold no state."""
        return masked(self._tokens[episodes])

    def prompts_at(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        if self.manifest.prompt_form not in ("state", "padded-state"):
            return self.prompts(self.episode[rows])
        return masked(padded([self.tokens(row) for row in rows.tolist()]))

    def chunks(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The actions from each row on, as wide as the network's, and the weight of each in the loss.

        Steps past the episode's end, or after a disturbance that the frame could not foresee, weigh nothing.
        """
        manifest = self.manifest
        wanted = rows[:, None] + torch.arange(manifest.network.horizon)
        steps = wanted.minimum(self._ends[self.episode[rows], None] - 1)
        disturbed = self._disturbed[steps].int()
        usable = (steps == wanted) & (disturbed.cumsum(1) == disturbed)
        padding = 0, manifest.network.action_width - manifest.action_size
        return functional.pad(self._action[steps], padding), usable[..., None].float()

    def _gathered(self, title: str, compute: Callable[[int], dict[str, Tensor]]) -> dict[str, Tensor]:
        """Columns by name, from the rows that `compute` gives for each episode."""
        columns: dict[str, Tensor] = {}
        for index in progress(range(len(self.dataset)), title, len(self.dataset)):
            for name, rows in compute(index).items():
                if name not in columns:
                    columns[name] = self._column(rows.numpy().dtype, *rows.shape[1:])
                columns[name][self.rows_of(index)] = rows
        return columns

    def labels(self, names: Sequence[str]) -> dict[str, Tensor]:
        def read(episode: int) -> dict[str, Tensor]:
            found = self.dataset.read(episode, images=False, labels=names).labels
            return {name: torch.from_numpy(rows) for name, rows in found.items()}

        return self._gathered("labels", read)

    @torch.no_grad()
    def cached(self, path: Path, compute: Callable[[int], Tensor]) -> Tensor:
        """A row for each frame, mapped from `path`. If that is missing, `compute(episode)` gives each one's rows."""
        if not path.exists():
            features = self._gathered(path.stem, lambda episode: {path.stem: compute(episode)})
            with atomic(path) as draft:
                save_file(features, draft)
        return read_tensors(path)[path.stem]
