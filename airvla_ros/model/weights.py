"""Networks to and from safetensors."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from airvla_ros.model.network import Network
from airvla_ros.spec.errors import InputError, one_line
from airvla_ros.spec.files import atomic
from airvla_ros.spec.network import NetworkConfig

_STACKS = ("vision.layers.", "prefix_layers.", "expert_layers.", "words.")


def is_bulk(name: str, tensor: Tensor) -> bool:
    """The transformers' matrices and the token table. All else is small, and always fp32."""
    return tensor.ndim == 2 and name.startswith(_STACKS)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Mapped from the file, not copied."""
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} cannot be read: {one_line(error)}") from error


def assemble(config: NetworkConfig, tensors: dict[str, Tensor]) -> Network:
    """Build on `tensors` without a copy. Bulk that came in 16 bits stays so, and is widened as it is used."""
    with torch.device("meta"):
        network = Network(config)
    kept = {name for name, tensor in tensors.items() if is_bulk(name, tensor) and tensor.element_size() == 2}
    network.load_state_dict({name: t if name in kept else t.float() for name, t in tensors.items()}, assign=True)
    return network.eval()


def save_network(network: Network, path: Path) -> None:
    with atomic(path) as draft:
        save_file({name: tensor.contiguous().cpu() for name, tensor in network.state_dict().items()}, draft)


def load_network(config: NetworkConfig, path: Path) -> Network:
    try:
        return assemble(config, read_tensors(path))
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the manifest: {one_line(error)}") from error
