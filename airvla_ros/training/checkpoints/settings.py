"""What a checkpoint says besides its weights: horizon, cameras, statistics."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from airvla_ros.model.weights import read_tensors
from airvla_ros.spec.bundle import Pi05Prompt, ResizeFilter
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.signals import Array
from airvla_ros.training.checkpoints.known_settings import LEROBOT, LEROBOT_STEPS, OPENPI, require_known

PALIGEMMA = "google/paligemma-3b-pt-224"
_OPENPI_CAMERAS = ("base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb")
_RANGES = {"QUANTILES": ("q01", "q99"), "QUANTILE10": ("q10", "q90"), "MIN_MAX": ("min", "max")}


@dataclass(frozen=True, kw_only=True)
class Given:
    """What a checkpoint may leave open."""

    statistics: Path | None = None  # an openpi norm_stats.json or a LeRobot dataset's stats.json
    horizon: int | None = None
    prompt: Pi05Prompt | None = None
    normalisation: Literal["quantiles", "mean-std"] | None = None  # openpi's
    view_size: tuple[int, int] | None = None  # width and height in training


@dataclass(frozen=True)
class Settings:
    horizon: int
    cameras: tuple[str, ...]
    resize_filter: ResizeFilter
    prompt: Pi05Prompt
    state: tuple[Array, Array]  # centre and scale
    action: tuple[Array, Array]
    max_tokens: int = 200
    tokenizer: str = PALIGEMMA
    action_names: tuple[str, ...] = ()
    image_size: tuple[int, ...] = ()
    dark_padded: frozenset[tuple[int, int]] = frozenset()  # the sizes of the views, if they were padded with -3
    doubts: list[str] = field(default_factory=list)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def read_settings(folder: Path, given: Given) -> Settings:
    # openpi's trainer keeps its config only in a pickle.
    config = read_json(path) if (path := folder / "config.json").exists() else {}
    try:
        if (folder / "policy_preprocessor.json").exists() and not config:
            raise InputError(f"{folder} is from LeRobot, but lacks its config.json")
        settings = (_lerobot if {"type", "chunk_size"} & config.keys() else _openpi)(folder, config, given)
        if given.horizon not in (None, settings.horizon):
            raise InputError(f"--horizon is {given.horizon}, but {path} says {settings.horizon}")
        return settings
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


def _openpi(folder: Path, config: Mapping[str, Any], given: Given) -> Settings:
    require_known(config, OPENPI, folder / "config.json")
    if not (horizon := config.get("action_horizon") or given.horizon):
        raise InputError(
            f"{folder} has no config.json that gives the horizon, and no weight shows it; pass the training config's"
            " action_horizon as --horizon (openpi's default is 50)"
        )
    found = [given.statistics] if given.statistics else sorted(folder.glob("assets/**/norm_stats.json"))
    if len(found) != 1:
        held = ", ".join(str(path.relative_to(folder)) for path in found[:4]) or "no assets/*/norm_stats.json"
        raise InputError(f"{folder} has {held}; name the norm_stats.json that it was trained with by --statistics")
    mode = "MEAN_STD" if given.normalisation == "mean-std" else "QUANTILES"
    state, action = (_centre_and_scale(part, mode, openpi=True) for part in _statistics_file(found[0]))
    doubts = {
        "the prompt holds the state; if it was trained with discrete_state_input=False, pass --prompt no-state": (
            given.prompt or "discrete_state_input" in config
        ),
        "quantiles normalise; if it was trained with use_quantile_norm=False, pass --normalisation mean-std": (
            given.normalisation
        ),
    }
    return Settings(
        horizon=horizon,
        cameras=_OPENPI_CAMERAS,
        resize_filter="bilinear",
        prompt=given.prompt or ("no-state" if config.get("discrete_state_input") is False else "state"),
        state=state,
        action=action,
        max_tokens=config.get("max_token_len") or 200,
        doubts=[doubt for doubt, settled in doubts.items() if not settled],
    )


def _steps(path: Path) -> dict[str, Any]:
    steps = {}
    for step in read_json(path)["steps"] if path.exists() else ():
        if (name := step.get("registry_name") or step["class"]) not in LEROBOT_STEPS or name in steps:
            raise InputError(f"{path}: the step {name} is unknown or there twice, and may change the actions")
        require_known(step.get("config", {}), LEROBOT_STEPS[name], f"{path}, {name}")
        steps[name] = step
    return steps


def _saved_statistics(folder: Path, step: Mapping[str, Any], feature: str) -> dict[str, Array]:
    if not (name := step.get("state_file")):
        raise InputError(f"{folder} holds no statistics for {feature}; name its dataset's stats.json by --statistics")
    tensors = read_tensors(folder / Path(name).name).items()
    return {key.rsplit(".", 1)[1]: value.double().numpy() for key, value in tensors if key.rsplit(".", 1)[0] == feature}


def _lerobot(folder: Path, config: Mapping[str, Any], given: Given) -> Settings:
    require_known(config, LEROBOT, folder / "config.json")
    if given.normalisation:
        raise InputError("--normalisation is for openpi; a LeRobot checkpoint states its own")
    if "use_relative_actions" not in config and not given.prompt:  # that key came with 0.5.1
        raise InputError(
            f"{folder} is from LeRobot 0.4 or 0.5.0, which pad the state and the images differently;\npass --prompt"
            " padded-state if 0.4 trained it, or --prompt state if 0.5.0 or openpi did"
        )
    before, after = _steps(folder / "policy_preprocessor.json"), _steps(folder / "policy_postprocessor.json")

    def option(step: str, key: str, default: Any) -> Any:
        return before.get(step, {}).get("config", {}).get(key, default)

    def scaling(step: Mapping[str, Any], feature: str, kind: str) -> tuple[Array, Array]:
        modes = step.get("config", {}).get("norm_map") or config["normalization_mapping"]
        require_known({"VISUAL": modes.get("VISUAL", "IDENTITY")}, {"VISUAL": ("IDENTITY",)}, f"{folder}, norm_map")
        mode, statistics = modes[kind], given.statistics
        if mode == "IDENTITY":
            values: Mapping[str, Any] = {}
        else:
            values = (
                _statistics_file(statistics)[kind == "ACTION"]
                if statistics
                else _saved_statistics(folder, step, feature)
            )
        return _centre_and_scale(values, mode, openpi=False)

    recorded_as = {new: old for old, new in option("rename_observations_processor", "rename_map", {}).items()}
    features = config["input_features"]
    views = [key for key, feature in features.items() if feature["type"] == "VISUAL" and ".empty_camera_" not in key]
    sizes = frozenset(filter(None, [given.view_size]))
    if given.prompt == "padded-state" and not sizes:
        if recorded_as:  # the shapes are then those of the model that was fine-tuned
            raise InputError(f"{folder} renames its cameras, and so hides their size; pass it as --view-size 640x480")
        sizes = frozenset((features[key]["shape"][2], features[key]["shape"][1]) for key in views)
    return Settings(
        horizon=config["chunk_size"],
        cameras=tuple(recorded_as.get(key, key).rsplit(".", 1)[-1] for key in views),
        prompt=given.prompt or "state",
        resize_filter="bilinear-aliased",
        state=scaling(before.get("normalizer_processor", {}), "observation.state", "STATE"),
        action=scaling(after.get("unnormalizer_processor", {}), "action", "ACTION"),
        max_tokens=option("tokenizer_processor", "max_length", config.get("tokenizer_max_length", 200)),
        tokenizer=option("tokenizer_processor", "tokenizer_name", PALIGEMMA),
        action_names=tuple(config.get("action_feature_names") or ()),
        image_size=tuple(config.get("image_resolution", ())),
        dark_padded=sizes if given.prompt == "padded-state" else frozenset(),
    )
