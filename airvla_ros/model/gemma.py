"""The two Gemma stacks: the prefix, which reads images and text, and the action expert, which attends to it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from airvla_ros.model.ops import KeysAndValues, Linear, Norm, Ops, Rotation, Stream
from airvla_ros.spec.network import NetworkConfig, TransformerSize

_MASKED = -2.3819763e38


def attention_bias(valid: Tensor) -> Tensor:
    return torch.where(valid, 0, _MASKED)[:, None]


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, head_width: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, (heads + 2) * head_width, bias=False)
        self.out = nn.Linear(heads * head_width, width, bias=False)

    def project(self, ops: Ops, stream: Stream, norm: Norm, rotation: Rotation) -> tuple[Tensor, Tensor, KeysAndValues]:
        x, normalised = ops.normalise(stream, norm, self.qkv)
        return x, *ops.project_qkv(normalised, self.qkv, rotation)

    def forward(
        self,
        ops: Ops,
        stream: Stream,
        norm: Norm,
        rotation: Rotation,
        bias: Tensor | None,
        past: KeysAndValues | None = None,
        gate: Tensor | None = None,
        upcoming: Linear | None = None,
    ) -> tuple[Stream, KeysAndValues]:
        x, queries, own = self.project(ops, stream, norm, rotation)
        return Stream(x, ops.branch(ops.attend(queries, own, past, bias, self.out, upcoming), self.out), gate), own


class GatedMlp(nn.Module):
    def __init__(self, size: TransformerSize) -> None:
        super().__init__()
        self.gate_up = nn.Linear(size.width, 2 * size.mlp, bias=False)
        self.down = nn.Linear(size.mlp, size.width, bias=False)

    def forward(self, ops: Ops, stream: Stream, norm: Norm, gate: Tensor | None = None) -> Stream:
        x, normalised = ops.normalise(stream, norm, self.gate_up, self.down)
        return Stream(x, ops.branch(ops.project(normalised, self.gate_up, "gated", self.down), self.down), gate)


class RmsNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width))

    @property
    def norm(self) -> Norm:
        return Norm("gemma", self.weight)


class PrefixLayer(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = RmsNorm(config.prefix.width), RmsNorm(config.prefix.width)
        self.attention = Attention(config.prefix.width, config.heads, config.head_width)
        self.mlp = GatedMlp(config.prefix)

    def forward(
        self, ops: Ops, stream: Stream, rotation: Rotation, bias: Tensor | None, cache_only: bool = False
    ) -> tuple[Stream, KeysAndValues]:
        if cache_only:
            return stream, self.attention.project(ops, stream, self.attention_norm.norm, rotation)[2]
        stream, cache = self.attention(ops, stream, self.attention_norm.norm, rotation, bias)
        return self.mlp(ops, stream, self.mlp_norm.norm), cache


class Modulation(NamedTuple):
    """What flow time does to one of the expert's norms and to the branch after it."""

    gain: Tensor
    shift: Tensor
    gate: Tensor

    @property
    def norm(self) -> Norm:
        return Norm("rms", self.gain, self.shift)


class TimeConditioning(nn.Module):
    """From flow times [batch] to [norms, (gain, shift, gate), batch, 1, width]: two norms a layer and a last one."""

    def __init__(self, size: TransformerSize) -> None:
        super().__init__()
        self.width = size.width
        self.mlp_in, self.mlp_out = nn.Linear(size.width, size.width), nn.Linear(size.width, size.width)
        self.norms = nn.ModuleList(nn.Linear(size.width, 3 * size.width) for _ in range(2 * size.layers + 1))

    def forward(self, time: Tensor) -> Tensor:
        periods = 0.004 * 1000 ** torch.linspace(0, 1, self.width // 2, dtype=torch.float64, device=time.device)
        angles = 2 * math.pi * time.double()[:, None] / periods
        waves = torch.cat([angles.sin(), angles.cos()], -1).to(self.mlp_in.weight.dtype)
        vector = functional.silu(self.mlp_out(functional.silu(self.mlp_in(waves))))
        scale, shift, gate = torch.stack([norm(vector) for norm in self.norms])[:, :, None].chunk(3, -1)
        return torch.stack([1 + scale, shift, gate], 1)


class ExpertLayer(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.attention = Attention(config.expert.width, config.heads, config.head_width)
        self.mlp = GatedMlp(config.expert)

    def forward(
        self,
        ops: Ops,
        stream: Stream,
        first: Modulation,
        second: Modulation,
        rotation: Rotation,
        bias: Tensor | None,
        prefix: KeysAndValues,
    ) -> Stream:
        stream, _ = self.attention(ops, stream, first.norm, rotation, bias, prefix, first.gate, self.mlp.gate_up)
        return self.mlp(ops, stream, second.norm, second.gate)
