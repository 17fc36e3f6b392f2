"""What can stand on the table, as MJCF."""

from collections.abc import Iterable
from dataclasses import dataclass

from airvla_ros.spec.signals import Array

Colour = tuple[float, float, float]

TABLE_HEIGHT = 0.4
OBJECT_RADIUS = 0.021
CONTAINER_RADIUS = 0.11
CABINET_DEPTH, CABINET_HALF_WIDTH, DRAWER_TRAVEL, KNOB_REACH = 0.4, 0.13, 0.38, 0.08

HUES = {"red": 0.0, "yellow": 0.16, "green": 0.33, "cyan": 0.5, "blue": 0.64, "purple": 0.8}
# The geom, and the height of its centre at rest.
SHAPES = {
    "cube": (f'type="box" size="{OBJECT_RADIUS} {OBJECT_RADIUS} {OBJECT_RADIUS}"', OBJECT_RADIUS),
    "can": (f'type="cylinder" size="{OBJECT_RADIUS} {OBJECT_RADIUS * 1.2}"', OBJECT_RADIUS * 1.2),
    "ball": (f'type="sphere" size="{OBJECT_RADIUS * 1.1}"', OBJECT_RADIUS * 1.1),
}


@dataclass(frozen=True)
class Item:
    """A household object: a solid shape, with details that are only seen."""

    use: str
    shape: str
    colour: Colour
    details: tuple[tuple[str, str, str, str], ...]  # type, size, position, colour


ITEMS = {
    "bottle": Item(
        "drink", "can", (0.15, 0.45, 0.95), (("cylinder", ".011 .007", "0 0 .032", "1 1 1"),)
    ),
    "mug": Item(
        "drink", "can", (0.95, 0.95, 0.95),
        (("cylinder", ".017 .001", "0 0 .025", ".25 .12 .04"), ("box", ".009 .003 .014", ".028 0 0", ".95 .95 .95")),
    ),
    "apple": Item("eat", "ball", (0.85, 0.08, 0.08), (("ellipsoid", ".013 .008 .004", ".005 0 .024", ".1 .7 .1"),)),
    "cake": Item(
        "eat", "can", (0.9, 0.65, 0.35),
        (("cylinder", ".022 .006", "0 0 .021", "1 .55 .75"), ("sphere", ".006", "0 0 .03", ".8 0 .1")),
    ),
    "sponge": Item("clean", "cube", (0.95, 0.85, 0.15), (("box", ".0215 .0215 .005", "0 0 .017", ".05 .45 .2"),)),
    "marker": Item("write", "can", (0.05, 0.05, 0.05), (("cylinder", ".013 .007", "0 0 .032", ".7 .15 .9"),)),
    "candle": Item("light", "can", (1, 0.93, 0.65), (("ellipsoid", ".009 .009 .01", "0 0 .031", "1 .4 0"),)),
    "duck": Item(
        "play", "ball", (1, 0.9, 0.05),
        (("sphere", ".013", ".012 0 .024", "1 .9 .05"), ("box", ".007 .007 .002", ".029 0 .024", "1 .35 0")),
    ),
}  # fmt: skip
OBJECTS = (*HUES, *ITEMS)
CONTAINERS = ("plate", "box", "drawer")


@dataclass(frozen=True)
class Thing:
    """No two things of a scene share a name. A plain shape is named after its colour in the plain scene."""

    name: str
    place: Array  # x, y, yaw on the table
    colour: Colour
    shape: str = ""

    @property
    def title(self) -> str:
        return f"{self.name} {self.shape}" if self.name in HUES else self.name

    def mjcf(self) -> str:
        x, y, yaw = self.place
        rgba = f'rgba="{spaced(self.colour)} 1"'
        name, height = self.name, 0.0
        if name in OBJECTS:
            geom, height = SHAPES[self.shape]
            inside = f'<freejoint name="{name}"/><geom class="solid" {geom} mass="0.08" {rgba}/>' + "".join(
                f'<geom type="{kind}" size="{size}" pos="{position}" rgba="{colour} 1" mass="0"/>'
                for kind, size, position, colour in (ITEMS[name].details if name in ITEMS else ())
            )
        elif name == "plate":
            inside = f'<geom class="solid" type="cylinder" size="{CONTAINER_RADIUS} 0.004" pos="0 0 0.004" {rgba}/>'
        elif name == "box":
            inside = _tray(rgba)
        else:
            name, inside = "furniture", _cabinet(rgba)
        return f'<body name="{name}" pos="{x} {y} {TABLE_HEIGHT + height}" euler="0 0 {yaw}">{inside}</body>'


@dataclass(frozen=True)
class Clutter:
    """It is only seen, and never asked for."""

    kind: str
    size: tuple[float, ...]
    position: tuple[float, ...]
    yaw: float
    colour: Colour

    def mjcf(self) -> str:
        return (
            f'<geom type="{self.kind}" size="{spaced(self.size)}" pos="{spaced(self.position)}"'
            f' euler="0 0 {self.yaw}" rgba="{spaced(self.colour)} 1"/>'
        )


def spaced(numbers: Iterable[float]) -> str:
    return " ".join(map(str, numbers))


def _tray(look: str) -> str:
    wide = CONTAINER_RADIUS
    return f'<geom class="solid" type="box" size="{wide} {wide} 0.004" pos="0 0 0.004" {look}/>' + "".join(
        f'<geom class="solid" type="box" pos="{x * wide} {y * wide} 0.018"'
        f' size="{0.004 if x else wide} {0.004 if y else wide} 0.018" {look}/>'
        for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1))
    )


def _cabinet(rgba: str) -> str:
    """It opens along x from its front face. The hand points down, so the knob stands upright on a tab."""
    half, face, dark = CABINET_DEPTH / 2, CONTAINER_RADIUS + 0.005, 'rgba="0.12 0.24 0.28 1"'
    return f"""
    <body name="cabinet" pos="-0.08 0 0.05">
      <geom class="solid" type="box" size="{half} {CABINET_HALF_WIDTH} 0.025" pos="{0.08 - half} 0 -0.025" {dark}/>
      <geom type="cylinder" size="0.045 0.001" rgba="1 0.72 0.78 1"/>
    </body>
    <body name="drawer" pos="{-face} 0 0.002">
      <joint name="drawer" type="slide" axis="1 0 0" range="0 {DRAWER_TRAVEL}" damping="2" frictionloss="0.5"/>
      {_tray(f'mass="0.04" {rgba}')}
      <geom type="box" size="0.08 {CONTAINER_RADIUS} 0.018" pos="{-face - 0.08} 0 0.018" mass="0" {dark}/>
      <body name="knob" pos="{face + KNOB_REACH} 0 0.031">
        <geom type="box" size="0.05 0.015 0.003" pos="-0.035 0 -0.028" mass="0" {dark}/>
        <geom class="solid" type="cylinder" size="0.019 0.025" mass="0.02" rgba="1 0.5 0 1"/>
      </body>
    </body>"""
