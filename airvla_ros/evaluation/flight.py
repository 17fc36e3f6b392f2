"""One episode through the real nodes, over DDS."""

import contextlib
import importlib.util
import os
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from airvla_ros.nodes.graph import SIMULATION_DOMAIN, Graph, sim_graph
from airvla_ros.nodes.processes import Processes
from airvla_ros.sim.flight_log import Outcome
from airvla_ros.spec.errors import InputError


@contextlib.contextmanager
def private_domain() -> Iterator[int]:
    """A DDS domain that no other of our runs on this machine has, so that two simulators never share a clock."""
    if importlib.util.find_spec("rclpy") is None:
        raise ModuleNotFoundError(name="rclpy")
    for domain in range(SIMULATION_DOMAIN + 1, 102):
        if str(domain) != os.environ.get("ROS_DOMAIN_ID"):
            with socket.socket(socket.AF_UNIX) as claim:
                try:
                    claim.bind(f"\0airvla-domain-{domain}")  # a name that the kernel frees when we end
                except OSError:
                    continue
                yield domain
                return
    raise InputError("too many simulated flights are running at once")


def run_to_report(graph: Graph, report: Path) -> None:
    def fail(name: str, code: int) -> None:
        raise InputError(f"{name} died with exit code {code}")

    with Processes(graph) as processes:
        processes.wait(fail, report.exists)
    if not report.exists():
        raise InputError("the nodes ended early; their messages say why")


def run_episode(graph: Graph, report: Path) -> Outcome:
    run_to_report(graph, report)
    return Outcome.load(report)


def fly_over_ros(
    model: str, seed: int, instruction: str, bag: Path | None = None, task: str = "pick_and_place"
) -> Outcome:
    with private_domain() as domain, tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "outcome.npz")
        return run_episode(
            sim_graph(model, seed=seed, instruction=instruction, domain=domain, report=report, bag=bag, task=task),
            report,
        )
