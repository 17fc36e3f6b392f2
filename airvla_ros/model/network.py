"""The whole network: a prefix that runs once a chunk, and a velocity field that runs once an Euler step."""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from airvla_ros.model.decoders import Decoders
from airvla_ros.model.gemma import ExpertLayer, Modulation, PrefixLayer, RmsNorm, TimeConditioning, attention_bias
from airvla_ros.model.mask_stem import MaskStem
from airvla_ros.model.old_stems import KeypointStem, SceneStem
from airvla_ros.model.ops import KeysAndValues, Ops, Rotation, Stream
from airvla_ros.model.siglip import Siglip
from airvla_ros.spec.network import MaskStemSize, MovementConfig, NetworkConfig, SceneStemSize, SiglipSize


class Seen(NamedTuple):
    tokens: Tensor
    progress: Tensor | None = None  # [batch, 2]: the share of the task that is done, and the chance that all of it is


class Prefix(NamedTuple):
    """All that the action expert needs of an observation."""

    cache: list[KeysAndValues]
    pooled: Tensor  # C_global, [batch, 1, width]
    action_rotation: Rotation
    action_bias: Tensor | None

    def repeated(self, times: int) -> "Prefix":
        """For several noise draws on each observation."""

        def repeat(tensor: Tensor) -> Tensor:
            return tensor.repeat_interleave(times, 0)

        return Prefix(
            [KeysAndValues(*map(repeat, layer)) for layer in self.cache],
            repeat(self.pooled),
            Rotation(*map(repeat, self.action_rotation)),
            None if self.action_bias is None else repeat(self.action_bias),
        )


def _vision(config: NetworkConfig) -> Siglip | MaskStem | KeypointStem | SceneStem:
    size, width = config.vision, config.prefix.width
    if isinstance(size, SiglipSize):
        return Siglip(size, config.image_size, width)
    if isinstance(size, MaskStemSize):
        return MaskStem(size, config.image_size, config.action_width, width)
    if isinstance(size, SceneStemSize):
        return SceneStem(size, config.image_size, config.vocabulary, width)
    return KeypointStem(size, config.image_size, config.vocabulary, width)


class Network(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config, self.ops = config, Ops()
        width = config.prefix.width
        self.vision = _vision(config)
        self.words = nn.Embedding(config.vocabulary, width) if config.prefix_reads_words else None
        if self.words is not None:
            nn.init.normal_(self.words.weight, std=0.02)
        self.prefix_layers = nn.ModuleList(PrefixLayer(config) for _ in range(config.prefix.layers))
        self.prefix_norm = RmsNorm(width)
        self.time = TimeConditioning(config.expert)
        self.actions_in = nn.Linear(config.action_width, config.expert.width)
        self.expert_layers = nn.ModuleList(ExpertLayer(config) for _ in range(config.expert.layers))
        self.decoders = Decoders(config)

    def see(
        self, images: Tensor, tokens: Tensor, state: Tensor, valid: Tensor | None = None, flown: Tensor | None = None
    ) -> Seen:
        """From uint8 [batch, views, height, width, 3]. π0.5 reads its state from the prompt."""
        if isinstance(self.vision, Siglip):
            return Seen(self.vision(self.ops, images))
        if isinstance(self.vision, MaskStem):
            return Seen(*self.vision(images, tokens, state, valid, flown))
        return Seen(self.vision(images, tokens, state, valid))

    def read(self, seen: Tensor, tokens: Tensor, valid: Tensor | None = None, horizon: int | None = None) -> Prefix:
        """`valid` marks the real tokens of a right-padded batch. None means that all are."""
        config, horizon = self.config, horizon or self.config.horizon
        x = seen
        if self.words is not None:
            x = torch.cat([seen, self.words(tokens).float() * math.sqrt(config.prefix.width)], 1)
        batch, length = x.shape[:2]
        present = x.new_ones(batch, length, dtype=torch.bool)
        bias = action_bias = None
        if valid is not None:
            # The first token is always real. Drawing on it keeps the masks from being constants of an ONNX graph.
            present = torch.cat([valid[:, :1].expand(-1, seen.shape[1]), *[valid] * (self.words is not None)], 1)
            bias = attention_bias(present)
            action_bias = attention_bias(torch.cat([present, present.new_ones(batch, horizon)], 1))
        rotation = Rotation.at(torch.arange(length, device=x.device)[None], config.head_width)
        stream, cache, plain = Stream(x), [], not (config.movement and config.movement.semantics)
        for index, layer in enumerate(self.prefix_layers, start=1):
            # Only C_global reads what the last layer computes.
            stream, keys_and_values = layer(self.ops, stream, rotation, bias, plain and index == config.prefix.layers)
            cache.append(keys_and_values)
        count = present.sum(1, keepdim=True)
        if plain:
            pooled = x[:, :1]  # never read; not a constant, which an ONNX graph could not leave on a GPU
        else:
            pooled = (present / count)[:, None] @ self.ops.normalise(stream, self.prefix_norm.norm)[1]
        action_positions = count + torch.arange(horizon, device=x.device)
        return Prefix(cache, pooled, Rotation.at(action_positions, config.head_width), action_bias)

    def modulations(self, time: Tensor) -> list[Modulation]:
        return [Modulation(*norm.unbind()) for norm in self.time(time).unbind()]

    def suffix(self, prefix: Prefix, noisy: Tensor, modulations: Sequence[Modulation]) -> Tensor:
        """f_suffix, for noisy actions [batch, horizon, action width]."""
        stream, rotation = Stream(self.ops.dense([noisy], self.actions_in)), prefix.action_rotation
        for index, (layer, cache) in enumerate(zip(self.expert_layers, prefix.cache, strict=True)):
            first, second = modulations[2 * index : 2 * index + 2]
            stream = layer(self.ops, stream, first, second, rotation, prefix.action_bias, cache)
        return self.ops.normalise(stream, modulations[-1].norm)[1]

    def velocity(self, prefix: Prefix, noisy: Tensor, modulations: Sequence[Modulation]) -> tuple[Tensor, Tensor]:
        """The velocity field and the experts' weights."""
        return self.decoders(self.suffix(prefix, noisy, modulations), prefix.pooled)


def _with_decoders(network: Network, movement: MovementConfig) -> Network:
    """The same trunk and manipulation decoder, not copied, under a new movement decoder."""
    grown = copy.copy(network)
    grown._modules = dict(network._modules)
    grown.config = network.config.model_copy(update={"movement": movement})
    grown.decoders = Decoders(grown.config).to(network.actions_in.weight.device)
    if movement.cascaded:
        grown.decoders.manipulation = network.decoders.manipulation
    return grown


@torch.no_grad()
def with_movement(network: Network, movement: MovementConfig | None) -> Network:
    """Turn plain π0.5 into a variant whose every expert starts as its head, so that the output is unchanged."""
    if network.config.movement is not None:
        raise ValueError("the network already has a movement decoder")
    if movement is None:
        return network
    grown, head = _with_decoders(network, movement), network.decoders.manipulation
    assert grown.decoders.movement is not None
    assert head is not None
    experts, rows = grown.decoders.movement.experts, grown.decoders.movement.outputs
    experts.weight.zero_()[:, : head.in_features] = head.weight[:rows].repeat(movement.experts, 1)
    experts.bias.copy_(head.bias[:rows].repeat(movement.experts))
    return grown


def with_experts(network: Network, count: int) -> Network:
    """Start stage 2: copy the one movement head into `count` experts under a new, random router."""
    movement, single = network.config.movement, network.decoders.movement
    if count == network.config.experts == 1:
        return network
    if movement is None or single is None or movement.experts != 1:
        raise ValueError("only a network with one movement head can be given experts")
    grown = _with_decoders(network, movement.model_copy(update={"experts": count}))
    assert grown.decoders.movement is not None
    grown.decoders.movement.grasp_projector = single.grasp_projector
    copies = {name: torch.cat([tensor] * count) for name, tensor in single.experts.state_dict().items()}
    grown.decoders.movement.experts.load_state_dict(copies)
    return grown
