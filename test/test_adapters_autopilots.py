"""What is peculiar to each autopilot."""

import time

import numpy as np
import pytest
from peers import ENVIRONMENT
from peers.rig import bare_rig, edited, splitter_rig
from peers.setups import SETUPS

from airvla_ros.nodes.graph import Graph, NodeSpec
from airvla_ros.nodes.processes import Processes
from airvla_ros.nodes.splitter import SplitterNode

FORWARD = (0.3, 0, 0, 0)


def px4_with(status_topic):
    config, (px4, *rest) = SETUPS["px4"]
    return config, (type("Release", (px4,), {"status_topic": status_topic}), *rest)


def flying(rig):
    rig.take_control()
    rig.command(FORWARD)
    rig.run(0.3)
    assert rig.state == "flying"
    return rig.aircraft


@pytest.mark.parametrize(
    ("version", "suffix"),
    [(None, ""), (0, ""), (1, "_v1"), (4, "_v4")],
    ids=["1.15", "version 0", "1.16 and 1.17", "1.18"],
)
def test_px4_topics_follow_the_message_version(version, suffix, monkeypatch):
    from px4_msgs.msg import VehicleStatus

    # rosidl keeps a constant both on the class and on its metaclass.
    monkeypatch.delattr(type(VehicleStatus), "MESSAGE_VERSION")
    monkeypatch.delattr(VehicleStatus, "MESSAGE_VERSION")
    if version is not None:
        monkeypatch.setattr(VehicleStatus, "MESSAGE_VERSION", version, raising=False)
    with splitter_rig(*px4_with(f"/fmu/out/vehicle_status{suffix}")) as rig:
        assert flying(rig).target.any()


def test_px4_of_another_release_is_named_and_cannot_be_handed_over():
    with splitter_rig(*px4_with("/fmu/out/vehicle_status_v4")) as rig:
        rig.enable()
        rig.run(1.1)
        assert "fmu/out/vehicle_status_v1: nothing received" in rig.diagnostics[-1].status[0].message
        assert not rig.aircraft.hand_over()


def test_px4_hears_one_heartbeat_for_each_setpoint_and_none_once_disabled():
    with splitter_rig(*SETUPS["px4"]) as rig:
        px4 = flying(rig)
        px4.heartbeats = 0
        px4.setpoints.clear()
        rig.enable(False)
        rig.until(lambda: px4.failsafe, 1.5)
        assert px4.heartbeats == len(px4.setpoints) > 5
        assert not px4.setpoints[-1].velocity.any()


def test_px4_takeover_is_seen_without_the_slow_status():
    with splitter_rig(*SETUPS["px4"]) as rig:
        px4 = flying(rig)
        px4.muted.add(px4.status)
        px4.take_over()
        rig.until_state("disabled", "not in Offboard", 0.02)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"reset_counter": 1}, ""),
        ({"position": np.full(3, np.nan, np.float32)}, "not valid"),
        ({"q": np.float32([np.nan, 0, 0, 0])}, "not valid"),
        ({"q": np.zeros(4, np.float32)}, "not valid"),
        ({"pose_frame": 0}, "not valid"),
        ({"velocity_frame": 0}, "not valid"),
    ],
)
def test_px4_odometry_that_cannot_be_trusted_stops_the_chunk(fields, reason):
    with splitter_rig(*SETUPS["px4"]) as rig:
        px4 = flying(rig)
        px4.odometry_fields = fields
        rig.until_state("holding", reason, 0.3)
        rig.run(0.3)
        assert not px4.target.any()


def test_px4_fails_safe_when_the_splitters_process_is_killed(tmp_path):
    patient = {"deadline": 10}
    config = edited(
        "px4",
        tmp_path,
        flight={"odometry_deadline": 10, "command_timeout": 10},
        joint_states=patient,
        timing={"heartbeat_deadline": 10},
    )
    splitter = NodeSpec(SplitterNode.__module__, {"config": config, "use_sim_time": True, "enabled": True})
    with bare_rig(config, SETUPS["px4"][1]) as rig, Processes(Graph([splitter], "", ENVIRONMENT)) as processes:
        px4, give_up = rig.aircraft, time.monotonic() + 120
        px4.timeout = 1e6  # a busy machine may keep the splitter waiting
        while len(px4.setpoints) < 20:
            assert time.monotonic() < give_up
            px4.hand_over()
            rig.step()
            time.sleep(0.04)
        px4.timeout = 1
        processes.running[splitter.name].kill()
        processes.running[splitter.name].wait()
        rig.until(lambda: px4.failsafe, 1.1)


def test_mavros_without_its_autopilot_is_left_alone():
    with splitter_rig(*SETUPS["mavros_px4"]) as rig:
        flying(rig).connected = False
        rig.until_state("disabled", "not connected")


def test_mavros_does_not_cut_a_guided_take_off_short():
    with splitter_rig(*SETUPS["mavros_arducopter"]) as rig:
        rig.aircraft.airborne = False
        rig.aircraft.hand_over()
        rig.run(1)
        rig.enable()
        rig.run(0.3)
        assert not rig.aircraft.setpoints


def test_ardupilots_one_status_reaches_a_splitter_that_starts_later():
    with bare_rig(*SETUPS["ardupilot"]) as rig:
        rig.run(0.2)
        rig.add(SplitterNode())
        rig.enable()
        rig.run(1.5)
        assert rig.state == "standby"
        assert "not in Guided mode (mode 5)" in rig.statuses[-1].reason


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"failsafe": [24]}, "EKF failsafe"),
        ({"vehicle_type": 3}, "not an ArduCopter"),
        ({"external_control": False}, "external control"),
    ],
)
def test_ardupilot_in_guided_may_still_be_unfit(fields, reason):
    with splitter_rig(*SETUPS["ardupilot"]) as rig:
        flying(rig).status_fields = fields
        rig.until_state("disabled", reason, 0.02)


def test_ardupilot_flies_on_when_gps_sets_its_clock():
    with splitter_rig(*SETUPS["ardupilot"]) as rig:
        flying(rig).clock_offset = 1.7e9
        rig.statuses.clear()
        rig.run(1)
        assert {status.state for status in rig.statuses} == {"flying"}


def test_ardupilot_poses_that_come_late_are_not_taken_for_fresh():
    with splitter_rig(*SETUPS["ardupilot"]) as rig:
        flying(rig).clock_offset -= 1
        rig.until_state("holding", "behind our clock", 0.3)


def test_ardupilot_without_its_velocity_holds():
    with splitter_rig(*SETUPS["ardupilot"]) as rig:
        copter = flying(rig)
        copter.muted.add(copter.twist)
        rig.until_state("holding", "velocity is not valid", 0.5)


@pytest.mark.parametrize("setup", ["px4", "mavros_px4"])
def test_enabling_after_a_failsafe_leaves_the_aircraft_with_its_pilot(setup):
    with splitter_rig(*SETUPS[setup]) as rig:
        px4 = flying(rig)
        rig.enable(False)
        rig.until(lambda: px4.failsafe, 1.5)
        rig.enable()
        rig.run(1.2)
        assert (rig.state, px4.signal_is_fresh) == ("standby", False)
        assert "failsafe" in rig.statuses[-1].reason
        px4.take_over()
        rig.run(1)
        assert flying(rig).target.any()


def test_a_splitter_that_stalled_does_not_end_px4s_failsafe():
    with splitter_rig(*SETUPS["px4"]) as rig:
        px4, timers = flying(rig), rig.timers
        rig.timers = [timer for timer in timers if timer.node is px4]
        px4.muted |= {px4.status, px4.control_mode}  # they wait behind the splitter's timer
        rig.until(lambda: px4.failsafe, 1.1)
        rig.timers = timers
        rig.until_state("disabled", "the splitter stalled", 0.1)
        assert not px4.signal_is_fresh


def test_px4_that_has_landed_and_is_still_armed_is_left_alone():
    with splitter_rig(*SETUPS["px4"]) as rig:
        flying(rig).landed = True
        rig.until_state("disabled", "has landed", 0.04)


@pytest.mark.parametrize("setup", ["ardupilot", "mavros_arducopter"])
@pytest.mark.parametrize("taking_off", [False, True])
def test_being_in_guided_already_is_no_hand_over(setup, taking_off):
    with splitter_rig(*SETUPS[setup]) as rig:
        rig.aircraft.airborne = not taking_off
        rig.aircraft.hand_over()
        rig.run(1)
        rig.enable()
        rig.run(0.2)
        rig.aircraft.airborne = True
        rig.until_state("standby", "hand over again")
        assert not rig.aircraft.setpoints
