"""Closed-loop episodes through the same policy and supervisor that fly."""

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from airvla_ros.control.supervisor import Supervisor
from airvla_ros.control.watch import Instant
from airvla_ros.engines.remote_or_local import AnyPolicy, load_policy
from airvla_ros.evaluation.flight import fly_over_ros
from airvla_ros.sim.scene import CONVENTIONS, OBJECTS
from airvla_ros.sim.score import Referee, Score
from airvla_ros.sim.tasks import TIME_LIMIT, Task, pick_and_place
from airvla_ros.sim.workers import map_on_cores, shared_simulator
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.progress import progress
from airvla_ros.spec.robot import RobotConfig
from airvla_ros.spec.signals import ActionChunk, Array

_CAMERA_PERIOD = 0.1
_START_TIME = 1.0  # a stamp of zero means none


@dataclass(frozen=True)
class Conditions:
    model: str = "nano"
    precision: str | None = None
    delay: float = 0.1
    execution: Literal["guided", "unguided", "stop-and-wait"] = "guided"
    other_object: bool = False
    over_ros: bool = False
    config: str = "generic"


@functools.cache
def _policy(model: str, config: str, precision: str | None) -> AnyPolicy:
    policy = load_policy(model, RobotConfig.load(config), precision=precision)
    RobotConfig.load("generic").check_fits(policy.spec)  # the simulated aircraft's
    return policy


def _task(seed: int, other_object: bool) -> Task:
    task = pick_and_place(seed)
    if not other_object:
        return task
    other = OBJECTS[(OBJECTS.index(task.target) + 1) % len(OBJECTS)]
    return task.asking_for(f"move the {task.name(other)} to the {task.container}")


def rollout(conditions: Conditions, seed: int) -> tuple[Score, float, float]:
    """The score, the simulated seconds, and the mean jerk of the UAV command in m/s³."""
    task = _task(seed, conditions.other_object)
    policy = _policy(conditions.model, conditions.config, conditions.precision)
    config = RobotConfig.load(conditions.config)
    world, cameras = shared_simulator()  # after the policy: Triton crashes if Mesa has loaded its LLVM first
    world.reset(task)
    referee, supervisor = Referee(world), Supervisor(config)
    supervisor.set_instruction(task.instruction, Instant(0, 0))
    supervisor.enable(Instant(0, 0))
    period = 1 / config.timing.command_rate
    state_order = [CONVENTIONS.state_fields.index(name) for name in policy.spec.state_fields]
    pending: ActionChunk | None = None
    next_look = 0.0
    velocities: list[Array] = []
    while world.time < TIME_LIMIT and not referee.success:
        now = Instant(_START_TIME + world.time, world.time)
        supervisor.body.add_joints(now.ros, CONVENTIONS.state_fields, world.state.tolist(), now)
        supervisor.add_odometry(now.ros, world.odometry, now)
        if pending and now.ros >= pending.stamp + conditions.delay - 1e-6:
            if conditions.execution == "stop-and-wait":  # play all of it from its start, and only then look again
                pending = replace(pending, stamp=now.ros)
                next_look = world.time + pending.step * len(pending.uav)
            supervisor.add_chunk(pending, now)
            pending = None
        if pending is None and world.time >= next_look - 1e-6:
            previous = supervisor.chunk if conditions.execution == "guided" else None
            pending = policy.infer(
                cameras.views(),
                world.state[state_order],
                task.instruction,
                seed * 100_003 + len(velocities),
                world.odometry,
                previous,
                now.ros,
                conditions.delay,
            )
            next_look = world.time + _CAMERA_PERIOD
            if conditions.delay == 0:
                continue
        command = supervisor.tick(now)
        world.apply(command)
        world.advance(period)
        referee.watch()
        velocities.append(np.zeros(3) if command.uav is None else command.uav[:3])
    jerk = np.linalg.norm(np.diff(velocities, 2, axis=0), axis=1).mean() / period**2
    return referee.score(), world.time, float(jerk)


def evaluate(conditions: Conditions, seeds: Sequence[int], workers: int | None) -> dict[str, Any]:
    started, measured = time.monotonic(), {}
    if conditions.over_ros:
        if conditions != Conditions(conditions.model, other_object=conditions.other_object, over_ros=True):
            raise InputError(
                "over ROS the nodes decide the precision, the delay and the execution, on the generic config"
            )
        scores = [
            fly_over_ros(conditions.model, seed, _task(seed, conditions.other_object).instruction).score
            for seed in progress(seeds, "Flying", len(seeds))
        ]
    else:
        _policy(
            conditions.model, conditions.config, conditions.precision
        )  # refuse a bad bundle before any worker starts
        results = map_on_cores(functools.partial(rollout, conditions), seeds, workers, "Flying")
        scores, durations, jerks = map(list, zip(*results, strict=True))
        measured = {
            "mean_seconds": float(np.mean(durations)),
            "jerk": float(np.mean(jerks)),
            "times_real_time": sum(durations) / (time.monotonic() - started),
        }
    return {
        "episodes": len(scores),
        **{
            name: float(np.mean([getattr(score, name) for score in scores]))
            for name in ("pos", "arm", "safe", "task", "total")
        },
        "success_rate": 100 * float(np.mean([score.success for score in scores])),
        "failed_seeds": " ".join(str(seed) for seed, score in zip(seeds, scores, strict=True) if not score.success),
        **measured,
        "note": "Scored in the airvla_ros simulator, not on the paper's benchmark.",
    }
