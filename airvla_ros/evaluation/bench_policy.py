"""Time the policy beside the plain eager sampler."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from airvla_ros.engines.engine import Inputs, Reference
from airvla_ros.engines.policy import Policy
from airvla_ros.model.flow import TIMES
from airvla_ros.model.network import Network
from airvla_ros.model.weights import load_network
from airvla_ros.spec.bundle import REFERENCE_FILE, WEIGHTS_FILE, Bundle, Precision
from airvla_ros.spec.progress import progress
from airvla_ros.spec.signals import Array


@torch.inference_mode()
def eager_sample(network: Network, inputs: Inputs) -> Array:
    """The sampler as it is usually written: keys and values cached, time conditioning computed at each step."""
    images, tokens, state, x = (torch.tensor(part)[None] for part in inputs[:4])
    prefix = network.read(network.see(images, tokens, state), tokens)
    for flow_time in TIMES:
        x = x - network.velocity(prefix, x, network.modulations(torch.tensor([flow_time])))[0] / len(TIMES)
    return x[0].numpy()


def _milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def bench_policy(model: str, precision: Precision | None, runs: int) -> dict[str, Any]:
    torch.set_num_threads(1)
    bundle, engine = Bundle.open(model), Policy.load(model, precision=precision).engine
    network = load_network(bundle.manifest.network, bundle.file(WEIGHTS_FILE))
    inputs = Reference.load(bundle.file(REFERENCE_FILE)).cases[0][0]
    eager_sample(network, inputs)
    # In turns, so that both sides meet the same load on the machine.
    sides = (lambda: engine.run(inputs), lambda: eager_sample(network, inputs))
    ours, baseline = np.transpose([list(map(_milliseconds, sides)) for _ in progress(range(runs), "Timing", runs)])
    return {
        "engine": engine.description,
        "p50_ms": float(np.median(ours)),
        "p99_ms": float(np.percentile(ours, 99)),
        "baseline_p50_ms": float(np.median(baseline)),
        "speed_up": float(np.median(baseline) / np.median(ours)),
    }
