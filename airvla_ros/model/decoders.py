"""The cascaded decoders of AIR-VLA+ (the paper's Equations 3 to 6), and the variants that it is compared with."""

from typing import NamedTuple

from torch import Tensor, nn

from airvla_ros.model.ops import Ops
from airvla_ros.spec.conventions import UAV_SIZE
from airvla_ros.spec.network import MovementConfig, NetworkConfig

_PLAIN = Ops()


class Decoded(NamedTuple):
    values: Tensor
    weights: Tensor  # of each expert
    grasp: Tensor | None  # f_grasp, in the variants that have it


def _two_layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def _through(ops: Ops, layers: nn.Sequential, parts: list[Tensor]) -> Tensor:
    first, _, second = layers
    assert isinstance(first, nn.Linear)
    assert isinstance(second, nn.Linear)
    return ops.dense([ops.dense(parts, first, relu=True)], second)


class MovementDecoder(nn.Module):
    def __init__(self, config: NetworkConfig, movement: MovementConfig) -> None:
        super().__init__()
        self.config, width = movement, config.expert.width
        self.outputs = UAV_SIZE if movement.cascaded else config.action_width
        self.grasp_projector = (
            _two_layers(width, movement.grasp_width, movement.grasp_width) if movement.grasp else None
        )
        context = movement.semantics * config.prefix.width + movement.grasp * movement.grasp_width
        self.router = _two_layers(context or width, movement.router_width, movement.experts)
        # The linear experts side by side, as one product.
        intent = movement.intent * (config.action_width - UAV_SIZE)
        self.experts = nn.Linear(width + context + intent, movement.experts * self.outputs)

    def forward(
        self, ops: Ops, suffix: Tensor, pooled: Tensor, manipulation: Tensor | None, routing: Tensor | None
    ) -> Decoded:
        grasp = None if self.grasp_projector is None else _through(ops, self.grasp_projector, [suffix])
        context = [pooled.expand(-1, suffix.shape[1], -1)] if self.config.semantics else []
        if grasp is not None:
            context.append(grasp)
        inputs = [suffix, *context]
        if self.config.intent and manipulation is not None:
            inputs.append(manipulation.detach() if self.config.stop_gradient else manipulation)
        proposals = ops.dense(inputs, self.experts).unflatten(-1, (-1, self.outputs))
        logits = _through(ops, self.router, context or [suffix])
        return Decoded(*ops.mix(logits, routing, proposals, manipulation, self.config.mixing == "hard-action"), grasp)


class Decoders(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        movement = config.movement
        # As wide as π0.5's head, so that it can start from it. A movement decoder replaces its UAV columns,
        # and action-level experts replace all of it.
        self.manipulation = (
            nn.Linear(config.expert.width, config.action_width) if movement is None or movement.cascaded else None
        )
        self.movement = MovementDecoder(config, movement) if movement else None

    def forward(self, suffix: Tensor, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """The stitched velocity field, and the weight of each expert."""
        return self.decode(suffix, pooled)[:2]

    def decode(self, suffix: Tensor, pooled: Tensor, routing: Tensor | None = None, ops: Ops = _PLAIN) -> Decoded:
        """`routing` is added to the router's logits, which is how one expert is forced."""
        if self.manipulation is None:
            assert self.movement is not None
            return self.movement(ops, suffix, pooled, None, routing)
        velocity = ops.dense([suffix], self.manipulation)
        if self.movement is None:
            return Decoded(velocity, velocity[..., :1].softmax(-1), None)  # all the weight on the one head
        return self.movement(ops, suffix, pooled, velocity[..., UAV_SIZE:], routing)
