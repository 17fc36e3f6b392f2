"""What must be known of a model to feed it and to read its actions, wherever it runs."""

from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field, model_validator

from airvla_ros.spec.bundle import Manifest, ResizeFilter
from airvla_ros.spec.conventions import Conventions

Key = Annotated[tuple[str, ...], Field(min_length=1, max_length=4)]  # a path through nested maps


class Interface(Conventions):
    image_size: Annotated[int, Field(ge=8, le=1024)]
    resize_filter: ResizeFilter

    @classmethod
    def of(cls, model: "Manifest | Interface") -> "Interface":
        if isinstance(model, Interface):
            return model
        shared = {name: getattr(model, name) for name in Conventions.model_fields}
        return cls(**shared, image_size=model.network.image_size, resize_filter=model.resize_filter)


class ServedModel(Interface):
    """Each openpi policy names the parts of its request in its own way."""

    image_keys: dict[str, Key] = Field(default_factory=dict)  # by camera; [images, <camera>] when not listed
    state_key: Key = ("state",)
    prompt_key: Key = ("prompt",)
    image_layout: Literal["hwc", "chw"] = "hwc"
    needs_yaw: bool = False  # in the request, whatever the frame of the reply

    @model_validator(mode="after")
    def _keys_fit(self) -> "ServedModel":
        if surplus := set(self.image_keys) - set(self.cameras):
            raise ValueError(f"image_keys names '{surplus.pop()}', which is not among the cameras")
        keys = sorted([self.state_key, self.prompt_key, *map(self.image_key, self.cameras)])
        for key, following in pairwise(keys):
            if following[: len(key)] == key:
                raise ValueError(f"the key {list(key)} is used twice")
        return self

    def image_key(self, camera: str) -> tuple[str, ...]:
        return self.image_keys.get(camera, ("images", camera))
