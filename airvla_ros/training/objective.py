"""The flow-matching loss of a batch."""

from typing import NamedTuple

from torch import Tensor, nn

from airvla_ros.model.flow import flow_errors
from airvla_ros.model.network import Network


class Batch(NamedTuple):
    views: Tensor  # images, or the stem's cached features
    tokens: Tensor
    valid: Tensor
    state: Tensor
    flown: Tensor
    # Each of these has a row for every noise draw of every frame.
    actions: Tensor
    weights: Tensor
    noise: Tensor
    time: Tensor


class Objective(nn.Module):
    """A module, since DDP and FSDP see only what passes through `forward`."""

    def __init__(self, network: Network, cached: bool) -> None:
        super().__init__()
        self.network, self._cached = network, cached

    def forward(self, batch: Batch) -> Tensor:
        network = self.network
        if self._cached:
            seen = network.vision.get_submodule("summary")(batch.views, batch.flown)
        else:
            seen = network.see(batch.views, batch.tokens, batch.state, batch.valid).tokens
        prefix = network.read(seen, batch.tokens, batch.valid).repeated(len(batch.actions) // len(batch.state))
        return (flow_errors(network, prefix, batch.actions, batch.noise, batch.time) * batch.weights).mean()
