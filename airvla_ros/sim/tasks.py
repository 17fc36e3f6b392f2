"""Pick-and-place episodes: a seed gives a layout, colours, a start pose and an instruction."""

import colorsys
import math
from dataclasses import dataclass, replace

import numpy as np

from airvla_ros.sim.scene import CONTAINERS, OBJECTS, STOWED, TABLE_HEIGHT
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.signals import Array
from airvla_ros.transforms.prompt import words

Colour = tuple[float, float, float]

TIME_LIMIT = 50.0
# Demonstrations draw seeds from here up, and scoring from below, so the two never meet.
FIRST_TRAINING_SEED = 1_000_000_000

HUES = {"red": 0.0, "yellow": 0.16, "green": 0.33, "cyan": 0.5, "blue": 0.64, "purple": 0.8}
_NOUNS = {
    "cube": ("cube", "block"),
    "can": ("can", "cylinder"),
    "ball": ("ball", "sphere"),
    "plate": ("plate", "dish"),
    "box": ("box", "tray"),
}
_PREPOSITIONS = {"plate": ("on", "onto"), "box": ("in", "into")}
_WORDINGS = (
    "put the {thing} {at} the {container}",
    "place the {thing} {at} the {container}",
    "move the {thing} to the {container}",
    "please bring the {thing} to the {container}",
    "pick up the {thing} and put it {at} the {container}",
    "grab a {thing} then drop it {at} the {container}",
    "take the {thing} and set it down {at} the {container}",
    "fly to the {thing}, fetch it and place it {at} the {container}",
)


@dataclass(frozen=True)
class Task:
    instruction: str
    target: str
    container: str
    colour_names: dict[str, str]  # of the objects
    colours: dict[str, Colour]  # of everything
    places: dict[str, Array]  # x, y, yaw on the table
    start: Array  # x, y, z, yaw
    start_joints: Array
    brightness: float

    def name(self, thing: str) -> str:
        return f"{self.colour_names[thing]} {thing}"

    def asking_for(self, instruction: str) -> "Task":
        """The same scene, scored on what another instruction names."""
        said = set(words(instruction))
        targets = [thing for thing in OBJECTS if self.colour_names[thing] in said and said & set(_NOUNS[thing])]
        containers = [thing for thing in CONTAINERS if said & set(_NOUNS[thing])]
        if len(targets) != 1 or len(containers) != 1:
            raise InputError(
                f"the instruction must name one object of this scene ({', '.join(map(self.name, OBJECTS))})"
                f" and one container ({', '.join(CONTAINERS)})"
            )
        return replace(self, instruction=instruction, target=targets[0], container=containers[0])


def pick_and_place(seed: int) -> Task:
    rng = np.random.default_rng(seed)

    def pick(options: tuple[str, ...]) -> str:
        return options[rng.integers(len(options))]

    def colour(hue: float, spread: float, saturation: tuple[float, float], value: tuple[float, float]) -> Colour:
        return colorsys.hsv_to_rgb(
            (hue + rng.uniform(-spread, spread)) % 1, rng.uniform(*saturation), rng.uniform(*value)
        )

    colour_names = dict(zip(OBJECTS, map(str, rng.permutation(list(HUES))), strict=False))
    colours = {thing: colour(HUES[name], 0.02, (0.8, 1), (0.8, 1)) for thing, name in colour_names.items()}
    colours["plate"] = colour(0, 0.5, (0, 0.1), (0.9, 1))
    colours["box"] = colour(0.08, 0.015, (0.55, 0.75), (0.45, 0.65))
    colours["table"] = colour(0, 0.5, (0, 0.25), (0.4, 0.65))
    colours["floor"] = colour(0, 0.5, (0, 0.3), (0.25, 0.55))

    target, container = pick(OBJECTS), pick(CONTAINERS)
    bearing, distance = rng.uniform(-math.pi, math.pi), rng.uniform(0.2, 0.6)
    height = TABLE_HEIGHT + rng.uniform(1.15, 1.4)
    return Task(
        instruction=pick(_WORDINGS).format(
            thing=f"{colour_names[target]} {pick(_NOUNS[target])}",
            at=pick(_PREPOSITIONS[container]),
            container=pick(_NOUNS[container]),
        ),
        target=target,
        container=container,
        colour_names=colour_names,
        colours=colours,
        places=_layout(rng),
        start=np.array(
            [distance * math.cos(bearing), distance * math.sin(bearing), height, rng.uniform(-math.pi, math.pi)]
        ),
        start_joints=STOWED + rng.uniform(-0.06, 0.06, len(STOWED)),
        brightness=rng.uniform(0.8, 1.2),
    )


def _layout(rng: np.random.Generator) -> dict[str, Array]:
    room = dict.fromkeys(CONTAINERS, 0.165) | dict.fromkeys(OBJECTS, 0.07)
    bounds = np.array([0.45, 0.33, math.pi])
    places: dict[str, Array] = {}
    for thing in room:
        while thing not in places:
            place = rng.uniform(-bounds, bounds)
            if all(math.dist(place[:2], other[:2]) > room[thing] + room[name] for name, other in places.items()):
                places[thing] = place
    return places
