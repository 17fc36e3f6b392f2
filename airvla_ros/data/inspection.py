"""What a bag, a dataset or a bundle holds."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from airvla_ros.data.recording import open_recording, part_files
from airvla_ros.spec.bundle import MANIFEST_FILE, Bundle
from airvla_ros.spec.conventions import Conventions
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.progress import progress


def inspect(path: Path) -> dict[str, Any]:
    if (path / MANIFEST_FILE).is_file() or (not path.exists() and len(path.parts) == 1):
        return _bundle(path)
    if part_files(path) or not path.is_dir():
        return _bag(path)
    return _dataset(path)


def _bag(path: Path) -> dict[str, Any]:
    with open_recording(path) as bag:
        return {
            "kind": "bag",
            "storage": bag.storage,
            "seconds": bag.seconds,
            "messages": sum(bag.counts.values()),
            "topics": bag.counts,
            "types": bag.types,
            "warnings": bag.warnings,
        }


def _bundle(path: Path) -> dict[str, Any]:
    bundle = Bundle.open(path)
    manifest, warnings = bundle.manifest, []
    for name in manifest.files:
        try:
            bundle.file(name)
        except InputError as error:
            warnings.append(str(error))
    return {
        "kind": "bundle",
        **manifest.model_dump(include={*Conventions.model_fields, "resize_filter", "prompt_form", "precision"}),
        **manifest.network.model_dump(include={"image_size", "horizon"}),
        "experts": manifest.network.movement.experts if manifest.network.movement else 0,
        "files": list(manifest.files),
        "warnings": warnings,
    }


def _dataset(path: Path) -> dict[str, Any]:
    from airvla_ros.data.episodes import DESCRIPTION_FILE, Dataset  # a bag needs no h5py

    if not (path / DESCRIPTION_FILE).is_file():
        raise InputError(f"{path} holds no .db3 or .mcap file, no {MANIFEST_FILE} and no {DESCRIPTION_FILE}")
    dataset, frames, warnings = Dataset(path), 0, []
    conventions = dataset.conventions
    tasks: Counter[str] = Counter()
    for index in progress(range(len(dataset)), "Reading", len(dataset)):
        try:
            episode = dataset.read(index, images=False)
        except InputError as error:
            warnings.append(str(error))
            continue
        length = len(episode.action)
        frames += length
        tasks[episode.instruction] += 1
        for name, size in (("state", conventions.state_size), ("action", conventions.action_size)):
            if (values := getattr(episode, name)).shape != (length, size):
                warnings.append(f"{dataset.paths[index]}: {name} has shape {list(values.shape)}, not {[length, size]}")
            elif not np.isfinite(values).all():
                warnings.append(f"{dataset.paths[index]}: {name} is not finite")
    return {
        "kind": "dataset",
        "episodes": tasks.total(),
        "frames": frames,
        "tasks": sorted(tasks),
        **conventions.model_dump(),
        "warnings": warnings,
    }
