"""Muon (Jordan et al., 2024): a matrix steps along its orthogonalised momentum."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_LEAST_SIDE = 32
_MOMENTUM = 0.95
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Where the hardware lacks bf16, torch emulates it many times slower than fp32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def _orthogonalised(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    x = (matrix / (matrix.norm() + 1e-7)).to(fastest_dtype(matrix.device))
    for _ in range(4):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC), x, beta=_LINEAR)
    return x


class Muon(torch.optim.AdamW):
    """All else gets AdamW, at the same rate. torch's own Muon takes only matrices, and always works in bf16."""

    def __init__(self, parameters: Iterable[nn.Parameter], **settings: Any) -> None:
        self._matrices: list[nn.Parameter] = []
        others: list[nn.Parameter] = []
        for parameter in parameters:
            (self._matrices if parameter.ndim == 2 and min(parameter.shape) >= _LEAST_SIDE else others).append(
                parameter
            )
        super().__init__(others, **settings)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        super().step()
        rate, decay = self.param_groups[0]["lr"], self.param_groups[0]["weight_decay"]
        for matrix in self._matrices:
            if matrix.grad is not None:
                if not (state := self.state[matrix]):
                    state["momentum"] = torch.zeros_like(matrix)
                direction = matrix.grad.lerp(state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM), _MOMENTUM)
                # Scaled to the size of AdamW's steps.
                matrix.mul_(1 - rate * decay).sub_(
                    _orthogonalised(direction), alpha=0.2 * rate * max(matrix.shape) ** 0.5
                )
