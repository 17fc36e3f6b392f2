"""Run episodes on every core."""

import atexit
import functools
import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

from airvla_ros.sim.cameras import Cameras
from airvla_ros.sim.suites import pick_and_place
from airvla_ros.sim.world import World
from airvla_ros.spec.progress import progress

Job = TypeVar("Job")
Result = TypeVar("Result")


@functools.cache
def shared_simulator() -> tuple[World, Cameras]:
    """One for each process, since a GL context takes longer to make than an episode takes to fly."""
    world = World(pick_and_place(0))
    cameras = Cameras(world)
    atexit.register(cameras.close)
    return world, cameras


def map_on_cores(run: Callable[[Job], Result], jobs: Sequence[Job], workers: int | None, label: str) -> list[Result]:
    workers = min(workers or len(os.sched_getaffinity(0)), len(jobs))
    if workers <= 1:
        return list(progress(map(run, jobs), label, len(jobs)))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        return list(progress(pool.map(run, jobs), label, len(jobs)))
