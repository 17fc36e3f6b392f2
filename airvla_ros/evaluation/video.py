"""Film a finished episode. Rendering afterwards leaves the flight itself in real time."""

from pathlib import Path
from typing import NamedTuple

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


class Format(NamedTuple):
    width: int  # of the room's view
    height: int
    rate: int  # frames a second
    speed: int = 1  # times real time
    quiet: bool = False  # no progress is shown


_FULL = Format(640, 480, 25)


def _caption(image: Array, text: str, height: int) -> None:
    (width, _), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, height / 50, 1)
    scale = height / 50 * min(1, (image.shape[1] - 12) / width)
    image[:height] //= 3
    cv2.putText(image, text, (6, round(0.7 * height)), cv2.FONT_HERSHEY_SIMPLEX, scale, (255, 255, 255), 1, cv2.LINE_AA)


def film(task: Task, outcome: Outcome, path: Path, form: Format = _FULL) -> None:
    """The room on the left, and on the right the policy's cameras."""
    world = World(task)
    onboard, audience = Cameras(world), Cameras(world, form.width, form.height, polished=True)
    side = form.height // 3
    times = np.arange(outcome.times[0], outcome.times[-1], form.speed / form.rate)
    moments = np.searchsorted(outcome.times, times - 1e-6)
    moments[-1] = len(outcome.times) - 1  # however fast it plays, it shows how the episode ended
    with atomic(path) as draft, av.open(draft, "w") as video:
        stream = video.add_stream("libx264", form.rate, {"preset": "veryfast"}, pix_fmt="yuv420p")
        stream.width, stream.height = form.width + side, form.height
        for moment in moments if form.quiet else progress(moments, "Filming", len(moments)):
            world.data.qpos[:] = outcome.poses[moment]
            mujoco.mj_forward(world.model, world.data)
            views = onboard.views().items()
            panels = {name: cv2.resize(view, (side, side), interpolation=cv2.INTER_AREA) for name, view in views}
            for name, panel in panels.items():
                _caption(panel, name, max(side // 8, 14))
            room = audience.render("audience")
            _caption(room, " ".join(task.instruction.split()), max(form.height // 15, 20))
            video.mux(
                stream.encode(av.VideoFrame.from_ndarray(np.hstack([room, np.vstack(list(panels.values()))]), "rgb24"))
            )
        video.mux(stream.encode())
    onboard.close()
    audience.close()
