"""The sizes of the network. One implementation serves them all."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from airvla_ros.spec.files import Document

Layers = Annotated[int, Field(ge=1, le=128)]
Width = Annotated[int, Field(ge=1, le=65536)]

EULER_STEPS = 10
MAX_VIEWS = 4


class TransformerSize(Document):
    layers: Layers
    width: Width
    mlp: Width


class SiglipSize(TransformerSize):
    kind: Literal["siglip"] = "siglip"
    heads: Layers
    patch: Width


class KeypointStemSize(Document):
    kind: Literal["keypoints"] = "keypoints"
    views: Layers
    state_size: Width
    channels: Width
    points: Layers
    mlp: Width
    tokens: Layers


class SceneStemSize(Document):
    kind: Literal["scene"] = "scene"
    views: Layers
    state_size: Width
    channels: Width
    things: Layers  # that it can find; the last is the hand
    landmarks: Layers  # how many of the last things are never picked up
    shapes: Layers
    skills: Layers
    descriptions: Layers
    mlp: Width
    tokens: Layers


class MovementConfig(Document):
    """The defaults are the paper's full model. `spec.variants` has the others."""

    experts: Layers = 3
    grasp_width: Width = 128
    router_width: Width = 128
    stop_gradient: bool = True
    # What the experts read beside f_suffix (Equation 3).
    semantics: bool = True  # C_global
    grasp: bool = True  # f_grasp
    intent: bool = True  # v_manip
    # Action-level experts each predict the whole action, and are averaged (soft) or picked among (hard).
    mixing: Literal["feature", "soft-action", "hard-action"] = "feature"

    @property
    def cascaded(self) -> bool:
        """Whether the experts move only the UAV, after a manipulation decoder."""
        return self.mixing == "feature"

    @model_validator(mode="after")
    def _intent_has_a_source(self) -> "MovementConfig":
        if self.intent and not self.cascaded:
            raise ValueError(f"{self.mixing} mixing has no manipulation decoder, so intent must be false")
        return self


class NetworkConfig(Document):
    vision: SiglipSize | KeypointStemSize | SceneStemSize = Field(discriminator="kind")
    prefix: TransformerSize
    expert: TransformerSize
    heads: Layers  # of queries; there is one head of keys and values
    head_width: Width
    vocabulary: Annotated[int, Field(ge=1, le=1 << 20)]
    image_size: Annotated[int, Field(ge=8, le=1024)]
    horizon: Annotated[int, Field(ge=2, le=1000)]
    action_width: Width  # the robot's action, zero-padded
    movement: MovementConfig | None = MovementConfig()  # None is plain π0.5: one head for everything

    @property
    def views(self) -> range:
        """How many views it can read."""
        if isinstance(self.vision, SiglipSize):
            return range(1, MAX_VIEWS + 1)
        return range(self.vision.views, self.vision.views + 1)

    @property
    def experts(self) -> int:
        return self.movement.experts if self.movement else 1

    @property
    def grasp_width(self) -> int:
        """Of f_grasp; 0 in the variants without it."""
        return self.movement.grasp_width if self.movement and self.movement.grasp else 0

    def weights(self, stack: TransformerSize) -> int:
        """How many the prefix or the expert has in its products."""
        return stack.layers * stack.width * ((2 * self.heads + 2) * self.head_width + 3 * stack.mlp)

    def free_sizes(self, views: int, tokens: int) -> dict[str, int]:
        """The sizes that vary with the observation, under their names in the ONNX graphs."""
        vision = self.vision
        seen = views * (self.image_size // vision.patch) ** 2 if isinstance(vision, SiglipSize) else vision.tokens
        keys = seen if isinstance(vision, SceneStemSize) else seen + tokens
        return {"views": views, "tokens": tokens, "keys": keys, "all_keys": keys + self.horizon}


PI05 = NetworkConfig(
    vision=SiglipSize(layers=27, width=1152, mlp=4304, heads=16, patch=14),
    prefix=TransformerSize(layers=18, width=2048, mlp=16384),
    expert=TransformerSize(layers=18, width=1024, mlp=4096),
    heads=8,
    head_width=256,
    vocabulary=257152,
    image_size=224,
    horizon=50,
    action_width=32,
)


def nano(views: int, state_size: int, action_size: int, vocabulary: int) -> NetworkConfig:
    return NetworkConfig(
        vision=KeypointStemSize(views=views, state_size=state_size, channels=24, points=3, mlp=768, tokens=4),
        prefix=TransformerSize(layers=3, width=128, mlp=512),
        expert=TransformerSize(layers=3, width=128, mlp=256),
        heads=4,
        head_width=32,
        vocabulary=vocabulary,
        image_size=96,
        horizon=10,
        action_width=action_size,
    )
