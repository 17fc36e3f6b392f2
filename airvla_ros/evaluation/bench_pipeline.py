"""Time the way from camera to command, through our nodes and then through a plain baseline."""

import json
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from airvla_ros.evaluation.flight import private_domain, run_to_report
from airvla_ros.nodes.graph import PROFILE, Graph, NodeSpec, Parameters, flight_nodes, local_environment
from airvla_ros.spec.bundle import INSTRUCTIONS_FILE, Bundle
from airvla_ros.spec.files import write_document
from airvla_ros.spec.progress import console
from airvla_ros.spec.robot import Camera, RobotConfig
from airvla_ros.transforms.prompt import EncodedWords
from airvla_ros.transforms.resize import check_size

_INSTRUCTION = "put the red cube on the plate"


@dataclass(frozen=True)
class Load:
    views: int
    width: int
    height: int
    jpeg: bool
    frames: int


def _model_with(views: int, folder: Path) -> Bundle:
    """nano, or for another number of views a network of its size with random weights."""
    nano = Bundle.open("nano")
    if views == len(nano.manifest.cameras):
        return nano
    from airvla_ros.model.weights import new_network
    from airvla_ros.training.export import export
    from airvla_ros.training.package import write_bundle

    spec, network = nano.manifest, nano.manifest.network
    network = network.model_copy(update={"vision": network.vision.model_copy(update={"views": views})})
    changes = {"cameras": tuple(f"view{index}" for index in range(views)), "network": network, "files": {}}
    folder.mkdir()
    shutil.copy(nano.file(INSTRUCTIONS_FILE), folder)
    images = np.zeros((views, network.image_size, network.image_size, 3), np.uint8)
    example = images, EncodedWords.load(nano).encode(_INSTRUCTION), np.zeros(spec.state_size, np.float32)
    export(write_bundle(folder, spec.model_copy(update=changes), new_network(network), [example]), "fp32")
    return Bundle.open(folder)


def _measure(nodes: list[NodeSpec], driver: NodeSpec, report: Path, frames: int) -> dict[str, Any]:
    with private_domain() as domain:
        run_to_report(Graph([*nodes, driver], environment=local_environment(domain)), report)
    latencies = 1000 * np.array(json.loads(report.read_text()))
    report.unlink()
    p50, p99 = np.percentile(latencies, (50, 99)).tolist() if len(latencies) else (None, None)
    return {"p50_ms": p50, "p99_ms": p99, "frames_lost": frames - len(latencies)}


def bench_pipeline(load: Load, plain_driver: bool, best_effort: bool) -> dict[str, Any]:
    """`frames_lost` counts the sets of views that led to no command of their own."""
    check_size(load.width, load.height)
    with tempfile.TemporaryDirectory() as scratch:
        bundle = _model_with(load.views, Path(scratch, "model"))
        model, config, report = str(bundle.folder), Path(scratch, "config.json"), Path(scratch, "report.json")
        cameras = {
            name: Camera(topic=f"camera/{name}", compressed=load.jpeg, reliable=False if best_effort else None)
            for name in bundle.manifest.cameras
        }
        write_document(RobotConfig.load("generic").model_copy(update={"cameras": cameras}), config)
        shared: Parameters = {"config": str(config), "instruction": _INSTRUCTION}
        sizes: Parameters = {"width": load.width, "height": load.height, "frames": load.frames}
        driver = NodeSpec("airvla_ros.nodes.bench.driver", shared | sizes | {"report": str(report)}, essential=True)
        defaults = {PROFILE: ""}
        baseline = [
            NodeSpec(
                "airvla_ros.nodes.bench.baseline",
                shared | {"model": model, "role": role},
                label=f"plain_{role}",
                environment=defaults,
            )
            for role in ("camera", "action", "splitter")
        ]
        console.print("Timing our nodes")
        ours = _measure(
            flight_nodes(model, str(config), shared, {"enabled": True}),
            replace(driver, environment=defaults) if plain_driver else driver,
            report,
            load.frames,
        )
        console.print("Timing the baseline")
        plain = _measure(baseline, replace(driver, environment=defaults), report, load.frames)
    return {**ours, **{f"baseline_{name}": value for name, value in plain.items()}, **vars(load)}
