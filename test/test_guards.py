"""What the nodes and `airvla check` notice about their peers, on the simulator's time."""

from types import SimpleNamespace

import pytest
from airvla_ros.msg import Status
from peers.arms import JOINTS
from peers.rig import bare_rig, splitter_rig
from peers.setups import SETUPS
from rcl_interfaces.msg import ParameterValue
from rcl_interfaces.srv import GetParameters

from airvla_ros import Policy
from airvla_ros.nodes import action, preflight
from airvla_ros.nodes.camera import CameraNode
from airvla_ros.spec import topics
from airvla_ros.spec.robot import RobotConfig


def test_a_splitter_that_finds_another_later_brakes_and_stays_disabled():
    with splitter_rig(*SETUPS["twist"]) as rig:
        rig.take_control()
        rig.aircraft.create_publisher(Status, topics.STATUS, 1)
        rig.until_state("disabled", "another splitter")
        rig.enable()
        rig.run(0.1)
        assert rig.state == "disabled"


def test_the_action_node_reports_a_hung_model_and_takes_no_dropped_chunk_for_a_guide(monkeypatch):
    clock, asked, plan = SimpleNamespace(now=0.0), [], action.plan

    def hanging(policy, seen, flying, arrival):
        clock.now += 1 if len(asked) == 2 else 0
        asked.append((flying is not None, node._heartbeat().problem))
        return plan(policy, seen, flying, arrival)

    monkeypatch.setattr(action, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(action, "plan", hanging)
    with bare_rig(*SETUPS["twist"], blind=False) as rig:
        node, status = rig.add(action.ActionNode()), rig.aircraft.create_publisher(Status, topics.STATUS, 1)
        rig.add(CameraNode())
        rig.until(lambda: len(asked) == 3, 1)
        status.publish(Status(state="flying"))
        rig.until(lambda: len(asked) == 4, 1)
    assert asked == [(False, ""), (False, ""), (False, "the model hangs: its answer is overdue"), (True, "")]


def listener(rig, config):
    return rig.add(preflight._Listener(RobotConfig.load(config), Policy.load("nano")))


@pytest.mark.parametrize(("order", "wrong"), [(JOINTS, False), (JOINTS[::-1], True)])
def test_check_reads_a_forward_controllers_order_of_joints(order, wrong):
    def answer(request, response):
        response.values = [ParameterValue(string_array_value=order)]
        return response

    with bare_rig(*SETUPS["mavros_px4"]) as rig:
        rig.aircraft.create_service(GetParameters, "/forward_position_controller/get_parameters", answer)
        check = listener(rig, "mavros")
        rig.run(0.6)
        check.check_arm()
        assert (["controller's order" in problem for problem in check.problems], check.notes) == ([True] * wrong, [])


def test_check_names_a_frozen_pose_a_floor_underground_and_what_to_confirm():
    with bare_rig(*SETUPS["px4"], start=(0, 0, 1.32, 0)) as rig:
        rig.aircraft.airborne, rig.aircraft.odometry_fields = False, {"position": [0.0, 0.0, -1.32]}
        check = listener(rig, "px4")
        rig.run(0.6)
        check.check_outputs()
        check.check_odometry()
        check.check_pose()
        frozen, underground = check.problems
        assert "repeats exactly" in frozen
        assert "underground" in underground
        assert any("COM_RC_OVERRIDE is 3" in note for note in check.notes)
