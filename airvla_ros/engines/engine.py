"""What every engine offers, and the check that each must pass before it flies."""

from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from safetensors.numpy import load_file, save_file

from airvla_ros.spec.bundle import Precision
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.files import atomic
from airvla_ros.spec.signals import Array

# Relative error against the fp32 network.
TOLERANCE: dict[Precision, float] = {"fp32": 1e-3, "int8": 5e-2}


class Inputs(NamedTuple):
    """One observation in the network's own terms."""

    images: Array  # uint8 [views, size, size, 3]
    tokens: Array  # int64 [length], unpadded
    state: Array  # float32 [state size], normalised
    noise: Array  # float32 [horizon, action width]
    guide: Array  # like noise: normalised actions to steer toward
    pull: Array  # like noise: how hard, from 0 to 1

    @classmethod
    def unguided(cls, images: Array, tokens: Array, state: Array, noise: Array) -> "Inputs":
        return cls(images, tokens, state, noise, np.zeros_like(noise), np.zeros_like(noise))


class Engine(Protocol):
    description: str

    def run(self, inputs: Inputs) -> tuple[Array, Array]:
        """Normalised actions [horizon, action width] and expert weights [horizon, experts]."""


class Reference(NamedTuple):
    """Observations with the actions that the fp32 network gives for them."""

    cases: list[tuple[Inputs, Array]]

    @classmethod
    def load(cls, path: Path) -> "Reference":
        arrays = load_file(path)
        names = ("images", "tokens", "state", "noise")
        return cls(
            [
                (Inputs.unguided(*(arrays[f"{name}.{case}"] for name in names)), arrays[f"actions.{case}"])
                for case in range(len(arrays) // (len(names) + 1))
            ]
        )

    def save(self, path: Path) -> None:
        arrays = {}
        for case, (inputs, actions) in enumerate(self.cases):
            parts = {"images": inputs.images, "tokens": inputs.tokens, "state": inputs.state, "noise": inputs.noise}
            arrays |= {
                f"{name}.{case}": np.ascontiguousarray(part) for name, part in (parts | {"actions": actions}).items()
            }
        with atomic(path) as draft:
            save_file(arrays, draft)

    def check(self, engine: Engine, precision: Precision) -> float:
        """Return the worst relative error, or refuse the engine."""
        errors = [
            np.linalg.norm(engine.run(inputs)[0] - actions) / np.linalg.norm(actions) for inputs, actions in self.cases
        ]
        error = float(np.max(errors))
        if not error <= TOLERANCE[precision]:
            raise InputError(
                f"{engine.description} is off the bundle's reference actions by {error:.2g};"
                f" the limit is {TOLERANCE[precision]:g}"
            )
        return error
