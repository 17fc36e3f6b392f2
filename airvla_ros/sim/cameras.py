"""Headless rendering."""

import math

import mujoco
import numpy as np

from airvla_ros.sim.scene import CONVENTIONS, SKY
from airvla_ros.sim.world import World
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.signals import Array

IMAGE_SIZE = 192
_MAX_GEOMS = 200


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
        # Not mujoco.Renderer, which is bound to one model: every episode has its own, and a context is slow to make.
        try:
            self._gl = mujoco.GLContext(width, height)
            self._gl.make_current()
            self._context = mujoco.MjrContext(world.model, mujoco.mjtFontScale.mjFONTSCALE_50)
        except Exception as error:  # each GL layer raises its own kind
            raise InputError(
                f"cannot render ({error}); install libegl1 libegl-mesa0 libgl1-mesa-dri libopengl0"
            ) from error
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._frame = mujoco.MjrRect(0, 0, width, height)
        self._scene, self._options = mujoco.MjvScene(world.model, _MAX_GEOMS), mujoco.MjvOption()
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        flags = self._scene.flags
        flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = flags[mujoco.mjtRndFlag.mjRND_FOG] = polished
        flags[mujoco.mjtRndFlag.mjRND_SHADOW] = flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False

    def render(self, camera: str) -> Array:
        model, data = self._world.model, self._world.data
        self._camera.fixedcamid = model.camera(camera).id
        mujoco.mjv_updateScene(model, data, self._options, None, self._camera, mujoco.mjtCatBit.mjCAT_ALL, self._scene)
        self._gl.make_current()
        mujoco.mjr_render(self._frame, self._scene, self._context)
        pixels = np.empty((self._frame.height, self._frame.width, 3), np.uint8)
        mujoco.mjr_readPixels(pixels, None, self._frame, self._context)
        return pixels[::-1].copy()

    def views(self) -> dict[str, Array]:
        views = {camera: self.render(camera) for camera in CONVENTIONS.cameras}
        if spread := 4 * self._world.weather.noise:
            for view in views.values():
                view[:] = (view + spread * self._world.sensor_noise.standard_normal(view.shape, np.float32) + 0.5).clip(
                    0, 255
                )
        return views

    def close(self) -> None:
        self._gl.make_current()
        self._context.free()
        self._gl.free()


def project(world: World, camera: str, points: Array, radii: Array) -> Array:
    """Rows of x (right), y (down) and radius, where the image spans -1 to 1. NaN when out of view."""
    pose = world.data.camera(camera)
    local = (points - pose.xpos) @ pose.xmat.reshape(3, 3)
    half_width = -local[:, 2] * math.tan(math.radians(world.model.camera(camera).fovy[0]) / 2)
    spots = np.stack([local[:, 0], -local[:, 1], radii], axis=1) / half_width[:, None]
    spots[(half_width <= 0) | (np.abs(spots[:, :2]).max(axis=1) > 1)] = np.nan
    return np.asarray(spots)
