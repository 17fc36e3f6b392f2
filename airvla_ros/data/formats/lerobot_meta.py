"""What the `meta` folder of a LeRobot dataset says, in version 2 or 3."""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, PositiveFloat, ValidationError

from airvla_ros.data.columns import numbered
from airvla_ros.data.formats.video import Clip
from airvla_ros.spec.errors import InputError, one_line
from airvla_ros.spec.files import lfs_pointer

DAMAGE = (pa.ArrowException, LookupError, OSError, TypeError, ValueError)


class Feature(BaseModel):
    dtype: str
    shape: tuple[int, ...]
    names: Any = None
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None  # as version 2.0 calls it

    @property
    def columns(self) -> tuple[str, ...]:
        """Writers give the names as a list, as lists in a list or a map, or as a map to their places."""
        names = self.names or []
        if isinstance(names, dict):
            places = all(isinstance(place, int) for place in names.values())
            names = sorted(names, key=names.__getitem__) if places else names.values()
        flat = [name for part in names for name in (part if isinstance(part, list) else [part])]
        return tuple(map(str, flat)) if len(flat) == self.shape[0] else numbered(self.shape[0])

    @property
    def is_colour(self) -> bool:
        said = (self.video_info or {}) | (self.info or {})
        depth = said.get("is_depth_map") or said.get("video.is_depth_map")
        return not depth and len(self.shape) == 3 and bool({3, 4} & {self.shape[0], self.shape[2]})


class Info(BaseModel):
    codebase_version: str
    fps: PositiveFloat
    features: dict[str, Feature]
    video_path: str | None = None

    def keys_of(self, dtype: str) -> list[str]:
        """Of the colour views that are stored so."""
        return [key for key, feature in self.features.items() if feature.dtype == dtype and feature.is_colour]


@dataclass(frozen=True, slots=True)
class Listed:
    length: int
    clips: dict[str, Clip]  # by feature; none for a video that is absent
    ends: dict[str, float]  # of the clips, where they share their files


@contextmanager
def open_table(path: Path, **options: Any) -> Iterator[pq.ParquetFile]:
    if cause := lfs_pointer(path):
        raise InputError(f"{path.name}: {cause}")
    with pa.OSFile(os.fsencode(path)) as source, pq.ParquetFile(source, **options) as file:
        yield file


def sharing_frames(episodes: dict[int, Listed]) -> set[int]:
    """Those whose clips overlap, as merging has left some. Which of them the frames belong to cannot be told."""
    clips = sorted(
        (clip.path, clip.start, clip.start + (listed.length - 0.5) / clip.rate, number)
        for number, listed in episodes.items()
        for clip in listed.clips.values()
    )
    overlaps = ((one, other) for one, other in pairwise(clips) if one[0] == other[0] and other[1] < one[2])
    return {clip[3] for pair in overlaps for clip in pair}


def read_info(root: Path) -> Info:
    path = root / "meta" / "info.json"
    try:
        info = Info.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{path}: {'.'.join(map(str, problem['loc'])) or 'the file'}: {problem['msg']}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8") from error
    if not re.match(r"v[23]\.", info.codebase_version):
        raise InputError(f"{path}: codebase_version is {info.codebase_version}; versions 2 and 3 can be read")
    return info


def read_listing(root: Path, info: Info) -> tuple[dict[int, str], dict[int, Listed]]:
    """The tasks and the episodes, by their indices."""
    try:
        return _version_2(root, info) if info.codebase_version.startswith("v2") else _version_3(root, info)
    except DAMAGE as error:
        raise InputError(f"{root / 'meta'} is damaged: {type(error).__name__}: {one_line(error)}") from error


def _lines(path: Path) -> Iterator[dict[str, Any]]:
    with path.open(encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, start=1):
            try:
                yield from [json.loads(line)] if line.strip() else []
            except json.JSONDecodeError as error:
                raise ValueError(f"{path.name}, line {number}: {error.msg}") from error


def _version_2(root: Path, info: Info) -> tuple[dict[int, str], dict[int, Listed]]:
    # By name, since published datasets have path templates that do not lead to their files.
    videos = {(path.parent.name, path.stem): str(path.absolute()) for path in root.glob("videos/*/*/episode_*")}
    episodes = {}
    for row in _lines(root / "meta" / "episodes.jsonl"):
        paths = {key: videos.get((key, f"episode_{row['episode_index']:06d}")) for key in info.keys_of("video")}
        clips = {key: Clip(path, 0, info.fps) for key, path in paths.items() if path}
        episodes[row["episode_index"]] = Listed(row["length"], clips, {})
    return {row["task_index"]: row["task"] for row in _lines(root / "meta" / "tasks.jsonl")}, episodes


def _version_3(root: Path, info: Info) -> tuple[dict[int, str], dict[int, Listed]]:
    episodes = {}
    for path in sorted(root.glob("meta/episodes/*/*.parquet")):
        with open_table(path) as file:
            rows = file.read([name for name in file.schema_arrow.names if not name.startswith("stats/")]).to_pylist()
        for row in rows:
            clips = {key: _clip(root, info, key, row) for key in info.keys_of("video")}
            present = {key: clip for key, clip in clips.items() if Path(clip.path).is_file()}
            ends = {key: row.get(f"videos/{key}/to_timestamp", math.nan) for key in present}
            episodes[row["episode_index"]] = Listed(row["length"], present, ends)
    with open_table(root / "meta" / "tasks.parquet") as file:
        tasks = file.read().to_pydict()
    # The text is pandas' index, which earlier writers left without a name.
    return dict(zip(tasks["task_index"], tasks.get("task") or tasks["__index_level_0__"], strict=True)), episodes


def _clip(root: Path, info: Info, key: str, row: dict[str, Any]) -> Clip:
    place = {name: row[f"videos/{key}/{name}"] for name in ("chunk_index", "file_index")}
    path = root.absolute() / (info.video_path or "").format(video_key=key, **place)
    return Clip(str(path), row[f"videos/{key}/from_timestamp"], info.fps)
