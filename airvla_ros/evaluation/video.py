"""Film a finished episode. Rendering afterwards leaves the flight itself in real time."""

from pathlib import Path

import av
import cv2
import mujoco
import numpy as np

from airvla_ros.sim.cameras import Cameras
from airvla_ros.sim.flight_log import Outcome
from airvla_ros.sim.tasks import Task
from airvla_ros.sim.world import World
from airvla_ros.spec.files import atomic
from airvla_ros.spec.progress import progress
from airvla_ros.spec.signals import Array

_WIDTH, _HEIGHT, _RATE = 640, 480, 25


def _caption(image: Array, text: str, height: int) -> None:
    (width, _), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, height / 50, 1)
    scale = height / 50 * min(1, (image.shape[1] - 12) / width)
    image[:height] //= 3
    cv2.putText(image, text, (6, round(0.7 * height)), cv2.FONT_HERSHEY_SIMPLEX, scale, (255, 255, 255), 1, cv2.LINE_AA)


def film(task: Task, outcome: Outcome, path: Path) -> None:
    """The room on the left, and on the right what the policy saw."""
    world = World(task)
    onboard, audience = Cameras(world), Cameras(world, _WIDTH, _HEIGHT, polished=True)
    side = _HEIGHT // 3
    moments = np.searchsorted(outcome.times, np.arange(outcome.times[0], outcome.times[-1], 1 / _RATE) - 1e-6)
    with atomic(path) as draft, av.open(draft, "w") as video:
        stream = video.add_stream(
            "libx264", _RATE, {"preset": "veryfast"}, width=_WIDTH + side, height=_HEIGHT, pix_fmt="yuv420p"
        )
        for moment in progress(moments, "Filming", len(moments)):
            world.data.qpos[:] = outcome.poses[moment]
            mujoco.mj_forward(world.model, world.data)
            panels = {name: cv2.resize(view, (side, side)) for name, view in onboard.views().items()}
            for name, panel in panels.items():
                _caption(panel, name, 20)
            room = audience.render("audience")
            _caption(room, " ".join(task.instruction.split()), 32)
            video.mux(
                stream.encode(av.VideoFrame.from_ndarray(np.hstack([room, np.vstack(list(panels.values()))]), "rgb24"))
            )
        video.mux(stream.encode())
    onboard.close()
    audience.close()
