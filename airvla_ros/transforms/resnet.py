"""The first stage of the pretrained ResNet-18, as plain convolutions for whichever engine runs it."""

from pathlib import Path

import numpy as np
from safetensors import safe_open

from airvla_ros.spec.network import NetworkConfig
from airvla_ros.spec.pretrained import IMAGE_ENCODER, locate
from airvla_ros.spec.signals import Array

RESNET = "vision.encoder.resnet."  # how the names of these weights begin in the network
_LAYERS = ("{}1", "layer1.0.{}1", "layer1.0.{}2", "layer1.1.{}1", "layer1.1.{}2")
# Of the pixels that it was trained on, from 0 to 1.
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def pretrained_weights(network: NetworkConfig, folder: Path | None) -> dict[str, Array]:
    """Each batch norm is folded into its convolution, and the first takes pixels from -1 to 1."""
    weights: dict[str, Array] = {}
    if not network.has_mask_stem:
        return weights
    with safe_open(locate(IMAGE_ENCODER, folder), "numpy") as file:
        for index, layer in enumerate(_LAYERS):
            gain, shift, mean, variance = (
                file.get_tensor(f"{layer.format('bn')}.{part}")
                for part in ("weight", "bias", "running_mean", "running_var")
            )
            gain = gain / np.sqrt(variance + 1e-5)
            kernel = file.get_tensor(f"{layer.format('conv')}.weight") * gain[:, None, None, None]
            bias = shift - mean * gain
            if index == 0:
                bias = bias + kernel.sum((2, 3)) @ ((0.5 - _MEAN) / _DEVIATION)
                kernel = kernel * (0.5 / _DEVIATION)[:, None, None]
            weights |= {f"{RESNET}{index}.weight": kernel, f"{RESNET}{index}.bias": bias}
    return {name: array.astype(np.float32) for name, array in weights.items()}
