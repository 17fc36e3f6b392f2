"""The launch files under the real launch and launch_ros."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from airvla_ros.msg import ActionChunk
from nav_msgs.msg import Odometry
from ros_helpers import probing
from stand_in import standing_in

from airvla_ros.nodes.graph import SIMULATION_DOMAIN, sim_graph
from airvla_ros.spec.errors import InputError

NAMED = "model:=nano", "config:=generic"


def command(name, *arguments):
    return [sys.executable, Path(__file__).with_name("ros2"), "launch", "airvla_ros", name, *arguments]


@contextmanager
def launched(home, name, *arguments):
    with subprocess.Popen(command(name, *arguments), env=os.environ | {"ROS_HOME": str(home)}) as process:
        try:
            yield
        finally:
            process.send_signal(signal.SIGINT)
            try:
                code = process.wait(30)
            finally:
                process.kill()
    assert code == 0


def test_sim_flies_by_itself_in_a_domain_of_its_own(tmp_path):
    instruction = "put: the green can, 'on' the plate"  # would not survive being read as YAML
    with (
        launched(tmp_path, "sim.launch.py", "namespace:=uav", f"instruction:={instruction}"),
        probing(SIMULATION_DOMAIN) as probe,
    ):
        chunks = probe.listen(ActionChunk, "/uav/airvla/action_chunk")
        poses = probe.listen(Odometry, "/uav/odom")
        probe.until(lambda: chunks and poses and poses[-1].pose.pose.position.z < 1.3, 60)
        assert chunks[-1].instruction == instruction


def test_onboard_waits_to_be_enabled(tmp_path):
    with launched(tmp_path, "onboard.launch.py", *NAMED), standing_in() as aircraft:
        aircraft.until_state("disabled")
        assert not aircraft.velocities
        aircraft.fly()
        aircraft.probe.until(lambda: aircraft.velocities)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "model"),
        (("model:=nano",), "config"),
        ((*NAMED, "dry_run:=ture"), "'ture'"),
        ((*NAMED, "provider:=tensorrt"), "TensorrtExecutionProvider"),
        ((*NAMED, "provider:=cpu", "precision:=fp8"), "nothing runs with precision fp8, provider cpu"),
    ],
)
def test_onboard_ends_and_says_why_when_it_cannot_start(tmp_path, arguments, cause):
    environment = os.environ | {"ROS_HOME": str(tmp_path)}
    result = subprocess.run(
        command("onboard.launch.py", *arguments), capture_output=True, text=True, timeout=60, env=environment
    )
    assert cause in result.stdout + result.stderr
    assert result.returncode


def test_the_simulator_never_joins_the_users_domain(monkeypatch):
    monkeypatch.setenv("ROS_DOMAIN_ID", str(SIMULATION_DOMAIN))
    with pytest.raises(InputError, match="real aircraft"):
        sim_graph()
