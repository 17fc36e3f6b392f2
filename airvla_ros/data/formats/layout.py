"""Tell formats apart by the names of their files."""

import os
from collections.abc import Iterator
from pathlib import Path

from airvla_ros.data.recording import recordings_in

HDF5_SUFFIXES = (".hdf5", ".h5")


def is_lerobot(path: Path) -> bool:
    return (path / "meta" / "info.json").is_file()


def _folders(path: Path) -> Iterator[tuple[Path, list[str]]]:
    """With their files. What is hidden is a draft of ours, or another program's."""
    seen = set()
    for folder, children, files in os.walk(path, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(name for name in children if not name.startswith("."))
        yield Path(folder), sorted(name for name in files if not name.startswith("."))


def find_hdf5(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix.lower() in HDF5_SUFFIXES else []
    if collected := sorted(path.glob("episode_*.hdf5")):  # whatever else is kept with them is no part of them
        return collected
    return [folder / name for folder, names in _folders(path) for name in names if name.lower().endswith(HDF5_SUFFIXES)]


def find_bags(path: Path) -> list[Path]:
    """A folder for each bag that has its own, and a file for each of those that share one."""
    if path.is_file():
        return [path]
    bags = []
    for folder, _ in _folders(path):
        recordings = recordings_in(folder)
        bags += [folder] if len(recordings) == 1 else [file for parts in recordings.values() for file in parts]
    return bags
