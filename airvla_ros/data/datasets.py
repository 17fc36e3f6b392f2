"""Demonstrations of any format, checked once and then read from disk as they are needed."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from airvla_ros.data.description import describe, request_for_conventions
from airvla_ros.data.doubts import still_columns, unlikely_units
from airvla_ros.data.episodes import Episode
from airvla_ros.data.formats.source import open_source
from airvla_ros.data.formats.stored import StoredEpisode
from airvla_ros.data.spread import Spread
from airvla_ros.spec.conventions import UAV_SIZE, Conventions
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.progress import progress
from airvla_ros.spec.robot import RobotConfig
from airvla_ros.transforms.actions import least_scales, unwrap_yaw

_UAV_NAMES = ("x", "y", "z", "yaw")
_QUIET_EPISODES = 200  # fewer are checked before a progress bar could be read


class Dataset:
    """It holds no open file, so it can be handed to worker processes."""

    def __init__(self, path: Path, config: RobotConfig | None = None, scratch: Path | None = None) -> None:
        """Its units may be unknown.

        `scratch` is for a look at it: nothing is written elsewhere, no image may be read, and it may be empty.
        """
        self.path, self._file, description = describe(path)
        source = open_source(self.path, description, self._file, config, scratch)
        self.format, self.warnings, self.step_rate = source.format, list(source.warnings), source.step_rate
        surplus = [name for name in description.rename_cameras if name not in source.cameras]
        if surplus and source.cameras:
            raise InputError(f"{self._file} renames '{surplus[0]}'; the cameras are {', '.join(source.cameras)}")
        self._stored_names = {description.rename_cameras.get(name, name): name for name in source.cameras}
        if len(self._stored_names) < len(source.cameras):
            raise InputError(f"{self._file}: rename_cameras gives two cameras one name")
        self.cameras = tuple(self._stored_names)
        self.known_conventions: Conventions | None = None
        if source.state_names or source.conventions:  # else nothing could be read, and that is the cause to give
            self.known_conventions = description.complete(self.cameras, self.step_rate, self._file)
        if self.known_conventions is None and source.conventions:
            self.known_conventions = source.conventions.model_copy(update={"cameras": self.cameras})
        self._relative = False
        self.state_names, self.action_names = source.state_names, source.action_names
        if self.known_conventions:
            self._adopt(self.known_conventions)
        self.lengths: list[int] = []
        self.instructions: list[str] = []
        self.labels: frozenset[str] = frozenset()  # those that every episode has
        self.state_spread, self.action_spread = Spread(), Spread()
        self._episodes: list[StoredEpisode] = []
        self.skipped = list(source.skipped)
        self._survey(source.episodes)
        if not self._episodes and scratch is None:
            raise InputError(": ".join([f"{self.path} holds no usable episode", *self.skipped[:1]]))

    @property
    def conventions(self) -> Conventions:
        """Of what `read` returns."""
        if self.known_conventions:
            return self.known_conventions
        if len(self.action_names) != UAV_SIZE + len(self.state_names):
            raise InputError(
                f"{self.path} has states of {len(self.state_names)} values and actions of {len(self.action_names)};"
                " an aerial manipulator's action is four UAV values and then a state"
            )
        raise request_for_conventions(self._file, self.state_names, self.step_rate is not None)

    def __len__(self) -> int:
        return len(self._episodes)

    def read(
        self, index: int, frames: slice = slice(None), images: bool = True, labels: Collection[str] = ()
    ) -> Episode:
        """Of the `labels` that are asked for, those that this episode has."""
        cameras = {name: self._stored_names[name] for name in self.cameras} if images else {}
        return self._mended(self._episodes[index].read(frames, cameras, labels))

    def _adopt(self, conventions: Conventions) -> None:
        if missing := [name for name in conventions.cameras if name not in self.cameras]:
            raise InputError(
                f"{self._file} names the camera '{missing[0]}'; the data's are {', '.join(self.cameras) or 'none'}"
            )
        if self.step_rate and abs(conventions.step_rate / self.step_rate - 1) > 0.01:
            self.warnings.append(
                f"step_rate is {conventions.step_rate:g}, but it was recorded at {self.step_rate:g} Hz"
            )
        self.cameras, self.step_rate = conventions.cameras, conventions.step_rate
        self.state_names, self.action_names = conventions.state_fields, (*_UAV_NAMES, *conventions.state_fields)
        # Each row is relative to its own frame, and a chunk's rows to its first, so no model could use them as is.
        self._relative = conventions.joint_action == "relative"
        self.known_conventions = conventions.model_copy(update={"joint_action": "absolute"})

    def _mended(self, episode: Episode) -> Episode:
        if self.known_conventions is None:
            return episode
        action = unwrap_yaw(episode.action, self.known_conventions)
        if self._relative:
            action[:, UAV_SIZE:-1] += episode.state[:, :-1]
        return replace(episode, action=action)

    def _survey(self, candidates: list[StoredEpisode]) -> None:
        unwrapped = 0
        cameras = [self._stored_names[name] for name in self.cameras]
        many = len(candidates) > _QUIET_EPISODES
        for stored in progress(candidates, "Checking", len(candidates)) if many else candidates:
            try:
                recorded = stored.check(cameras, len(self.state_names), len(self.action_names))
            except InputError as error:
                self.skipped.append(str(error))
                continue
            episode = self._mended(recorded)
            unwrapped += int(np.count_nonzero(episode.action[:, 3:4] != recorded.action[:, 3:4]))
            self.labels = self.labels.intersection(episode.labels) if self._episodes else frozenset(episode.labels)
            self._episodes.append(stored)
            self.lengths.append(len(episode.action))
            self.instructions.append(episode.instruction)
            self.state_spread.add(episode.state)
            self.action_spread.add(episode.action)
        self.warnings += [f"skipped: {reason}" for reason in self.skipped]
        self.warnings += [f"yaw steps that crossed ±180 degrees were unwrapped: {unwrapped}"] * bool(unwrapped)
        self.warnings += self._doubts() if self._episodes else []

    def _doubts(self) -> list[str]:
        conventions = self.known_conventions
        least = least_scales(conventions) if conventions else None
        return [
            *still_columns("state", self.state_names, self.state_spread, None if least is None else least[UAV_SIZE:]),
            *still_columns("action", self.action_names, self.action_spread, least),
            *(unlikely_units(self.state_spread, self.action_spread, conventions) if conventions else ()),
        ]


def open_dataset(path: Path, config: RobotConfig | None = None) -> Dataset:
    """One to train on: it is refused unless its units are known. `config` maps the topics of bags."""
    dataset = Dataset(path, config)
    dataset.conventions  # noqa: B018 (raises, saying what to write)
    return dataset
