"""Networks to and from safetensors."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from airvla_ros.model.network import Network
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.files import atomic
from airvla_ros.spec.network import NetworkConfig


def save_network(network: Network, path: Path) -> None:
    with atomic(path) as draft:
        save_file({name: tensor.contiguous() for name, tensor in network.state_dict().items()}, draft)


def load_network(config: NetworkConfig, path: Path) -> Network:
    with torch.device("meta"):
        network = Network(config)
    try:
        network.load_state_dict(load_file(path), assign=True)
    except (OSError, SafetensorError, RuntimeError) as error:
        raise InputError(f"{path} does not fit the manifest: {' '.join(str(error).split())[:300]}") from error
    return network.eval()
