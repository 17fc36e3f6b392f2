"""Headless rendering."""

import math

import mujoco
import numpy as np

from airvla_ros.sim.scene import CONVENTIONS, SKY
from airvla_ros.sim.world import World
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.signals import Array

IMAGE_SIZE = 96


class Cameras:
    """The aircraft's cameras are plain and coarse for speed; `polished` ones are for people to watch."""

    def __init__(self, world: World, width: int = IMAGE_SIZE, height: int = IMAGE_SIZE, polished: bool = False) -> None:
        self._world = world
        visual = world.model.vis
        visual.global_.offwidth, visual.global_.offheight = width, height
        visual.quality.offsamples, visual.quality.shadowsize = 4 if polished else 0, 0
        visual.quality.numslices, visual.quality.numstacks = (24, 8) if polished else (10, 4)
        visual.quality.numquads = 1
        if polished:
            visual.map.fogstart, visual.map.fogend = 1.8, 5
            visual.rgba.fog = (*SKY, 1)
        try:
            self._renderer = mujoco.Renderer(world.model, height, width)
        except Exception as error:  # each GL layer raises its own kind
            raise InputError(
                f"cannot render ({error}); install libegl1 libegl-mesa0 libgl1-mesa-dri libopengl0"
            ) from error
        flags = self._renderer.scene.flags
        flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = flags[mujoco.mjtRndFlag.mjRND_FOG] = polished
        flags[mujoco.mjtRndFlag.mjRND_SHADOW] = flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False

    def render(self, camera: str) -> Array:
        self._renderer.update_scene(self._world.data, camera)
        return np.asarray(self._renderer.render())

    def views(self) -> dict[str, Array]:
        return {camera: self.render(camera) for camera in CONVENTIONS.cameras}

    def close(self) -> None:
        self._renderer.close()


def project(world: World, camera: str, points: Array, radii: Array) -> Array:
    """Rows of x (right), y (down) and radius, where the image spans -1 to 1. NaN when out of view."""
    pose = world.data.camera(camera)
    local = (points - pose.xpos) @ pose.xmat.reshape(3, 3)
    half_width = -local[:, 2] * math.tan(math.radians(world.model.camera(camera).fovy[0]) / 2)
    spots = np.stack([local[:, 0], -local[:, 1], radii], axis=1) / half_width[:, None]
    spots[(half_width <= 0) | (np.abs(spots[:, :2]).max(axis=1) > 1)] = np.nan
    return np.asarray(spots)
