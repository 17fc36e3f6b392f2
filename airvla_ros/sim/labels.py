"""What the simulator knows of each frame, as training targets for nano's stem. None is ever the policy's input."""

import math
from collections.abc import Sequence

import numpy as np

from airvla_ros.data.annotations import UNLABELLED, Annotations, Caption
from airvla_ros.sim.cameras import project
from airvla_ros.sim.captions import MEANINGS
from airvla_ros.sim.demonstrator import current_step, finished
from airvla_ros.sim.scene import CONVENTIONS
from airvla_ros.sim.tasks import DESCRIPTIONS, POSITIONS, SKILLS, Step
from airvla_ros.sim.things import CONTAINER_RADIUS, CONTAINERS, HUES, OBJECT_RADIUS, OBJECTS, SHAPES
from airvla_ros.sim.world import World
from airvla_ros.spec.signals import Array

_LANDMARKS = (*CONTAINERS, "cabinet", "hand")
_THINGS = (*OBJECTS, "knob", *_LANDMARKS)
_RADII = np.array(
    [CONTAINER_RADIUS if name in CONTAINERS else 0.045 if name == "cabinet" else OBJECT_RADIUS for name in _THINGS]
)
_TIE, _MOVED = 0.03, 0.04  # metres
ANNOTATIONS = Annotations(
    things=_THINGS,
    landmarks=len(_LANDMARKS),
    shapes=tuple(SHAPES),
    skills=SKILLS,
    descriptions=DESCRIPTIONS,
    meanings=MEANINGS,
)


def _index(names: Sequence[str], name: str) -> int:
    return names.index(name) if name else len(names)


def _numbered(step: Step, targets: Sequence[str]) -> tuple[int, int, int]:
    return SKILLS.index(step.skill), _index(targets, step.target), _index(_THINGS, step.container)


def caption(text: str, steps: Sequence[Step]) -> Caption:
    return Caption(text=text, steps=(_numbered(steps[0], DESCRIPTIONS), _numbered(steps[-1], DESCRIPTIONS)))


class Labeller:
    def __init__(self, world: World) -> None:
        self._world, task = world, world.task
        self._bodies = [*task.things, *(("knob", "cabinet") if "drawer" in task.things else ())]
        self._shapes = np.array(
            [
                list(SHAPES).index(task.things[name].shape) if name in HUES and name in task.things else UNLABELLED
                for name in _THINGS
            ],
            np.int8,
        )
        matches = (task.matches(description, _TIE) or [""] for description in DESCRIPTIONS)
        self._referents = np.array(
            [_index(_THINGS, names[0]) if len(names) == 1 else UNLABELLED for names in matches], np.int8
        )
        self._by_position = np.isin(DESCRIPTIONS, POSITIONS) & (self._referents != len(_THINGS))

    def _keypoints(self) -> Array:
        points = np.full((len(_THINGS) + 1, 3), np.nan)  # the last is "nothing"
        points[[_THINGS.index(name) for name in self._bodies]] = [self._world.position(name) for name in self._bodies]
        points[-2] = self._world.grasp_point
        radii = np.append(_RADII, np.nan)
        return np.array([project(self._world, camera, points, radii) for camera in CONVENTIONS.cameras], np.float32)

    def _referents_now(self) -> Array:
        """ "The left one" stays the one that was taken, wherever it is by now."""
        world, task, referents = self._world, self._world.task, self._referents.copy()
        moved = [
            name
            for name in task.objects
            if world.holding(name) or math.dist(world.position(name)[:2], task.things[name].place[:2]) > _MOVED
        ]
        if moved:
            taken = moved == [task.target] and len(task.steps) == 1
            referents[self._by_position] = _THINGS.index(task.target) if taken else UNLABELLED
        return referents

    def labels(self) -> dict[str, Array]:
        world, keypoints = self._world, self._keypoints()
        steps = world.task.steps[0], world.task.steps[-1]
        _, target, container = now = _numbered(current_step(world), _THINGS)
        return {
            "keypoints": keypoints[:, [target, container, -2]],
            "things": keypoints[:, :-1],
            "shapes": self._shapes,
            "referents": self._referents_now(),
            "step": np.array(now, np.int8),
            "steps": np.array([_numbered(step, _THINGS) for step in steps], np.int8),
            "finished": np.array([finished(world, step) for step in steps]),
        }
