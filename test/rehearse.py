"""Try a config against a stand-in autopilot: test/isolated .venv/bin/python test/rehearse.py SETUP [COMMAND ...]

The command, by default a shell, runs beside the stand-in, with `airvla`, `ros2` and the peers' messages at hand.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from peers import ENVIRONMENT
from peers.setups import SETUPS

from airvla_ros.nodes.graph import SIMULATION_DOMAIN, Graph, NodeSpec, local_environment
from airvla_ros.nodes.processes import Processes

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setup", choices=SETUPS)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments, here = parser.parse_args(), str(Path(__file__).resolve().parent)
    os.environ |= local_environment(SIMULATION_DOMAIN) | ENVIRONMENT
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), here, os.environ["PATH"]])
    path = {"PYTHONPATH": os.pathsep.join([here, os.environ["PYTHONPATH"]])}
    with Processes(Graph([NodeSpec("peers.piloted", {}, environment=path | {"SETUP": arguments.setup})])):
        sys.exit(subprocess.call(arguments.command or [os.environ.get("SHELL", "sh")]))
