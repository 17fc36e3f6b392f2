"""The arm and gripper adapters in closed loop, over DDS, against stand-ins."""

import sys

import numpy as np
import pytest
from peers.arms import JOINTS
from peers.rig import bare_rig, edited, splitter_rig
from peers.setups import SETUPS

from airvla_ros.nodes.splitter import SplitterNode
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.robot import RobotConfig

MOVE = np.array([0.3, 0.1, 0.2, 0.15, -0.25, -0.05, 0.35])


@pytest.fixture(params=["px4", "ardupilot"], ids=["parallel_gripper_command", "gripper_command"])
def rig(request):
    with splitter_rig(*SETUPS[request.param]) as rig:
        rig.take_control()
        yield rig


def check_arm_and_gripper_arrive(rig):
    rig.take_control()
    target = rig.world.state[:-1] + MOVE
    rig.command(joints=target, gripper=0.013)
    rig.run(1.2)
    assert rig.world.state[:-1] == pytest.approx(target, abs=0.02)
    assert rig.world.state[-1] == pytest.approx(0.013, abs=0.001)


@pytest.mark.parametrize("setup", ["px4", "mavros_px4", "twist"])
def test_the_arm_and_gripper_reach_their_targets(setup):
    with splitter_rig(*SETUPS[setup]) as rig:
        check_arm_and_gripper_arrive(rig)


@pytest.mark.parametrize("setup", ["px4", "twist"])
def test_controllers_that_read_names_take_the_joints_in_any_order(setup, tmp_path):
    joints = RobotConfig.load(setup).arm.joints
    config = edited(setup, tmp_path, arm={"joints": {name: joints[name].model_dump() for name in JOINTS[::-1]}})
    with splitter_rig(config, SETUPS[setup][1]) as rig:
        check_arm_and_gripper_arrive(rig)


def test_a_steady_grip_costs_few_goals_though_each_is_aborted_by_the_stall(rig):
    for noise in np.tile([0, 0.0004], 10):
        rig.command(gripper=noise)
        rig.run(0.2)
    assert 2 <= len(rig.aircraft.goals) <= 4
    assert all(position < 0.0005 and effort == 20 for position, effort in rig.aircraft.goals)


def test_a_moving_gripper_gets_at_most_ten_goals_a_second(rig):
    for position in np.tile([0, 0.04, 0.04], 3):
        rig.command(gripper=position)
        rig.run(0.2)
    assert 5 <= len(rig.aircraft.goals) <= 21


@pytest.mark.parametrize("fault", ["lost", "rejected"])
def test_a_goal_that_fails_is_sent_again(rig, fault):
    if fault == "lost":
        rig.aircraft.server.losses = 2
    else:
        rig.aircraft.rejections = 2
    rig.command(gripper=0)
    rig.run(0.9)
    assert not rig.aircraft.goals
    rig.until(lambda: rig.world.state[-1] < 0.002, 0.8)


def test_a_restarted_controller_is_told_the_grip_again(rig):
    rig.command(gripper=0)
    rig.run(0.5)
    rig.aircraft.restart_gripper()
    rig.until(lambda: rig.aircraft.goals, 2.1)
    assert rig.aircraft.goals == [(0, 20)]


def test_the_grip_is_kept_through_a_fault_and_a_disable(rig):
    rig.command(gripper=0)
    rig.run(0.3)
    rig.command(gripper=np.nan)
    rig.until_state("holding", "not finite")
    rig.run(2.1)
    rig.enable(False)
    rig.until_state("disabled")
    assert {position for position, _ in rig.aircraft.goals} == {0}


def test_a_control_msgs_without_the_parallel_action_is_named(monkeypatch):
    import control_msgs.action

    monkeypatch.delattr(control_msgs.action, "ParallelGripperCommand")
    monkeypatch.delitem(sys.modules, "airvla_ros.nodes.adapters.gripper_parallel_gripper_command", raising=False)
    with bare_rig(*SETUPS["px4"]), pytest.raises(InputError, match=r"control_msgs.*ParallelGripperCommand"):
        SplitterNode()
