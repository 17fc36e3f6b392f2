"""What a checkpoint says besides its weights: horizon, cameras, statistics."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from airvla_ros.model.weights import read_tensors
from airvla_ros.spec.bundle import ResizeFilter
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.network import EULER_STEPS
from airvla_ros.spec.signals import Array

PALIGEMMA = "google/paligemma-3b-pt-224"
_OPENPI_CAMERAS = ("base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb")
_RANGES = {"QUANTILES": ("q01", "q99"), "QUANTILE10": ("q10", "q90"), "MIN_MAX": ("min", "max")}
# Settings that would change the network's output, and the only values that we implement.
_FIXED = {"type": "pi05", "num_inference_steps": EULER_STEPS, "min_period": 0.004, "max_period": 4.0}
_FIXED |= {"use_relative_actions": False, "use_peft": False}


@dataclass(frozen=True)
class Settings:
    horizon: int
    cameras: tuple[str, ...]
    resize_filter: ResizeFilter
    state: tuple[Array, Array]  # centre and scale
    action: tuple[Array, Array]
    max_tokens: int = 200
    tokenizer: str = PALIGEMMA
    doubts: list[str] = field(default_factory=list)  # about the prompt's form, which no checkpoint records


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def read_settings(folder: Path, statistics: Path | None) -> Settings:
    """`statistics` is an openpi norm_stats.json, or a LeRobot dataset's stats.json, to use instead of the folder's."""
    config = read_json(folder / "config.json")
    try:
        return (
            _openpi(folder, config, statistics) if "action_horizon" in config else _lerobot(folder, config, statistics)
        )
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"the settings or statistics of {folder} lack {error}") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"the settings or statistics of {folder} are malformed: {error}") from error


def _centre_and_scale(values: Mapping[str, Any], mode: str, *, openpi: bool) -> tuple[Array, Array]:
    def read(name: str) -> Array:
        if values.get(name) is None:
            raise KeyError(name)
        return np.asarray(values[name], np.float64).ravel()

    if mode == "IDENTITY":
        return np.zeros(0), np.ones(0)
    if mode == "MEAN_STD":
        return read("mean"), read("std") + 1e-8
    if mode not in _RANGES:
        raise InputError(f"the normalisation {mode} is not one of IDENTITY, MEAN_STD, {', '.join(_RANGES)}")
    low, high = map(read, _RANGES[mode])
    span = high - low + 1e-6 if openpi else np.where(high == low, 1e-8, high - low)
    return low + span / 2, span / 2


def _statistics_file(path: Path) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    tree = read_json(path)
    if "norm_stats" in tree:
        return tree["norm_stats"]["state"], tree["norm_stats"]["actions"]
    return tree["observation.state"], tree["action"]


def _openpi(folder: Path, config: Mapping[str, Any], statistics: Path | None) -> Settings:
    found = [statistics] if statistics else sorted(folder.glob("assets/**/norm_stats.json"))
    if len(found) != 1:
        held = ", ".join(str(path.relative_to(folder)) for path in found[:4]) or "no assets/*/norm_stats.json"
        raise InputError(f"{folder} has {held}; name the norm_stats.json that it was trained with by --statistics")
    state, action = (_centre_and_scale(part, "QUANTILES", openpi=True) for part in _statistics_file(found[0]))
    doubt = "the prompt holds the state; if it was trained with discrete_state_input=False, pass --prompt no-state"
    return Settings(config["action_horizon"], _OPENPI_CAMERAS, "bilinear", state, action, doubts=[doubt])


def _steps(path: Path) -> dict[str, Any]:
    return {step.get("registry_name"): step for step in read_json(path)["steps"]} if path.exists() else {}


def _saved_statistics(folder: Path, step: Mapping[str, Any], feature: str) -> dict[str, Array]:
    if not (name := step.get("state_file")):
        raise InputError(f"{folder} holds no statistics for {feature}; name its dataset's stats.json by --statistics")
    tensors = read_tensors(folder / Path(name).name).items()
    return {key.rsplit(".", 1)[1]: value.double().numpy() for key, value in tensors if key.rsplit(".", 1)[0] == feature}


def _lerobot(folder: Path, config: Mapping[str, Any], statistics: Path | None) -> Settings:
    for key, value in _FIXED.items():
        if config.get(key, value) != value:
            raise InputError(f"{folder / 'config.json'}: {key} is {config[key]!r}; only {value!r} can be imported")
    before, after = _steps(folder / "policy_preprocessor.json"), _steps(folder / "policy_postprocessor.json")

    def option(step: str, key: str, default: Any) -> Any:
        return before.get(step, {}).get("config", {}).get(key, default)

    def scaling(step: Mapping[str, Any], feature: str, kind: str) -> tuple[Array, Array]:
        mode = (step.get("config", {}).get("norm_map") or config["normalization_mapping"])[kind]
        if mode == "IDENTITY":
            values: Mapping[str, Any] = {}
        else:
            values = (
                _statistics_file(statistics)[kind == "ACTION"]
                if statistics
                else _saved_statistics(folder, step, feature)
            )
        return _centre_and_scale(values, mode, openpi=False)

    if option("relative_actions_processor", "enabled", False):
        raise InputError(
            f"{folder}: LeRobot's relative actions take the joints from the UAV columns; they cannot be imported"
        )
    recorded_as = {new: old for old, new in option("rename_observations_processor", "rename_map", {}).items()}
    views = [key for key, feature in config["input_features"].items() if feature["type"] == "VISUAL"]
    doubt = "the prompt holds the state unpadded; if it was trained with LeRobot 0.4, pass --prompt padded-state"
    return Settings(
        horizon=config["chunk_size"],
        cameras=tuple(recorded_as.get(key, key).rsplit(".", 1)[-1] for key in views if ".empty_camera_" not in key),
        resize_filter="bilinear-aliased",
        state=scaling(before.get("normalizer_processor", {}), "observation.state", "STATE"),
        action=scaling(after.get("unnormalizer_processor", {}), "action", "ACTION"),
        max_tokens=option("tokenizer_processor", "max_length", config.get("tokenizer_max_length", 200)),
        tokenizer=option("tokenizer_processor", "tokenizer_name", PALIGEMMA),
        doubts=[] if "use_relative_actions" in config else [doubt],  # that key is newer than the padding
    )
