"""Add checked ONNX graphs to a bundle."""

import gc
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from airvla_ros.engines.engine import Reference
from airvla_ros.engines.onnx_engine import OnnxEngine
from airvla_ros.model.flow import Sampler
from airvla_ros.model.weights import load_network
from airvla_ros.spec.bundle import REFERENCE_FILE, WEIGHTS_FILE, Bundle, GraphPrecision, graph_files, weights_of
from airvla_ros.training.lowering import lower
from airvla_ros.training.tracing import trace

_LARGEST_INLINE = 64 << 20  # bytes; weights beside the graph are mapped, not parsed, and may pass protobuf's 2 GB


def _write_graphs(bundle: Bundle, precision: GraphPrecision, folder: Path) -> None:
    network = load_network(bundle.manifest.network, bundle.file(WEIGHTS_FILE)).requires_grad_(False)
    for name, model in zip(graph_files(precision), trace(Sampler(network), bundle.manifest.state_size), strict=True):
        lower(model, precision)
        size = sum(value.const_value.nbytes for value in model.graph.initializers.values() if value.const_value)
        ir.save(model, folder / name, external_data=weights_of(name) if size > _LARGEST_INLINE else None)


def export(bundle: Bundle, precision: GraphPrecision, threads: int = 0) -> float:
    """Make `precision` the bundle's default and return its relative error. A refused export changes nothing."""
    reference = Reference.load(bundle.file(REFERENCE_FILE))
    with tempfile.TemporaryDirectory(prefix=".export", dir=bundle.folder) as scratch:
        _write_graphs(bundle, precision, Path(scratch))
        gc.collect()  # the traces hold the weights in cycles, and the check needs the memory
        prefix, step = (Path(scratch, name) for name in graph_files(precision))
        error = reference.check(OnnxEngine(prefix, step, bundle.manifest, precision, threads=threads), precision)
        names = sorted(os.listdir(scratch))
        for name in names:
            os.replace(Path(scratch, name), bundle.folder / name)
    replace(bundle, manifest=bundle.manifest.model_copy(update={"precision": precision})).with_files(*names)
    return error
