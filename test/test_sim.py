import math
from dataclasses import replace

import numpy as np
import pytest

from airvla_ros.sim import score
from airvla_ros.sim.cameras import IMAGE_SIZE, project
from airvla_ros.sim.demonstrator import REACHING, demonstrate
from airvla_ros.sim.scene import FINGER_TRAVEL, MAX_THRUST, OBJECTS, STOWED, TABLE_HEIGHT
from airvla_ros.sim.score import Referee
from airvla_ros.sim.tasks import pick_and_place
from airvla_ros.sim.workers import shared_simulator
from airvla_ros.sim.world import World
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.signals import Command


def demonstrate_until(world, done):
    referee = Referee(world)
    while not done(referee):
        assert world.time < 20
        world.apply(Command.of(demonstrate(world)))
        world.advance(0.1)
        referee.watch()
    return referee


def test_the_arm_has_the_pandas_kinematics():
    # In its ready pose a Panda's grasp point is 0.307 m ahead of its base and 0.487 m above it.
    ready = np.array([0, -1, 0, -3, 0, 2, 1]) * math.pi / 4
    world = World(replace(pick_and_place(0), start_joints=ready))
    arm = world.data.body("arm")
    assert (world.grasp_point - arm.xpos) @ arm.xmat.reshape(3, 3) == pytest.approx((0.307, 0, 0.487), abs=1e-3)


def test_velocity_is_flown_in_the_heading_frame_until_it_times_out():
    world = World(replace(pick_and_place(0), start=np.array([0, 0, 2, math.pi / 2])))
    for _ in range(25):
        world.fly(np.array([0.3, 0.1, 0.1, 0]))
        world.advance(0.1)
    assert world.velocity == pytest.approx((-0.1, 0.3, 0.1), abs=0.02)
    world.advance(3)
    assert np.abs(world.velocity).max() < 0.02


def test_thrust_is_limited():
    world = World(pick_and_place(0))
    world.model.body("base").mass = 4 * MAX_THRUST / 9.81
    world.advance(0.5)
    assert world.velocity[2] < -0.5


def test_arm_motion_disturbs_the_base():
    def sway(pose):
        world = World(replace(pick_and_place(0), start_joints=STOWED))
        world.advance(2)
        world.move_arm(pose)
        world.advance(0.1)
        return np.linalg.norm(world.body_rates)

    assert sway(REACHING) > 0.1 > 10 * sway(STOWED)


def test_a_grasp_holds_by_contact_alone():
    world = World(pick_and_place(1))
    target = world.task.target
    referee = demonstrate_until(world, lambda _: world.position(target)[2] > TABLE_HEIGHT + 0.12)
    assert world.touching(target) == {"finger1", "finger2"}
    assert not referee.success
    world.move_gripper(FINGER_TRAVEL)
    world.advance(0.6)
    assert world.position(target)[2] < TABLE_HEIGHT + 0.06


@pytest.mark.parametrize("seed", range(6))
def test_the_demonstrator_earns_full_marks(seed):
    world = World(pick_and_place(seed))
    assert demonstrate_until(world, lambda referee: referee.success).score().total == pytest.approx(100, abs=0.1)


def test_the_wrong_object_is_no_success():
    task = pick_and_place(0)
    other = next(thing for thing in OBJECTS if thing != task.target)
    world = World(task.asking_for(f"put the {task.name(other)} in the {task.container}"))
    demonstrate_until(world, lambda referee: referee.success)
    world.task = task
    referee = Referee(world)
    world.advance(1)
    referee.watch()
    assert not referee.success


def test_standing_still_scores_15():
    world = World(pick_and_place(0))
    referee = Referee(world)
    world.advance(2)
    referee.watch()
    assert referee.score().total == pytest.approx(15)


def test_the_scores_follow_the_benchmark():
    positions = [(0.65, True), (0.65, False), (0.8, True), (0.5, False), (0.81, True)]
    assert [score.positioning(*case) for case in positions] == pytest.approx([1, 0.5, 0.4, 0.1, 0])
    assert [score.interaction(distance) for distance in (0.05, 0.3, 0.5, 0.51)] == pytest.approx([0.5, 0.35, 0.2, 0])
    assert [score.safety(distance) for distance in (0.01, 2 / 3, 2)] == pytest.approx([1, math.exp(-0.5), 0])


def test_an_instruction_must_name_what_is_there():
    with pytest.raises(InputError, match="cyan cube, green can, purple ball"):
        pick_and_place(0).asking_for("put the red cube on the plate")


def test_a_keypoint_label_lies_on_its_thing():
    world, cameras = shared_simulator()
    world.reset(pick_and_place(0))
    for camera, image in cameras.views().items():
        ((x, y, _),) = project(world, camera, world.position("plate")[None], np.ones(1))
        assert image[int((y + 1) / 2 * IMAGE_SIZE), int((x + 1) / 2 * IMAGE_SIZE)].min() > 190
