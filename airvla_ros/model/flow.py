"""Flow matching: the loss (Equations 1 and 2) and the Euler sampler."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from airvla_ros.model.gemma import Modulation
from airvla_ros.model.network import Network, Prefix
from airvla_ros.spec.network import EULER_STEPS

TIMES = tuple(1 - step / EULER_STEPS for step in range(EULER_STEPS))


def draw_times(count: int) -> Tensor:
    """Beta(1.5, 1), by its inverse distribution function, kept off zero."""
    return 0.001 + 0.999 * torch.rand(count) ** (1 / 1.5)


def flow_errors(network: Network, prefix: Prefix, actions: Tensor, noise: Tensor, time: Tensor) -> Tensor:
    """The squared error of each action value. Their mean is the loss."""
    t = time[:, None, None]
    velocity, _ = network.velocity(prefix, t * noise + (1 - t) * actions, network.modulations(time))
    return (velocity - (noise - actions)).square()


def _guidance_strength(time: float) -> float:
    """Real-time chunking's gain, capped where one Euler step would overshoot."""
    signal = 1 - time
    return min((time**2 + signal**2) / (time * signal), EULER_STEPS) if signal else EULER_STEPS


def integrate(
    network: Network,
    prefix: Prefix,
    noise: Tensor,
    steps: Iterable[Sequence[Modulation]],
    guidance: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """From noise to actions, with the last step's expert weights.

    `guidance` is a chunk to steer toward, and how hard (0 to 1) for each of its values.
    """
    x = noise
    for time, modulations in zip(TIMES, steps, strict=True):
        velocity, weights = network.velocity(prefix, x, modulations)
        if guidance is not None:
            guide, pull = guidance
            velocity = velocity - _guidance_strength(time) * pull * (guide - (x - time * velocity))
        x = x - velocity / EULER_STEPS
    return x, weights


class Sampler(nn.Module):
    """One observation to one chunk, with time conditioning tabulated. This is what the engines run."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        with torch.no_grad():
            table = network.time(torch.tensor(TIMES, device=network.actions_in.weight.device))[..., 0, :]
        # Plain vectors, so that an exported graph holds them as constants.
        self._steps = [[Modulation(*(part.clone() for part in norm)) for norm in step] for step in table.unbind(2)]

    def forward(
        self, images: Tensor, tokens: Tensor, state: Tensor, noise: Tensor, guide: Tensor, pull: Tensor
    ) -> tuple[Tensor, Tensor]:
        network = self.network
        prefix = network.read(network.see(images[None], tokens[None], state[None]), tokens[None])
        actions, weights = integrate(network, prefix, noise[None], self._steps, (guide, pull))
        return actions[0], weights[0]
