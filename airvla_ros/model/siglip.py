"""π0.5's vision tower."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from airvla_ros.spec.network import SiglipSize


def to_planes(images: Tensor) -> Tensor:
    """From uint8 [batch, views, height, width, 3] to [batch * views, 3, height, width] in -1 to 1."""
    return images.flatten(0, 1).permute(0, 3, 1, 2).float() * (2 / 255) - 1


class SiglipLayer(nn.Module):
    def __init__(self, size: SiglipSize) -> None:
        super().__init__()
        self.heads = size.heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(size.width, 1e-6), nn.LayerNorm(size.width, 1e-6)
        self.qkv, self.out = nn.Linear(size.width, 3 * size.width), nn.Linear(size.width, size.width)
        self.up, self.down = nn.Linear(size.width, size.mlp), nn.Linear(size.mlp, size.width)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(functional.scaled_dot_product_attention(*qkv.unbind()).transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.mlp_norm(x)), approximate="tanh"))


class Siglip(nn.Module):
    def __init__(self, size: SiglipSize, image_size: int, token_width: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, size.width, size.patch, size.patch)
        self.positions = nn.Parameter(0.02 * torch.randn((image_size // size.patch) ** 2, size.width))
        self.layers = nn.Sequential(*(SiglipLayer(size) for _ in range(size.layers)))
        self.norm = nn.LayerNorm(size.width, 1e-6)
        self.projector = nn.Linear(size.width, token_width)

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(to_planes(images).to(self.positions.dtype)).flatten(2).mT + self.positions
        return self.projector(self.norm(self.layers(x))).reshape(images.shape[0], -1, self.projector.out_features)
