"""The two stems of bundles from earlier releases, so that those still fly and export. No new model has one."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from airvla_ros.model.siglip import to_planes
from airvla_ros.spec.network import KeypointStemSize, SceneStemSize

_STRIDE = 4
_WORD_WIDTH = 64
KEYPOINT_SIZE = 4  # x, y, size, presence
_SCENE_STRIDE = 8
_GLIMPSE = 20  # pixels a side
_REACH = 0.25  # of half the image: the radius of an object in the fingers
_STEPS = 2  # in an instruction
_DECISIVENESS = 4  # a blend of two things would be a place where neither is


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


def _perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, outputs)
    )


class Detector(HeatMaps):
    """A heat map for each thing in each view: where it is, should it be in the scene."""

    def __init__(self, size: SceneStemSize, image_size: int) -> None:
        super().__init__(size.views, size.things, image_size // _SCENE_STRIDE)
        channels, self.kinds = size.channels, [size.things - size.landmarks, size.landmarks]
        self.near = nn.Sequential(
            nn.Conv2d(3, 24, 4, 4), nn.ReLU(True), nn.Conv2d(24, channels, 4, 2, 1), nn.ReLU(True)
        )
        self.wide = nn.Sequential(nn.Conv2d(channels, channels, 3, 1, 2, dilation=2), nn.ReLU(True))
        self.mix = nn.Sequential(nn.Conv2d(channels, 2 * channels, 1), nn.ReLU(True))
        self.maps = nn.Parameter(torch.zeros(size.views, size.things, 2 * channels))
        self.background = nn.Parameter(torch.zeros(size.views, size.things, 1))

    def logits(self, planes: Tensor) -> Tensor:
        """From [batch * views, 3, height, width] to [batch, views, things, cells]."""
        near = self.near(planes)
        features = self.mix(near + self.wide(near)).flatten(2).unflatten(0, (-1, len(self.maps)))
        return self.maps @ features + self.background

    def forward(self, planes: Tensor) -> Tensor:
        """Keypoints. A small thing counts only around its peak, or a look-alike far off would drag it along."""
        small, landmarks = self.logits(planes).split(self.kinds, 2)
        peak = (2 * _DECISIVENESS * small).softmax(-1) @ self.cells
        squared_distance = self.moments[:, 2] - 2 * peak @ self.cells.T + peak.square().sum(-1, keepdim=True)
        return self.keypoints(torch.cat([small - 100 * functional.relu(squared_distance - _REACH**2), landmarks], 2))


class Inspector(nn.Module):
    """Takes a close look at each find. Centred and scaled, four pixels are enough to tell a cube from a can."""

    lattice: Tensor

    def __init__(self, size: SceneStemSize) -> None:
        super().__init__()
        self.sizes = [size.shapes, size.things - size.landmarks]
        self.layers = nn.Sequential(
            *(nn.Conv2d(4, 16, 4, 2), nn.ReLU(True), nn.Conv2d(16, 32, 3, 2), nn.ReLU(True), nn.Flatten()),
            *(nn.Linear(32 * 4 * 4, 96), nn.ReLU(True), nn.Linear(96, sum(self.sizes))),
        )
        steps = (torch.arange(_GLIMPSE, device="cpu") - (_GLIMPSE - 1) / 2) * 5 / _GLIMPSE  # in standard deviations
        offsets = torch.cartesian_prod(steps, steps).flip(-1).reshape(1, -1)
        # From a centre and a spread to all the points to sample, as a product, which is faster than a broadcast.
        lattice = torch.cat([torch.eye(2, device="cpu").repeat(1, _GLIMPSE**2), offsets])
        self.register_buffer("lattice", lattice, persistent=False)

    def glimpses(self, planes: Tensor, keypoints: Tensor) -> Tensor:
        """[batch, views, things, 3, side, side]."""
        centre, size = (keypoints[..., :3] / keypoints[..., 3:].clamp(min=1e-4)).flatten(0, 1).split([2, 1], -1)
        spread = ((size - 2).exp() * 0.5**0.5).clamp(0.03, 0.2)
        grid = (torch.cat([centre, spread], -1) @ self.lattice).unflatten(-1, (-1, 2))
        pixels = functional.grid_sample(planes, grid, align_corners=False)
        return pixels.transpose(1, 2).reshape(*keypoints.shape[:3], 3, _GLIMPSE, _GLIMPSE)

    def logits(self, glimpses: Tensor) -> tuple[Tensor, ...]:
        """For each of [count, 3, side, side]: its shape, and whether it is each thing."""
        chroma = glimpses.amax(1, keepdim=True) - glimpses.amin(1, keepdim=True)  # an outline, whatever the hue
        return tuple(self.layers(2 * torch.cat([glimpses, 2 * chroma - 1], 1)).split(self.sizes, -1))

    def forward(self, planes: Tensor, keypoints: Tensor) -> Tensor:
        """[batch, views, things, shapes and whether it is what it was taken for], fading to zero out of view."""
        shapes, things = (
            part.unflatten(0, keypoints.shape[:3])
            for part in self.logits(self.glimpses(planes, keypoints).flatten(0, 2))
        )
        genuine = (things * torch.eye(self.sizes[1], device=things.device)).sum(-1, keepdim=True).sigmoid()
        return keypoints[..., -1:] * genuine * torch.cat([shapes.softmax(-1), torch.ones_like(genuine)], -1)


class Reader(nn.Module):
    """From words to the skill, the description of the target, and the destination of a first and a last step."""

    def __init__(self, size: SceneStemSize, vocabulary: int) -> None:
        super().__init__()
        self.sizes = [size.skills, size.descriptions + 1, size.things + 1]
        self.words = nn.Embedding(vocabulary, _WORD_WIDTH)
        self.nearby = nn.ModuleList(nn.Conv1d(_WORD_WIDTH, _WORD_WIDTH, 5, padding=2) for _ in range(2))
        self.counted = nn.ModuleList(nn.Linear(_WORD_WIDTH, 16) for _ in range(2))
        self.in_context = nn.ModuleList(nn.Linear(_WORD_WIDTH + 32, _WORD_WIDTH) for _ in range(2))
        self.attention = nn.Linear(_WORD_WIDTH, _STEPS * len(self.sizes))
        self.answers = nn.ModuleList(nn.Linear(_WORD_WIDTH, count) for count in self.sizes)

    def forward(self, tokens: Tensor, valid: Tensor) -> list[Tensor]:
        """Three sets of logits, each [batch, steps, choices]."""
        mask = valid[..., None].float()
        x = self.words(tokens) * mask
        for nearby, counted, in_context in zip(self.nearby, self.counted, self.in_context, strict=True):
            x = x + functional.relu(nearby(x.mT).mT) * mask
            # Running totals tell a word what came before it and what follows, at any length.
            marks = counted(x).sigmoid().square() * mask
            before = marks.cumsum(1)
            totals = torch.cat([before - marks, marks.sum(1, keepdim=True) - before], -1)
            x = x + functional.relu(in_context(torch.cat([x, totals.tanh()], -1))) * mask
        read = ((self.attention(x) - 1e4 * (1 - mask)).softmax(1).mT @ x).unflatten(1, (len(self.sizes), _STEPS))
        return [answer(read[:, index]) for index, answer in enumerate(self.answers)]


class Chooser(nn.Module):
    """Which thing each description fits, if any."""

    def __init__(self, size: SceneStemSize) -> None:
        super().__init__()
        self.landmarks, candidates = size.landmarks, size.things - size.landmarks
        seen = size.views * (KEYPOINT_SIZE + size.shapes + 1 + 3 * size.landmarks)
        self.by_looks = _perceptron(seen + size.state_size, 96, size.descriptions + 1)
        self.by_name = nn.Parameter(torch.zeros(candidates, size.descriptions))
        self.nothing = nn.Parameter(torch.zeros(size.descriptions, 1))

    def forward(self, detections: Tensor, state: Tensor) -> Tensor:
        """Logits [batch, descriptions, candidates and nothing]."""
        own, landmarks = detections[:, :, : -self.landmarks], detections[:, :, None, -self.landmarks :, :KEYPOINT_SIZE]
        both = own[..., None, KEYPOINT_SIZE - 1 : KEYPOINT_SIZE] * landmarks[..., -1:]
        gaps = both * 4 * (own[..., None, :2] - landmarks[..., :2]).abs()
        looks = torch.cat([2 * own, gaps.flatten(3), both.flatten(3)], -1).transpose(1, 2).flatten(2)
        scores = 4 * self.by_looks(torch.cat([looks, state[:, None].expand(-1, looks.shape[1], -1)], -1))
        logits = (scores[..., :-1] + scores[..., -1:] + 10 * self.by_name).mT
        return torch.cat([logits, self.nothing.expand(len(logits), -1, -1)], -1)


class SceneStem(nn.Module):
    def __init__(self, size: SceneStemSize, image_size: int, vocabulary: int, token_width: int) -> None:
        super().__init__()
        self.landmarks = size.landmarks
        self.detector, self.inspector = Detector(size, image_size), Inspector(size)
        self.reader, self.chooser = Reader(size, vocabulary), Chooser(size)
        inputs = size.views * 3 * KEYPOINT_SIZE + size.skills + size.landmarks + size.state_size
        self.progress = _perceptron(inputs, 192, 1)
        self.summary = Summary(inputs, size.mlp, size.tokens, token_width)

    def detect(self, images: Tensor) -> Tensor:
        """[batch, views, things, the keypoint and what a close look tells]. Landmarks need no close look."""
        planes = to_planes(images)
        keypoints = self.detector(planes)
        looks = self.inspector(planes, keypoints[:, :, : -self.landmarks])
        return torch.cat([keypoints, functional.pad(looks, (0, 0, 0, self.landmarks))], -1)

    def focus(self, detections: Tensor, skill: Tensor, target: Tensor, destination: Tensor) -> Tensor:
        """All that one step needs of the scene. The last three are weights [batch, choices]."""
        keypoints = detections[..., :KEYPOINT_SIZE]
        chosen = [weights[:, None, None] @ keypoints for weights in (target, destination)]
        points = torch.cat([*chosen, keypoints[:, :, -1:]], 2)
        return torch.cat([points.flatten(1), skill, destination[:, -self.landmarks :]], -1)

    def finished(self, focus: Tensor, state: Tensor) -> Tensor:
        """The logit of a step being done."""
        return self.progress(torch.cat([4 * focus, state], -1))

    def forward(self, images: Tensor, tokens: Tensor, state: Tensor, valid: Tensor | None) -> Tensor:
        detections = self.detect(images)
        plan = self.reader(tokens, tokens >= 0 if valid is None else valid)
        skills, descriptions, destinations = ((_DECISIVENESS * logits).softmax(-1) for logits in plan)
        fits = (_DECISIVENESS * self.chooser(detections, state)).softmax(-1)[..., :-1]
        targets = functional.pad(descriptions[..., :-1] @ fits, (0, self.landmarks))
        first = self.focus(detections, skills[:, 0], targets[:, 0], destinations[:, 0, :-1])
        done = (_DECISIVENESS * self.finished(first, state)).sigmoid()
        skill, target, destination = (
            part[:, 0] + done * (part[:, 1] - part[:, 0]) for part in (skills, targets, destinations)
        )
        # Without its target or its destination in any view, a step becomes the first skill: to wait.
        in_view = detections[..., KEYPOINT_SIZE - 1].amax(1)
        reachable = (destination[:, :-1] * in_view).sum(-1, keepdim=True) + destination[:, -1:]
        possible = target.sum(-1, keepdim=True) * (30 * (reachable - 0.3)).sigmoid() * (1 - skill[:, :1])
        skill = torch.cat([1 - possible, possible * skill[:, 1:]], -1)
        return self.summary(self.focus(detections, skill, possible * target, possible * destination[:, :-1]), state)
