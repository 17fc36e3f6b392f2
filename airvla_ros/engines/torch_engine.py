"""Run the torch modules themselves."""

import torch

from airvla_ros.engines.engine import Inputs
from airvla_ros.model.flow import Sampler
from airvla_ros.model.network import Network
from airvla_ros.spec.signals import Array


class TorchEngine:
    description = "torch (cpu, fp32)"

    def __init__(self, network: Network) -> None:
        self._sampler = Sampler(network)

    @torch.inference_mode()
    def run(self, inputs: Inputs) -> tuple[Array, Array]:
        actions, weights = self._sampler(*map(torch.tensor, inputs))
        return actions.numpy(), weights.numpy()
