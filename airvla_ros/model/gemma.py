"""The two Gemma stacks: the prefix, which reads images and text, and the action expert, which attends to it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from airvla_ros.spec.network import NetworkConfig, TransformerSize

_MASKED = -2.3819763e38


class Rotation(NamedTuple):
    """RoPE for some positions, as [batch, tokens, 1, head width]. The first half of `sin` is negated."""

    cos: Tensor
    sin: Tensor

    @classmethod
    def at(cls, positions: Tensor, head_width: int) -> "Rotation":
        frequencies = 10000 ** (-torch.arange(0, head_width, 2, device=positions.device) / head_width)
        angles = positions[..., None, None] * frequencies
        cos, sin = angles.cos(), angles.sin()
        return cls(torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1))

    def apply(self, heads: Tensor) -> Tensor:
        first, second = heads.chunk(2, -1)
        return (heads * self.cos + torch.cat([second, first], -1) * self.sin).to(heads.dtype)


class KeysAndValues(NamedTuple):
    keys: Tensor
    values: Tensor


def rms_normalise(x: Tensor, gain: Tensor) -> Tensor:
    wide = x.float()
    return (wide / (wide.pow(2).mean(-1, keepdim=True) + 1e-6).sqrt() * gain).to(x.dtype)


def attention_bias(valid: Tensor) -> Tensor:
    return torch.where(valid, 0, _MASKED)[:, None]


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, head_width: int) -> None:
        super().__init__()
        self.heads, self.head_width = heads, head_width
        self.qkv = nn.Linear(width, (heads + 2) * head_width, bias=False)
        self.out = nn.Linear(heads * head_width, width, bias=False)

    def forward(
        self, x: Tensor, rotation: Rotation, bias: Tensor | None, past: KeysAndValues | None = None
    ) -> tuple[Tensor, KeysAndValues]:
        batch, heads, width = x.shape[0], self.heads, self.head_width
        queries_and_keys, values = self.qkv(x).split([(heads + 1) * width, width], -1)
        rotated = rotation.apply(queries_and_keys.reshape(batch, -1, heads + 1, width)).flatten(2)
        queries, keys = rotated.split([heads * width, width], -1)
        if past is not None:
            keys, values = torch.cat([past.keys, keys], 1), torch.cat([past.values, values], 1)
        # All heads share the keys, so tokens and heads flatten into the rows of one product.
        scores = (queries.reshape(batch, -1, width) @ keys.mT).float() * width**-0.5
        weights = (scores if bias is None else scores + bias).softmax(-1).to(values.dtype)
        return self.out((weights @ values).reshape(batch, -1, heads * width)), KeysAndValues(keys, values)


class GatedMlp(nn.Module):
    def __init__(self, size: TransformerSize) -> None:
        super().__init__()
        self.gate_up = nn.Linear(size.width, 2 * size.mlp, bias=False)
        self.down = nn.Linear(size.mlp, size.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up(x).chunk(2, -1)
        return self.down(functional.gelu(gate, approximate="tanh") * up)


class RmsNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return rms_normalise(x, 1 + self.weight.float())


class PrefixLayer(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = RmsNorm(config.prefix.width), RmsNorm(config.prefix.width)
        self.attention = Attention(config.prefix.width, config.heads, config.head_width)
        self.mlp = GatedMlp(config.prefix)

    def forward(self, x: Tensor, rotation: Rotation, bias: Tensor | None) -> tuple[Tensor, KeysAndValues]:
        attended, cache = self.attention(self.attention_norm(x), rotation, bias)
        x = x + attended
        return x + self.mlp(self.mlp_norm(x)), cache


class Modulation(NamedTuple):
    """What flow time does to one of the expert's norms and to the branch after it."""

    gain: Tensor
    shift: Tensor
    gate: Tensor

    def normalise(self, x: Tensor) -> Tensor:
        return rms_normalise(x, self.gain) + self.shift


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
        x: Tensor,
        first: Modulation,
        second: Modulation,
        rotation: Rotation,
        bias: Tensor | None,
        prefix: KeysAndValues,
    ) -> Tensor:
        x = x + first.gate * self.attention(first.normalise(x), rotation, bias, prefix)[0]
        return x + second.gate * self.mlp(second.normalise(x))
