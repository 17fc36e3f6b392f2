"""The cascaded decoders of AIR-VLA+ (the paper's Equations 3 to 6)."""

import torch
from torch import Tensor, nn

from airvla_ros.spec.conventions import UAV_SIZE
from airvla_ros.spec.network import MovementConfig, NetworkConfig


def _two_layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class MovementDecoder(nn.Module):
    def __init__(self, config: NetworkConfig, movement: MovementConfig) -> None:
        super().__init__()
        self.stop_gradient = movement.stop_gradient
        self.grasp_projector = _two_layers(config.expert.width, movement.grasp_width, movement.grasp_width)
        context = config.prefix.width + movement.grasp_width
        self.router = _two_layers(context, movement.router_width, movement.experts)
        # The linear experts side by side, as one product.
        self.experts = nn.Linear(
            config.expert.width + context + config.action_width - UAV_SIZE, movement.experts * UAV_SIZE
        )

    def forward(self, suffix: Tensor, pooled: Tensor, manipulation: Tensor) -> tuple[Tensor, Tensor]:
        context = torch.cat([pooled.expand(-1, suffix.shape[1], -1), self.grasp_projector(suffix)], -1)
        intent = manipulation.detach() if self.stop_gradient else manipulation
        proposals = self.experts(torch.cat([suffix, context, intent], -1)).unflatten(-1, (-1, UAV_SIZE))
        weights = self.router(context).softmax(-1)
        return (weights[..., None] * proposals).sum(-2), weights


class Decoders(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        # As wide as π0.5's head, so that it can start from it. A movement decoder replaces its UAV columns.
        self.manipulation = nn.Linear(config.expert.width, config.action_width)
        self.movement = MovementDecoder(config, config.movement) if config.movement else None

    def forward(self, suffix: Tensor, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """The stitched velocity field, and the weight of each expert."""
        velocity = self.manipulation(suffix)
        if self.movement is None:
            return velocity, velocity[..., :1].softmax(-1)  # all the weight on the one head
        manipulation = velocity[..., UAV_SIZE:]
        movement, weights = self.movement(suffix, pooled, manipulation)
        return torch.cat([movement, manipulation], -1), weights
