"""Put a network into a bundle."""

from collections.abc import Iterable
from pathlib import Path

from airvla_ros.engines.engine import Reference
from airvla_ros.engines.torch_engine import TorchEngine
from airvla_ros.model.network import Network
from airvla_ros.model.weights import save_network
from airvla_ros.spec.bundle import REFERENCE_FILE, WEIGHTS_FILE, Bundle, Manifest
from airvla_ros.spec.signals import Array


def write_bundle(
    folder: Path, manifest: Manifest, network: Network, examples: Iterable[tuple[Array, Array, Array]]
) -> Bundle:
    """`examples` are the images, tokens and state of the reference. Files already in `folder` join the bundle."""
    shape = network.config.horizon, network.config.action_width
    Reference.record(TorchEngine(network), examples, shape).save(folder / REFERENCE_FILE)
    save_network(network, folder / WEIGHTS_FILE)
    return Bundle(folder, manifest).with_files(*sorted(path.name for path in folder.iterdir()))
