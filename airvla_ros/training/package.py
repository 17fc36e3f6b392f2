"""Put a network into a bundle."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from airvla_ros.engines.engine import Inputs, Reference
from airvla_ros.engines.torch_engine import TorchEngine
from airvla_ros.model.network import Network
from airvla_ros.model.weights import save_network
from airvla_ros.spec.bundle import REFERENCE_FILE, WEIGHTS_FILE, Bundle, Manifest
from airvla_ros.spec.signals import Array


def write_bundle(
    folder: Path, manifest: Manifest, network: Network, examples: Iterable[tuple[Array, Array, Array]]
) -> Bundle:
    """`examples` are the images, tokens and state of the reference. Files already in `folder` join the bundle."""
    engine, rng = TorchEngine(network), np.random.default_rng(0)
    shape = network.config.horizon, network.config.action_width
    cases = [Inputs.unguided(*example, rng.standard_normal(shape, np.float32)) for example in examples]
    Reference([(inputs, engine.run(inputs)[0]) for inputs in cases]).save(folder / REFERENCE_FILE)
    save_network(network, folder / WEIGHTS_FILE)
    return Bundle(folder, manifest).with_files(*sorted(path.name for path in folder.iterdir()))
