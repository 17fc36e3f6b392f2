"""A dataset as tensors, with one row for each frame."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from airvla_ros.data.episodes import Dataset, Episode
from airvla_ros.spec.bundle import Manifest
from airvla_ros.spec.signals import Array
from airvla_ros.transforms.actions import normalise
from airvla_ros.transforms.prompt import WordTokenizer
from airvla_ros.transforms.resize import fit_square


def model_images(episode: Episode, manifest: Manifest) -> Array:
    """[frames, views, size, size, 3], resized as in flight."""
    size = manifest.network.image_size
    views = zip(*(episode.images[camera] for camera in manifest.cameras), strict=True)
    return np.array([[fit_square(image, size, manifest.resize_filter) for image in frame] for frame in views])


class Frames:
    """Everything but the images, which stay on disk."""

    def __init__(self, dataset: Dataset, episodes: list[Episode], manifest: Manifest, tokenizer: WordTokenizer) -> None:
        self.dataset, self.manifest = dataset, manifest
        lengths = torch.tensor([len(episode.action) for episode in episodes])
        self.episode = torch.arange(len(episodes)).repeat_interleave(lengths)
        self._last_frame = (lengths.cumsum(0) - 1)[self.episode]
        states = np.concatenate([episode.state for episode in episodes])
        self.state = torch.from_numpy(normalise(states, manifest.state_normalisation))
        actions = np.concatenate([episode.action for episode in episodes])
        self._action = torch.from_numpy(normalise(actions, manifest.action_normalisation))
        self._disturbed = torch.from_numpy(np.concatenate([episode.disturbed for episode in episodes]))
        prompts = [torch.from_numpy(tokenizer.encode(episode.instruction)) for episode in episodes]
        self._tokens = pad_sequence(prompts, batch_first=True, padding_value=-1)

    def prompts(self, episodes: Tensor) -> tuple[Tensor, Tensor]:
        """Padded tokens, and which of them are real."""
        tokens = self._tokens[episodes]
        tokens = tokens[:, (tokens >= 0).any(0)]
        return tokens.clamp(min=0), tokens >= 0

    def chunks(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The actions from each row on, and the weight of each in the loss.

        Steps past the episode's end, or after a disturbance that the frame could not foresee, weigh nothing.
        """
        steps = rows[:, None] + torch.arange(self.manifest.network.horizon)
        last = self._last_frame[rows, None]
        disturbed = self._disturbed[steps.minimum(last)].int()
        usable = (steps <= last) & (disturbed.cumsum(1) == disturbed)
        return self._action[steps.minimum(last)], usable[..., None].float()

    def undisturbed(self) -> Tensor:
        return (~self._disturbed).nonzero()[:, 0]
