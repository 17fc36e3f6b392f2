"""nano's stem for any dataset: find what the instruction names in each view, then sum the scene up in a few tokens."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from airvla_ros.model.siglip import to_planes
from airvla_ros.spec.network import KeypointStemSize

_STRIDE = 4
_WORD_WIDTH = 64
KEYPOINT_SIZE = 4  # x, y, size, presence


class HeatMaps(nn.Module):
    """Turns logits over a square of cells into keypoints."""

    cells: Tensor
    moments: Tensor

    def __init__(self, views: int, points: int, side: int) -> None:
        super().__init__()
        self.absent = nn.Parameter(torch.full((views, points, 1), 4.0))
        centres = (torch.arange(side, device="cpu") + 0.5) * 2 / side - 1
        cells = torch.cartesian_prod(centres, centres).flip(-1)
        self.register_buffer("cells", cells, persistent=False)
        self.register_buffer("moments", torch.cat([cells, cells.square().sum(-1, keepdim=True)], -1), persistent=False)

    def keypoints(self, logits: Tensor) -> Tensor:
        """[batch, views, points, KEYPOINT_SIZE], fading to zero out of view."""
        centre, mean_square = (logits.softmax(-1) @ self.moments).split([2, 1], -1)
        variance = (mean_square - centre.square().sum(-1, keepdim=True)).clamp(min=1e-4)
        presence = (
            torch.cat([logits, self.absent.expand(logits.shape[0], -1, -1, -1)], -1).softmax(-1)[..., -1:].neg() + 1
        )
        return presence * torch.cat([centre, 0.5 * variance.log() + 2, torch.ones_like(presence)], -1)


class Locator(HeatMaps):
    """A heat map for each keypoint: image features matched against a query made from the instruction."""

    def __init__(self, size: KeypointStemSize, image_size: int, vocabulary: int) -> None:
        super().__init__(size.views, size.points, image_size // _STRIDE)
        self.points = size.points
        self.near = nn.Sequential(
            nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(True), nn.Conv2d(16, size.channels, 3, 2, 1), nn.ReLU(True)
        )
        self.wide = nn.Sequential(nn.Conv2d(size.channels, size.channels, 3, 1, 2, dilation=2), nn.ReLU(True))
        self.words = nn.Embedding(vocabulary, _WORD_WIDTH)
        nn.init.normal_(self.words.weight, std=0.1)
        self.queries = nn.Linear(_WORD_WIDTH, size.views * size.points * size.channels)

    def logits(self, images: Tensor, tokens: Tensor, valid: Tensor | None) -> Tensor:
        """[batch, views, points, cells]. They compete with `absent`, the logit of being out of view."""
        batch, views = images.shape[:2]
        near = self.near(to_planes(images))
        features = (near + self.wide(near)).permute(0, 2, 3, 1).reshape(batch, views, len(self.cells), -1)
        words = self.words(tokens) if valid is None else self.words(tokens) * valid[..., None]
        return (features @ self.queries(words.sum(1)).reshape(batch, views, -1, self.points)).mT

    def forward(self, images: Tensor, tokens: Tensor, valid: Tensor | None = None) -> Tensor:
        return self.keypoints(self.logits(images, tokens, valid))


class Summary(nn.Module):
    """Joins the keypoints of all views with the joint state."""

    def __init__(self, inputs: int, width: int, tokens: int, token_width: int) -> None:
        super().__init__()
        self.tokens = tokens
        self.inputs = nn.Linear(inputs, width)
        self.hidden = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.outputs = nn.Linear(width, tokens * token_width)

    def forward(self, keypoints: Tensor, state: Tensor) -> Tensor:
        # A few hundredths of the image decide a grasp, so keypoints are given more weight than the state.
        x = functional.relu(self.inputs(torch.cat([4 * keypoints.flatten(1), state], -1)))
        for layer in self.hidden:
            x = x + functional.relu(layer(x))
        return self.outputs(x).unflatten(-1, (self.tokens, -1))


class KeypointStem(nn.Module):
    def __init__(self, size: KeypointStemSize, image_size: int, vocabulary: int, token_width: int) -> None:
        super().__init__()
        self.locator = Locator(size, image_size, vocabulary)
        inputs = size.views * size.points * KEYPOINT_SIZE + size.state_size
        self.summary = Summary(inputs, size.mlp, size.tokens, token_width)

    def forward(self, images: Tensor, tokens: Tensor, state: Tensor, valid: Tensor | None) -> Tensor:
        return self.summary(self.locator(images, tokens, valid), state)
