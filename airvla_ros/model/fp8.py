"""Calibrated FP8 for the large products."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from airvla_ros.model.network import Network
from airvla_ros.model.ops import Fp8Linear, Linear, Ops
from airvla_ros.model.siglip import Siglip

# Room above the largest input seen. FP8 has 17 octaves, so two cost it next to no precision.
_HEADROOM = 4


class _Recorder(Ops):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__(dtype)
        self.largest: dict[nn.Module, float] = {}

    def _product(self, x: Tensor, layer: Linear) -> Tensor:
        self.largest[layer] = max(self.largest.get(layer, 0.0), float(x.abs().max()))
        return super()._product(x, layer)


def _large_products(network: Network) -> Iterator[tuple[nn.Module, str]]:
    """All but those around vision's attention, which alone would use up the error that FP8 is allowed."""
    if isinstance(network.vision, Siglip):
        yield from ((layer, name) for layer in network.vision.layers for name in ("up", "down"))
    for layer in (*network.prefix_layers, *network.expert_layers):
        for block in (layer.get_submodule("attention"), layer.get_submodule("mlp")):
            yield from ((block, name) for name, _ in list(block.named_children()))


def to_fp8(network: Network, bound: Callable[[nn.Module], float]) -> None:
    """Convert in place, given the largest input that each layer should take."""
    for owner, name in _large_products(network):
        layer = getattr(owner, name)
        setattr(owner, name, Fp8Linear(layer, bound(layer)))


def calibrate_fp8(network: Network, exercise: Callable[[], object]) -> None:
    """Convert in place, with scales from what the layers see while `exercise` runs the network."""
    ops, network.ops = network.ops, (recorder := _Recorder(network.ops.dtype))
    exercise()
    network.ops = ops
    # Plain π0.5 never finishes its last prefix layer. Popping lets go of each bf16 layer.
    to_fp8(network, lambda layer: _HEADROOM * recorder.largest.pop(layer, 1.0))
