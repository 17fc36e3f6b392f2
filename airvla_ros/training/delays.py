"""What nano is taught at a frame: the chunk that is right after a delay, during which something else was flown.

A demonstration's own first steps would be a bad lesson, since the model could carry them on without looking. So they
are flown faster, slower or astray, and the rest of the chunk makes up for it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from airvla_ros.model.mask_stem import summed_up
from airvla_ros.spec.conventions import UAV_SIZE
from airvla_ros.spec.network import LONGEST_DELAY
from airvla_ros.training.frames import Frames

_DELAYED, _AS_SHOWN = 0.5, 0.4  # shares of the frames, and of the delayed ones
_ASTRAY, _RETURN_RATE = 0.4, 1.5  # of the speed; per second
_DISCOUNT = 0.2  # what a step a second later weighs
_FLOWN_WEIGHT = 0.05  # those steps come too late to be used


class Lesson(NamedTuple):
    actions: Tensor  # [batch, horizon, action width]
    weights: Tensor  # in the loss
    flown: Tensor  # as `summed_up` gives it


def plain_lesson(frames: Frames, rows: Tensor) -> Lesson:
    """For the other stems, which are not told what is flown."""
    return Lesson(*frames.chunks(rows), torch.zeros(len(rows), 0))


def delayed_lesson(frames: Frames, rows: Tensor) -> Lesson:
    manifest, count = frames.manifest, len(rows)
    steps, period = torch.arange(manifest.network.horizon), 1 / manifest.step_rate
    delay = torch.randint(1, int(LONGEST_DELAY * len(steps)) + 1, (count, 1)) * (torch.rand(count, 1) < _DELAYED)
    # How many of the demonstration's steps the delay gets through. With none, the step before is held.
    covered = (torch.rand(count, 1) * (1.25 * delay + 1)).long() * (delay > 0)
    covered = torch.where(torch.rand(count, 1) < _AS_SHOWN, delay, covered)
    flown, pace = steps < delay, covered / delay.clamp(min=1)
    actions, weights = frames.chunks(
        rows, torch.where(flown, (steps * pace).long() - (covered == 0).long(), steps - delay + covered)
    )
    statistics = manifest.action_normalisation
    rest = -torch.tensor(statistics.centre[:UAV_SIZE]) / torch.tensor(statistics.scale[:UAV_SIZE])
    uav, since = actions[..., :UAV_SIZE] - rest, (steps - delay) * period
    astray = _ASTRAY * torch.randn(count, 1, UAV_SIZE) * (0.15 + uav[:, :1].abs())
    back = -delay * period * _RETURN_RATE * (-_RETURN_RATE * since).exp()
    uav = uav * torch.where(flown, pace, 1)[..., None] + astray * torch.where(flown, 1, back)[..., None]
    actions[..., :UAV_SIZE] = rest + uav
    # The aircraft's velocity and the gripper decide a grasp. The joints share one weight, however many they are.
    joints = len(manifest.joint_names)
    columns = torch.tensor([3, 3, 3, 1, *[3 / joints] * joints, 2])
    weights = weights * columns * torch.where(flown, _FLOWN_WEIGHT, _DISCOUNT**since)[..., None]
    return Lesson(actions, weights, summed_up(actions, flown[..., None]))
