"""π0.5's vision tower."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from airvla_ros.model.ops import Norm, Ops, Stream
from airvla_ros.spec.network import SiglipSize


def to_planes(images: Tensor) -> Tensor:
    """From uint8 [batch, views, height, width, 3] to [batch * views, 3, height, width] in -1 to 1."""
    return images.flatten(0, 1).permute(0, 3, 1, 2).float() * (2 / 255) - 1


def _norm(layer: nn.LayerNorm) -> Norm:
    return Norm("layer", layer.weight, layer.bias)


class SiglipLayer(nn.Module):
    def __init__(self, size: SiglipSize) -> None:
        super().__init__()
        self.heads = size.heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(size.width, 1e-6), nn.LayerNorm(size.width, 1e-6)
        self.qkv, self.out = nn.Linear(size.width, 3 * size.width), nn.Linear(size.width, size.width)
        self.up, self.down = nn.Linear(size.width, size.mlp), nn.Linear(size.mlp, size.width)

    def pad_mlp(self, multiple: int) -> None:
        """Add idle units. SigLIP's 4304 leave rows astride cache lines, which slows a GPU's products by a third."""
        extra = -self.up.out_features % multiple
        self.up.weight.data = functional.pad(self.up.weight.data, (0, 0, 0, extra))
        self.up.bias.data = functional.pad(self.up.bias.data, (0, extra))
        self.down.weight.data = functional.pad(self.down.weight.data, (0, extra))
        self.up.out_features = self.down.in_features = len(self.up.bias)

    def forward(self, ops: Ops, stream: Stream) -> Stream:
        x, normalised = ops.normalise(stream, _norm(self.attention_norm), self.qkv)
        attended = ops.attend_by_head(ops.project(normalised, self.qkv), self.heads, self.out)
        x, normalised = ops.normalise(Stream(x, ops.branch(attended, self.out)), _norm(self.mlp_norm), self.up)
        return Stream(x, ops.branch(ops.project(normalised, self.up, "gelu", self.down), self.down))


class Siglip(nn.Module):
    def __init__(self, size: SiglipSize, image_size: int, token_width: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, size.width, size.patch, size.patch)
        self.positions = nn.Parameter(0.02 * torch.randn((image_size // size.patch) ** 2, size.width))
        self.layers = nn.ModuleList(SiglipLayer(size) for _ in range(size.layers))
        self.norm = nn.LayerNorm(size.width, 1e-6)
        self.projector = nn.Linear(size.width, token_width)

    def forward(self, ops: Ops, images: Tensor) -> Tensor:
        stream = Stream(self.patches(to_planes(images)).flatten(2).mT + self.positions)
        for layer in self.layers:
            stream = layer(ops, stream)
        tokens = ops.project(ops.normalise(stream, _norm(self.norm), self.projector)[1], self.projector)
        return tokens.float().reshape(images.shape[0], -1, tokens.shape[-1])
