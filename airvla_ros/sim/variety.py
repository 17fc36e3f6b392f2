"""Scenes that look different: light, textures, clutter and two objects of one colour. The physics stays the same."""

import colorsys
import math
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from airvla_ros.sim.layouts import footprint, is_free, pick
from airvla_ros.sim.tasks import Decor, Task
from airvla_ros.sim.things import HUES, TABLE_HEIGHT, Clutter, Colour, Thing
from airvla_ros.spec.signals import Array

_TEXTURE_SIZE = 128
_TABLE_BOUNDS = np.array([0.62, 0.47])
_TWIN_CHANCE = 0.5


def vary(task: Task) -> Task:
    rng = np.random.default_rng([task.seed, 4])
    tint = np.exp(rng.uniform(-0.25, 0.25) * np.array([1, 0, -1]) + rng.normal(0, 0.03, 3))  # from cool to warm
    light, direct = rng.uniform(0.6, 1.25) * tint, rng.uniform(0.25, 0.6)
    decor = Decor(
        sun_direction=np.array([*rng.uniform(-1, 1, 2), -1]),
        sun=direct * light,
        ambient=(0.9 - direct) * light,
        textures={"table": _texture(rng, task.table), "floor": _texture(rng, task.floor)},
        clutter=(*_on_the_table(rng, task), *(_on_the_floor(rng) for _ in range(rng.integers(5)))),
    )
    return replace(task, decor=decor, things=task.things | _twin(rng, task))


def _twin(rng: Generator, task: Task) -> dict[str, Thing]:
    """A bystander in the target's colour. Only where all shapes differ, since the instruction then names the shape."""
    objects = [task.things[name] for name in task.objects if name in HUES]
    targets = [thing for thing in objects if thing.name in (step.target for step in task.steps)]
    if not targets or len({thing.shape for thing in objects}) < len(objects) or rng.random() > _TWIN_CHANCE:
        return {}
    bystander = pick(rng, [thing for thing in objects if all(thing is not target for target in targets)])
    return {bystander.name: replace(bystander, colour=pick(rng, targets).colour)}


def _colour(rng: Generator, saturation: float, value: float) -> Colour:
    return colorsys.hsv_to_rgb(rng.random(), rng.uniform(0, saturation), rng.uniform(0.15, value))


def _texture(rng: Generator, colour: Colour) -> Array:
    """A pattern that tiles, between the surface's own colour and another."""

    def noise(columns: int, rows: int) -> Array:
        tiled = np.tile(rng.random((rows, columns), np.float32), (3, 3))
        smooth = cv2.resize(tiled, (3 * _TEXTURE_SIZE,) * 2, interpolation=cv2.INTER_CUBIC)
        return np.asarray(smooth[_TEXTURE_SIZE:-_TEXTURE_SIZE, _TEXTURE_SIZE:-_TEXTURE_SIZE]).clip(0, 1)

    x, y = np.indices((_TEXTURE_SIZE, _TEXTURE_SIZE)) * pick(rng, (2, 4, 8)) / _TEXTURE_SIZE
    patterns = {
        "wood": noise(2, 40),
        "stone": noise(*[int(rng.integers(4, 40))] * 2),
        "checks": (x // 1 + y // 1) % 2,
        "stripes": x % 1 < 0.5,
        "tiles": np.minimum(x % 1, y % 1) < 0.12,
    }
    pattern = 0.85 * pick(rng, list(patterns.values())) + 0.15 * noise(64, 64)
    mix = rng.uniform(0.3, 1) * np.rot90(pattern, int(rng.integers(2)))[..., None]
    return np.asarray(255 * ((1 - mix) * colour + mix * _colour(rng, 0.6, 0.8)), np.uint8)


def _on_the_table(rng: Generator, task: Task) -> list[Clutter]:
    """Flat and long, like cards, rulers and leaves, so that none looks like a thing that can be asked for."""
    taken = [circle for thing in task.things.values() for circle in footprint(thing.name, thing.place)]
    clutter = []
    for _ in range(rng.integers(2, 13)):  # some find no room
        length, centre = rng.uniform(0.04, 0.08), rng.uniform(-_TABLE_BOUNDS, _TABLE_BOUNDS)
        if is_free([(centre, length)], taken):
            taken.append((centre, length))
            size = length, length * rng.uniform(0.1, 0.5), rng.uniform(0.002, 0.006)
            position = *centre, TABLE_HEIGHT + size[2]
            clutter.append(
                Clutter(pick(rng, ("box", "ellipsoid")), size, position, rng.uniform(0, math.pi), _colour(rng, 1, 1))
            )
    return clutter


def _on_the_floor(rng: Generator) -> Clutter:
    """A plank or a board, which nobody would call a cube or a box."""
    bearing, distance = rng.uniform(-math.pi, math.pi), rng.uniform(1.2, 2)
    size = rng.uniform((0.2, 0.02, 0.005), (0.4, 0.1, 0.025))
    position = distance * math.cos(bearing), distance * math.sin(bearing), size[2]
    return Clutter("box", tuple(size), position, rng.uniform(0, math.pi), _colour(rng, 1, 1))
