"""Headless rendering."""

import cv2
import mujoco
import numpy as np

from airvla_ros.sim.camera_changes import changed, with_noise
from airvla_ros.sim.scene import CONVENTIONS, SKY
from airvla_ros.sim.world import World
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.signals import Array

IMAGE_SIZE = 192
_MAX_GEOMS = 200


class Cameras:
    """The aircraft's cameras are plain and coarse for speed; `polished` ones are for people to watch."""

    def __init__(self, world: World, width: int = IMAGE_SIZE, height: int = IMAGE_SIZE, polished: bool = False) -> None:
        self._world, self._polished = world, polished
        self._frame = mujoco.MjrRect(0, 0, width, height)
        # Not mujoco.Renderer, which is bound to one model: every episode has its own, and a context is slow to make.
        try:
            self._gl = mujoco.GLContext(width, height)
            self._gl.make_current()
            self._upload()
        except Exception as error:  # each GL layer raises its own kind
            raise InputError(
                f"cannot render ({error}); install libegl1 libegl-mesa0 libgl1-mesa-dri libopengl0"
            ) from error
        self._scene, self._options = mujoco.MjvScene(world.model, _MAX_GEOMS), mujoco.MjvOption()
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        flags = self._scene.flags
        flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = flags[mujoco.mjtRndFlag.mjRND_FOG] = polished
        flags[mujoco.mjtRndFlag.mjRND_SHADOW] = flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False

    def _upload(self) -> None:
        """Give GL the shapes and the textures of the world's present model."""
        visual, polished = self._world.model.vis, self._polished
        visual.global_.offwidth, visual.global_.offheight = self._frame.width, self._frame.height
        visual.quality.offsamples, visual.quality.shadowsize = 4 if polished else 0, 0
        visual.quality.numslices, visual.quality.numstacks = (24, 8) if polished else (10, 4)
        visual.quality.numquads = 1
        if polished:
            visual.map.fogstart, visual.map.fogend = 1.8, 5
            visual.rgba.fog = (*SKY, 1)
        self._context = mujoco.MjrContext(self._world.model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._decor = self._world.task.decor

    def render(self, camera: str) -> Array:
        model, data = self._world.model, self._world.data
        self._gl.make_current()
        if self._decor is not self._world.task.decor:
            self._context.free()
            self._upload()
        self._camera.fixedcamid = model.camera(camera).id
        mujoco.mjv_updateScene(model, data, self._options, None, self._camera, mujoco.mjtCatBit.mjCAT_ALL, self._scene)
        mujoco.mjr_render(self._frame, self._scene, self._context)
        pixels = np.empty((self._frame.height, self._frame.width, 3), np.uint8)
        mujoco.mjr_readPixels(pixels, None, self._frame, self._context)
        return cv2.flip(pixels, 0)

    def views(self) -> dict[str, Array]:
        weather, rng = self._world.weather, self._world.sensor_noise
        views = {camera: changed(self.render(camera), weather.camera_change, rng) for camera in CONVENTIONS.cameras}
        if weather.noise:
            return {camera: with_noise(view, 4 * weather.noise, rng) for camera, view in views.items()}
        return views

    def close(self) -> None:
        self._gl.make_current()
        self._context.free()
        self._gl.free()
