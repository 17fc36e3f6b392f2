"""Add checked ONNX graphs to a bundle."""

import logging
import os
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import onnx_ir
import onnxscript.optimizer
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import Tensor, nn

from airvla_ros.engines.engine import Inputs, Reference
from airvla_ros.engines.onnx_engine import OnnxEngine
from airvla_ros.model.flow import Sampler
from airvla_ros.model.gemma import KeysAndValues, Rotation
from airvla_ros.model.network import Prefix
from airvla_ros.model.weights import load_network
from airvla_ros.spec.bundle import REFERENCE_FILE, WEIGHTS_FILE, Bundle, Precision, graph_files

_OPSET = 20


class _PrefixGraph(nn.Module):
    def __init__(self, sampler: Sampler) -> None:
        super().__init__()
        self.sampler = sampler

    def forward(self, images: Tensor, tokens: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        prefix = self.sampler.prefix(images, tokens, state)
        return prefix.pooled, *prefix.action_rotation, *(part for layer in prefix.cache for part in layer)


class _StepGraph(_PrefixGraph):
    def forward(
        self, index: Tensor, x: Tensor, guide: Tensor, pull: Tensor, prefix: list[Tensor]
    ) -> tuple[Tensor, ...]:  # type: ignore[override]
        pooled, cos, sin, *cache = prefix
        layers = [KeysAndValues(*cache[first : first + 2]) for first in range(0, len(cache), 2)]
        return self.sampler.step(Prefix(layers, pooled, Rotation(cos, sin), None), index, x, guide, pull)


def _trace(
    module: nn.Module,
    example: tuple[object, ...],
    dynamic: tuple[object, ...],
    inputs: list[str],
    outputs: list[str],
    path: Path,
) -> None:
    program = torch.onnx.export(
        module.eval(),
        example,
        dynamic_shapes=dynamic,
        input_names=inputs,
        output_names=outputs,
        opset_version=_OPSET,
        verbose=False,
    )
    assert program is not None
    # Fold the weights' transposes, which the default size limits leave in the graph.
    onnxscript.optimizer.optimize(program.model, input_size_limit=1 << 30, output_size_limit=1 << 30)
    # The exporter's notes hold paths of the machine that ran it.
    onnx_ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
    onnx_ir.save(program.model, path)


def _write_graphs(sampler: Sampler, example: Inputs, prefix_path: Path, step_path: Path) -> None:
    images, tokens, state, noise, guide, pull = map(torch.tensor, example)
    layers = range(len(sampler.network.expert_layers))
    carried = ["pooled", "cos", "sin", *(f"{part}{layer}" for layer in layers for part in ("keys", "values"))]
    any_length = torch.export.Dim.DYNAMIC
    prefix = _PrefixGraph(sampler)
    _trace(
        prefix,
        (images, tokens, state),
        (None, {0: any_length}, None),
        ["images", "tokens", "state"],
        carried,
        prefix_path,
    )
    _trace(
        _StepGraph(sampler),
        (torch.tensor(0), noise[None], guide, pull, [part.contiguous() for part in prefix(images, tokens, state)]),
        (None, None, None, None, [None] * 3 + [{1: any_length}] * (len(carried) - 3)),
        ["index", "x", "guide", "pull", *carried],
        ["x_next", "expert_weights"],
        step_path,
    )


def export(bundle: Bundle, precision: Precision) -> float:
    """Make `precision` the bundle's default and return its relative error. A refused export changes nothing."""
    reference = Reference.load(bundle.file(REFERENCE_FILE))
    sampler = Sampler(load_network(bundle.manifest.network, bundle.file(WEIGHTS_FILE)).requires_grad_(False))
    with tempfile.TemporaryDirectory(prefix=".export", dir=bundle.folder) as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        exact = [Path(scratch, name) for name in graph_files("fp32")]
        graphs = [Path(scratch, name) for name in graph_files(precision)]
        _write_graphs(sampler, reference.cases[0][0], *exact)
        if precision == "int8":
            for source, target in zip(exact, graphs, strict=True):
                # Seven-bit weights, because CPUs without VNNI saturate on eight.
                quantize_dynamic(
                    source, target, ["MatMul"], per_channel=True, reduce_range=True, weight_type=QuantType.QInt8
                )
        error = reference.check(OnnxEngine(graphs[0], graphs[1]), precision)
        for graph in graphs:
            os.replace(graph, bundle.folder / graph.name)
    replace(bundle, manifest=bundle.manifest.model_copy(update={"precision": precision})).with_files(
        *graph_files(precision)
    )
    return error
